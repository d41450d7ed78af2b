"""The part of `Tree` that finds events and tells what was recorded of them."""

import re
from collections.abc import Collection, Iterator, Sequence
from fnmatch import translate
from functools import cache, partial
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from tracelens_core.link.graph import Graph
from tracelens_core.link.inputs import Itemsize, sized, unpack_inputs
from tracelens_core.link.names import NameTest
from tracelens_core.link.nesting import NONE, Ids
from tracelens_core.link.soundness import SetAside
from tracelens_core.schema.events import Event, Loan, PseudoOp
from tracelens_core.schema.kinds import Kind
from tracelens_core.schema.notices import Notice
from tracelens_core.schema.recording import Recording
from tracelens_core.store.args import NO_INTEGER
from tracelens_core.store.coordinates import Lane
from tracelens_core.store.store import Instants

Ref = Event | int
"""An event, or its id."""
Names = str | re.Pattern[str] | NameTest
"""An exact name, one with `*` wildcards, a compiled pattern to search names for, or a function that tests a name."""
Kinds = Kind | Collection[Kind]

_KINDS = tuple(Kind)


class Lookup:
    def __init__(self, graph: Graph, itemsize: Itemsize) -> None:
        store = graph.store
        self._graph, self._columns, self._store = graph, graph.columns, store
        self._inputs = cache(lambda number: unpack_inputs(store.inputs[number], itemsize))
        self._sized = cache(partial(sized, itemsize=itemsize))
        self.recording: Recording = store.recording
        self.notices: list[Notice] = graph.notices
        self.lanes: tuple[Lane, ...] = store.lanes
        """What the `lane` column of `table` points into."""
        self.recorded_events = graph.recorded
        """Ids from this one on are pseudo-ops."""
        self.start_ns = int(graph.columns.start.min())
        """When its first event began."""
        self.set_aside: list[SetAside] = graph.set_aside
        self.loans: list[Loan] = []
        """What `--eager` found. After `post_process_tree`, each op is injected over the kernels that are still free."""

    def find(self, name: Names = "*", kind: Kinds = Kind.OP) -> Iterator[Event]:
        """Events by name, in time order. Pseudo-ops count as ops."""
        return map(self.event, self.ids(name, kind).tolist())

    def ids(self, name: Names = "*", kind: Kinds = Kind.OP, *, ordered: bool = True) -> Ids:
        """The ids of what `find` gives. It is quicker not `ordered` by time."""
        graph, found = self._graph, np.array(self.recorded_ids(name, kind))
        starts = self._columns.start[found] if ordered else found
        if Kind.OP in _listed(kind) and graph.pseudo_ops:
            wanted = set(filter(_test_of(name), {op.name for op in graph.pseudo_ops}))
            pseudo = [i for i, op in enumerate(graph.pseudo_ops, graph.recorded) if op.name in wanted]
            found = np.append(found, np.array(pseudo, np.intp))
            starts = np.append(starts, np.array([graph.start_of(i) for i in pseudo], np.int64))
        return found[np.argsort(starts, kind="stable")] if ordered else found

    def recorded_ids(self, name: Names = "*", kind: Kinds = Kind.OP) -> Ids:
        """The quickest form of `ids`: without pseudo-ops, in id order within each kind, and read-only."""
        of_kinds = map(self._graph.named_of_kind, _listed(kind))
        found = [events.ids if name == "*" else events.those(_test_of(name)) for events in of_kinds]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def longest(self, kinds: Collection[Kind], most: int) -> Ids:
        """The ids of the recorded events of some kinds, in id order. Where there are more than `most`, the longest."""
        is_wanted = np.isin(self._columns.kind, np.array(list(kinds), np.int8), kind="sort")
        if len(durations := self._columns.duration[is_wanted]) > most:
            durations.partition(-most - 1)
            is_wanted &= self._columns.duration > durations[-most - 1]
        return np.flatnonzero(is_wanted)

    def event(self, ref: Ref) -> Event:
        if isinstance(ref, Event):
            return ref
        if (i := self._id(ref)) >= self._graph.recorded:
            return self._pseudo_event(i)
        columns = self._columns
        pid, tid, _ = self._store.lanes[columns.lane.item(i)]
        return Event(
            id=i,
            kind=_KINDS[columns.kind.item(i)],
            name=self._store.names[columns.name.item(i)],
            start_ns=columns.start.item(i),
            duration_ns=columns.duration.item(i),
            pid=pid,
            tid=tid,
            inputs=self._inputs(columns.inputs.item(i)),
        )

    def pseudo_op(self, event: Ref) -> PseudoOp | None:
        """As it was injected; None for a recorded event."""
        i = self._id(event)
        return self._graph.pseudo_ops[i - self._graph.recorded] if i >= self._graph.recorded else None

    def args(self, event: Ref) -> dict[str, Any]:
        """Everything that the profiler recorded under `args`, by its own names."""
        i = self._id(event)
        return self._store.args[self._columns.args.item(i)] if i < self._graph.recorded else {}

    def details(self, event: Ref) -> dict[str, Any]:
        """Those of these facts that were recorded, by the same names whatever the file's format.

        | Of | Names |
        |---|---|
        | A kernel | `grid`, `block`, `registers`, `pct_occupancy` |
        | A copy or memset | `bytes` |
        | A collective's kernel or op | `collective`, `elements_in`, `elements_out`, `dtype`, `sequence` |
        | A send or a receive | `source`, `destination` |
        | Its process group | `group`, `group_size`, `group_ranks` (as text), `group_description` |
        | A record of a wait | `awaited_stream`, and `awaited_correlation` of the call that marked the point in it |
        """
        i = self._id(event)
        packed = self._store.details[self._columns.details.item(i) if i < self._graph.recorded else 0]
        details: dict[str, Any] = msgspec.msgpack.decode(packed)
        return details

    def instants(self, name: str) -> pd.DataFrame:
        """The events of a name that have no duration, in time order: `time_ns`, `lane`, and a column for each arg."""
        instants = self._instants(name)
        frame = pd.DataFrame([self._store.args[place] for place in instants.args.tolist()], dtype=object)
        return frame.assign(time_ns=instants.time, lane=instants.lane.astype(np.int32))

    def instant_integers(self, name: str, args: Sequence[str]) -> pd.DataFrame:
        """`instants` for millions of events: only the args named, and missing wherever one is no 64-bit integer."""
        instants = self._instants(name)
        columns = zip(args, self._store.args.integers(instants.args, args).T, strict=True)
        frame = pd.DataFrame({arg: pd.arrays.IntegerArray(values, values == NO_INTEGER) for arg, values in columns})
        return frame.assign(time_ns=instants.time, lane=instants.lane.astype(np.int32))

    def _instants(self, name: str) -> Instants:
        code = self._store.names.index(name) if name in self._store.names else NONE
        return self._store.instants.take(self._store.instants.name == code)

    def _id(self, ref: Ref) -> int:
        i = ref.id if isinstance(ref, Event) else int(ref)
        if not 0 <= i < self._graph.recorded + len(self._graph.pseudo_ops):
            raise ValueError(f"this tree has no event {i}")
        return i

    def _gpu_id(self, ref: Ref) -> int:
        i = ref if type(ref) is int else self._id(ref)
        if not 0 <= i < self._graph.recorded or self._columns.kind.item(i) < Kind.KERNEL:
            raise ValueError(f"{self.event(i).name} is not a GPU event")
        return i

    def _pseudo_event(self, i: int) -> Event:
        op = self._graph.pseudo_ops[i - self._graph.recorded]
        covered = [self.event(child) for child in self._graph.covered_by(i)]
        first, end = covered[0], max(event.end_ns for event in covered)
        return first.model_copy(
            update={
                "id": i,
                "kind": Kind.OP,
                "name": op.name,
                "duration_ns": end - first.start_ns,
                "inputs": self._sized(op.inputs),
                "is_pseudo": True,
                "attributes": op.attributes,
            }
        )


def _listed(kind: Kinds) -> list[Kind]:
    return [kind] if isinstance(kind, Kind) else list(kind)


def _test_of(name: Names) -> NameTest:
    if isinstance(name, str):
        return re.compile(translate(name.replace("[", "[[]"))).match
    return name.search if isinstance(name, re.Pattern) else name
