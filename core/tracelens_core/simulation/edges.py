"""The run as a graph. Its nodes are moments, and an edge says how soon after one another can come."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from tracelens_core.analysis.run import Run
from tracelens_core.util.intervals import Times
from tracelens_core.util.searching import Positions

Indices = NDArray[np.intp]

ORIGIN = 0
"""The node before all others."""
HOST = NO_CALL = -1


@dataclass(frozen=True)
class Edges:
    """An edge lasts as long as its work, which a scenario can change, and its latency, which it cannot."""

    source: NDArray[np.int32]
    target: NDArray[np.int32]
    work_from: Times
    work_to: Times
    row: NDArray[np.int32]
    """The row of `Analysis.work` that does the work, or HOST."""
    latency: Times
    wait: NDArray[np.int32]
    """The id of the runtime call that waits along this edge, or NO_CALL."""

    @classmethod
    def of(
        cls,
        source: ArrayLike,
        target: ArrayLike,
        *,
        work: tuple[ArrayLike, ArrayLike] = (0, 0),
        row: ArrayLike = HOST,
        latency: ArrayLike = 0,
        wait: ArrayLike = NO_CALL,
    ) -> Self:
        count = np.size(target)

        def nodes(values: ArrayLike) -> NDArray[np.int32]:
            return np.broadcast_to(np.asarray(values, np.int32), count)

        def times(values: ArrayLike) -> Times:
            return np.broadcast_to(np.asarray(values, np.int64), count)

        begin, end = work
        return cls(nodes(source), nodes(target), times(begin), times(end), nodes(row), times(latency), nodes(wait))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    def __len__(self) -> int:
        return len(self.target)


@dataclass(frozen=True)
class AllEdges:
    """Those of all rules together, with only what a replay needs of them."""

    source: NDArray[np.int32]
    target: NDArray[np.int32]
    work_from: Times
    work_to: Times
    row: NDArray[np.int32]
    waits: Indices
    """The edges along which a runtime call waits."""
    waiting_calls: NDArray[np.int32]
    """For each of those, the call's id."""

    @classmethod
    def taken_from(cls, parts: list[Edges]) -> Self:
        """It empties the list, so that memory never holds two whole copies."""
        columns = [dict(vars(parts.pop(0))) for _ in range(len(parts))]

        def joined(name: str) -> NDArray[Any]:
            return np.concatenate([own.pop(name) for own in columns])

        wait = joined("wait")
        waits = np.flatnonzero(wait != NO_CALL)
        wait = wait[waits]
        kept = {name: joined(name) for name in ("source", "target", "work_from", "work_to", "row")}
        return cls(**kept, waits=waits, waiting_calls=wait)


@dataclass(frozen=True)
class Profiling:
    """What the profiler's cost is fitted to, where the step was timed without it too."""

    excess_ns: int
    """How much longer the run is than so many steps without the profiler."""
    edges: pd.DataFrame
    """The start and end of each recorded event: `ns python_before_ns python_after_ns`."""
    share_of_python: float
    """The profiler's share of the interpreter's time."""
    stalls: tuple[Times, Times]
    """Those that it recorded itself."""


@dataclass(frozen=True)
class Dependencies:
    """All that a replay needs of one trace. It is small, so the ranks of a job can be brought together."""

    nodes: int
    """How many there are. The last is the end of the run."""
    edges: AllEdges
    """First comes one from the start to the end of each GPU event, then the host's chain, then the rest."""
    slack: Times
    """How much longer each edge could have been without delaying its target. Every node has an edge with none."""
    chain: slice
    """The edges of the host's chain."""
    event_ids: Indices
    durations: Times
    """Of the GPU events, as recorded."""
    activities: NDArray[np.int8]
    """For each, its index in `ACTIVITIES`."""
    run: Run
    steps_span: tuple[int, int]
    """When the host began the first step and ended the last."""
    span: Run
    """From the first GPU event to the last, on the device that was at work longest."""
    span_ends: NDArray[np.int32]
    """The last node on each of that device's tracks."""
    span_ends_ns: Times
    stalls: tuple[Times, Times]
    """The starts and ends of the profiler's own work on the host."""
    profiling: Profiling | None = None
    host_factor: float = 1
    """What the rest of the host's work is multiplied by without the profiler."""
    profiler_ns: int = 0
    """How much longer the profiler makes the run, where the step was timed without the profiler too."""

    @property
    def has_profiler_work(self) -> bool:
        return bool(self.stalls[0].size)

    @cached_property
    def rows(self) -> Positions:
        """Of the GPU events, by their ids."""
        return Positions(self.event_ids)

    @cached_property
    def parts_of_events(self) -> Indices:
        """The edges, besides its own, along which a GPU event works."""
        return len(self.durations) + np.flatnonzero(self.edges.row[len(self.durations) :] != HOST)
