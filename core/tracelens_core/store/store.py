"""A recording as parallel arrays. No Python object is kept per event."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tracelens_core.schema.kinds import Kind
from tracelens_core.schema.recording import Notice, Recording
from tracelens_core.store.args import ArgsArchive
from tracelens_core.store.columns import Identity, Interner, Lane

Numbers = NDArray[np.signedinteger]
"""Of the narrowest type that holds them, which differs from one store to the next."""


@dataclass(frozen=True)
class _Columns:
    def __post_init__(self) -> None:
        for column in vars(self).values():
            column.flags.writeable = False

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> Self:
        return type(self)(**{column.name: getattr(self, column.name)[rows] for column in fields(self)})


@dataclass(frozen=True)
class Intervals(_Columns):
    """Host events come first, then the GPU's. Each are sorted by lane and start, the outermost first."""

    kind: NDArray[np.int8]
    name: Numbers
    lane: Numbers
    start: NDArray[np.int64]
    duration: NDArray[np.int64]
    link: Numbers
    """An op's sequence number (-1 for none), or the correlation of a runtime call or GPU event (0 for none)."""
    forward_thread: Numbers
    inputs: Numbers
    details: Numbers
    args: Numbers
    """Its place in the archive, or -1."""


@dataclass(frozen=True)
class Instants(_Columns):
    """Sorted by time."""

    name: Numbers
    lane: Numbers
    time: NDArray[np.int64]
    args: Numbers


class SetAside(NamedTuple):
    """An event that cannot be true, and is in no figure."""

    name: str
    kind: Kind
    reason: str
    start_ns: int | None
    duration_ns: int | None
    plausible_ns: int | None
    """The most that fits before the next event on the stream."""
    correlation: int


@dataclass(frozen=True)
class Store:
    """The columns, and the tables that their integers point into. A `StoreBuilder` makes one."""

    intervals: Intervals
    instants: Instants
    names: tuple[str, ...]
    lanes: tuple[Lane, ...]
    inputs: tuple[bytes, ...]
    """Each is a list of `Input`s' fields, in MessagePack. The first is empty, as is the first of `details`."""
    details: tuple[bytes, ...]
    args: ArgsArchive
    recording: Recording
    notices: tuple[Notice, ...]
    set_aside: tuple[SetAside, ...] = ()

    def without(self, rows: NDArray[np.intp]) -> Self:
        """Without some of the intervals."""
        if not rows.size:
            return self
        return replace(self, intervals=self.intervals.take(np.delete(np.arange(len(self.intervals)), rows)))

    def with_recording(self, **changes: object) -> Self:
        return replace(self, recording=self.recording.model_copy(update=changes))

    def process_numbers(self) -> NDArray[np.int32]:
        """For each lane, a number that stands for its process."""
        return Interner[Identity]().numbers(lane.process for lane in self.lanes)

    def workers(self) -> list[Identity]:
        """The processes that ran GPU work, by device; or where there is no such work, those that ran ops."""
        if len({lane.process for lane in self.lanes}) < 2:
            return [lane.process for lane in self.lanes[:1]]
        kind = self.intervals.kind
        is_work = kind >= Kind.KERNEL if (kind >= Kind.KERNEL).any() else kind == Kind.OP
        lanes = [self.lanes[number] for number in np.unique(self.intervals.lane[is_work])]
        lanes.sort(key=lambda lane: (str(lane.pid).zfill(20), str(lane.process).zfill(20)))
        return list(dict.fromkeys(lane.process for lane in lanes))

    def of_process(self, process: Identity) -> Self:
        is_own = np.array([lane.process == process for lane in self.lanes])
        return replace(
            self,
            intervals=self.intervals.take(is_own[self.intervals.lane]),
            instants=self.instants.take(is_own[self.instants.lane]),
        )
