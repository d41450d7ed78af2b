"""The tree that plugins and notebooks see, and the changes that they can make to it."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from fnmatch import translate
from functools import cache, cached_property, partial
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tracelens_core.schema.events import PASSES, Event, Pass, PseudoOp, Suggestion
from tracelens_core.schema.kinds import Kind
from tracelens_core.schema.recording import Notice, Recording
from tracelens_core.schema.roles import NameTest, Role, Roles
from tracelens_core.store.args import NO_INTEGER
from tracelens_core.store.columns import Lane
from tracelens_core.store.store import Instants, SetAside
from tracelens_core.tree.graph import Graph
from tracelens_core.tree.inputs import Itemsize, sized, unpack_inputs
from tracelens_core.tree.nesting import NONE, Ids, enclosing, nearest_marked, running
from tracelens_core.util.grouping import first_rows, group_numbers
from tracelens_core.util.searching import positions

Ref = Event | int
"""An event, or its id."""
Names = str | re.Pattern[str] | Role | NameTest
"""An exact name, one with `*` wildcards, a compiled pattern to search names for, a role, or a test of a name."""
Kinds = Kind | Collection[Kind]

_KINDS = tuple(Kind)
_STORED = {
    "kind": ("kind", np.int8),
    "start_ns": ("start", np.int64),
    "duration_ns": ("duration", np.int64),
    "lane": ("lane", np.int32),
    "signature": ("inputs", np.int32),
    "details": ("details", np.int32),
    "link": ("link", np.int64),
}
_TABLE = ("id", "name", *_STORED)


class Tree:
    """Annotations hold ops, ops hold ops and runtime calls, and a launch holds its GPU events.

    Python frames and `nn.Module` calls cross those, so they nest apart: see `stack`. Methods that take one event
    return `Event`s. `ids`, `table`, `enclosing` and `nearest` work on arrays of ids, for loops over whole traces.
    """

    def __init__(self, graph: Graph, itemsize: Itemsize, call_hook: Callable[..., Any]) -> None:
        store = graph.store
        self._graph = graph
        self._columns = graph.columns
        self._store = store
        self._inputs = cache(lambda number: unpack_inputs(store.inputs[number], itemsize))
        self._sized = cache(partial(sized, itemsize=itemsize))
        self.recording: Recording = store.recording
        self.notices: list[Notice] = list(store.notices)
        self.lanes: tuple[Lane, ...] = store.lanes
        """What the `lane` column of `table` points into."""
        self.recorded_events = graph.recorded
        """Ids from this one on are pseudo-ops."""
        self.start_ns = int(graph.columns.start.min())
        """When its first event began."""
        self.set_aside: list[SetAside] = list(store.set_aside)
        self.roles: Roles = graph.roles
        self.call_hook: Callable[..., Any] = call_hook
        """Asks the plugins of this analysis, as in `call_hook("dtype_bytes", dtype="float")`."""
        self.suggestions: list[Suggestion] = []
        """Pseudo-ops that give way: after `post_process_tree`, each is injected over those of its events still free."""

    def find(self, name: Names = "*", kind: Kinds = Kind.OP) -> Iterator[Event]:
        """Events by name, in time order. Pseudo-ops count as ops."""
        return map(self.event, self.ids(name, kind).tolist())

    def ids(self, name: Names = "*", kind: Kinds = Kind.OP, *, ordered: bool = True) -> Ids:
        """The ids of what `find` gives. It is quicker not `ordered` by time."""
        graph = self._graph
        found = np.array(self.recorded_ids(name, kind))
        starts = self._columns.start[found] if ordered else found
        if Kind.OP in _listed(kind) and graph.pseudo_ops:
            wanted = set(filter(self._test_of(name), {op.name for op in graph.pseudo_ops}))
            pseudo = [i for i, op in enumerate(graph.pseudo_ops, graph.recorded) if op.name in wanted]
            found = np.append(found, np.array(pseudo, np.intp))
            starts = np.append(starts, np.array([graph.start_of(i) for i in pseudo], np.int64))
        return found[np.argsort(starts, kind="stable")] if ordered else found

    def recorded_ids(self, name: Names = "*", kind: Kinds = Kind.OP) -> Ids:
        """The quickest form of `ids`: without pseudo-ops, in id order within each kind, and read-only."""
        of_kinds = map(self._graph.named_of_kind, _listed(kind))
        found = [events.ids if name == "*" else events.those(self._test_of(name)) for events in of_kinds]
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

    # From one event to others

    def parent(self, event: Ref) -> Event | None:
        return self._optional(self._graph.parent_of(self._id(event)))

    def ancestors(self, event: Ref) -> Iterator[Event]:
        """Nearest first."""
        return map(self.event, self._graph.ancestors_of(self._id(event)))

    def children(self, event: Ref) -> list[Event]:
        return [self.event(child) for child in self._graph.children_of(self._id(event))]

    def descendants(self, event: Ref) -> Iterator[Event]:
        """Depth first, in launch order."""
        return map(self.event, self._graph.descendants_of(self._id(event)))

    def gpu_events(self, event: Ref) -> list[Event]:
        """The kernels, copies and memsets anywhere below an event, in launch order."""
        kind = self._columns.kind
        recorded = self._graph.recorded
        below = self._graph.descendants_of(self._id(event))
        return [self.event(i) for i in below if i < recorded and kind.item(i) >= Kind.KERNEL]

    def launch(self, gpu_event: Ref) -> Event | None:
        """The runtime call that launched it; None if that was before the recording."""
        return self._optional(self._graph.recorded_parent.item(self._gpu_id(gpu_event)))

    def op(self, event: Ref) -> Event | None:
        """The innermost op above an event."""
        return next((above for above in self.ancestors(event) if above.kind == Kind.OP), None)

    def next_on_stream(self, gpu_event: Ref) -> Event | None:
        return self._neighbour(self._gpu_id(gpu_event), 1)

    def previous_on_stream(self, gpu_event: Ref) -> Event | None:
        return self._neighbour(self._gpu_id(gpu_event), -1)

    def backward(self, op: Ref) -> list[Event]:
        """The backward nodes of an op, or else of the ops inside it. Empty if none was recorded."""
        i = self._id(op)
        nodes = self._backward_nodes
        inside = [i] if i in nodes else self._graph.descendants_of(i)
        return [self.event(node) for forward in inside for node in nodes.get(forward, ())]

    def forward(self, event: Ref) -> Event | None:
        """The forward op of the backward node that an event is, or lies in."""
        i = self._id(event)
        partners = self._forward_ops
        node = i if i in partners else next((a for a in self._graph.ancestors_of(i) if a in partners), NONE)
        return self._optional(partners.get(node, NONE))

    def stack(self, event: Ref) -> list[Event]:
        """The Python frames and `nn.Module` calls around an event (or its launch), outermost first."""
        frames = []
        i = self._host_event(self._id(event))
        while i != NONE and (i := self._frame_parents.item(i)) != NONE:
            frames.append(self.event(i))
        return frames[::-1]

    # Arrays of ids, for loops over whole traces

    def table(self, ids: ArrayLike, *columns: str) -> pd.DataFrame:
        """A row for each recorded event's id: `id name kind start_ns duration_ns lane signature details link`.

        Equal lanes are one thread or stream. Equal signatures have the same inputs, and equal numbers in `details`
        the same details. `link` is an op's sequence number, or the correlation of a call or a GPU event.
        It is quicker to name the `columns` that you need. Those may include `end_ns`.
        """
        return pd.DataFrame({name: self.column(ids, name) for name in columns or _TABLE}, copy=False)

    def column(self, ids: ArrayLike, name: str) -> Any:
        """One column of `table`, as an array. The names are a `Categorical`."""
        rows = np.asarray(ids, np.intp)
        columns = self._columns
        if rows.size and not 0 <= rows.min() <= rows.max() < self._graph.recorded:
            raise ValueError("table() takes the ids of recorded events, not -1 or a pseudo-op's")
        if name == "id":
            return rows if rows.flags.writeable else rows.copy()
        if name == "end_ns":
            return columns.start[rows] + columns.duration[rows]
        if name == "name":
            codes = group_numbers(columns.name[rows])
            distinct = [self._store.names[code] for code in columns.name[rows[first_rows(codes)]].tolist()]
            return pd.Categorical.from_codes(codes, pd.Index(distinct, dtype=object), validate=False)
        stored, dtype = _STORED[name]
        return getattr(columns, stored)[rows].astype(dtype, copy=False)

    def launch_ids(self, gpu_ids: ArrayLike) -> Ids:
        """The launch of each GPU event, or -1."""
        return self._graph.recorded_parent[np.asarray(gpu_ids, np.intp)].astype(np.intp)

    def wait_calls(self, wait_ids: ArrayLike) -> Ids:
        """The call that asked for each `Kind.SYNC` record, or -1."""
        return np.array([self._graph.wait_calls[wait] for wait in np.asarray(wait_ids).tolist()], np.intp)

    def lost_launches(self) -> Ids:
        """The launches whose GPU events the profiler did not record, in time order."""
        bare = self._graph.bare_launches
        set_aside = [event.correlation for event in self.set_aside if event.kind.is_gpu]
        lost = bare[~np.isin(self._columns.link[bare], set_aside)]
        return np.asarray(lost[np.argsort(self._columns.start[lost], kind="stable")])

    def parent_ids(self, ids: ArrayLike) -> Ids:
        """The parent of each event, or -1. An id of -1 gives -1."""
        wanted = np.asarray(ids, np.intp)
        return np.where(wanted == NONE, NONE, self._graph.all_parents()[wanted]).astype(np.intp)

    def forward_ids(self, node_ids: ArrayLike) -> Ids:
        """The forward op of each backward node, or -1."""
        nodes, partners = self._graph.backward_links
        return np.append(partners, NONE)[positions(nodes, node_ids)]

    def nearest(self, ids: ArrayLike, among: ArrayLike) -> Ids:
        """For each event, the first of itself and its ancestors that is `among` the given ids, or -1."""
        wanted, marks = np.asarray(ids, np.intp), np.asarray(among, np.intp)
        if not marks.size or not wanted.size:
            return np.full(len(wanted), NONE)
        parents = self._graph.all_parents()
        marked = np.zeros(len(parents), bool)
        marked[marks] = True
        return nearest_marked(parents, marked, wanted)

    def enclosing(self, host_ids: ArrayLike, among: ArrayLike) -> Ids:
        """For each recorded host event, the innermost of `among` around it on its thread, or -1. Takes frames too."""
        wanted = np.asarray(host_ids, np.intp)
        found = np.full(len(wanted), NONE)
        known = wanted != NONE
        if not np.size(among):
            return found
        found[known] = enclosing(self._columns, wanted[known], _in_id_order(among))
        return found

    def running(self, host_ids: ArrayLike, moments_ns: ArrayLike, among: ArrayLike) -> Ids:
        """For each moment, the innermost of `among` that was running then on its host event's thread, or -1."""
        wanted = np.asarray(host_ids, np.intp)
        return self.running_on(np.where(wanted == NONE, NONE, self._columns.lane[wanted]), moments_ns, among)

    def running_on(self, lanes: ArrayLike, moments_ns: ArrayLike, among: ArrayLike) -> Ids:
        """`running` for moments on given lanes, such as those of `instants`."""
        candidates = _in_id_order(among)
        return running(self._columns, np.asarray(lanes, np.int32), np.asarray(moments_ns, np.int64), candidates)

    # Changes

    def inject(self, op: PseudoOp, over: Iterable[Ref]) -> int | None:
        """Put a pseudo-op above some GPU events, make it their owner, and return its id. No time changes.

        Events that already belong to a pseudo-op stay with it: then nothing is injected and None is returned, with
        a notice if that pseudo-op is another plugin's. So running a plugin twice changes nothing.
        """
        graph = self._graph
        if not isinstance(op, PseudoOp):
            raise TypeError(f"inject() takes a PseudoOp, not {type(op).__name__}")
        if not (events := list(dict.fromkeys(map(self._gpu_id, over)))):
            raise ValueError(f"pseudo-op {op.name} must cover at least one GPU event")
        if graph.claims.keys().isdisjoint(events):
            return graph.inject(op, events)
        holder = next(graph.claims[event] for event in events if event in graph.claims) - graph.recorded
        if (author := graph.pseudo_authors[holder]) != graph.author():
            kept = graph.pseudo_ops[holder].name
            self.notice("plugin_conflict", f"{author} and {graph.author()} claim the same kernels; {kept} keeps them.")
        return None

    def inject_each(self, op: PseudoOp, rows: ArrayLike) -> Ids:
        """`inject` once for each row of a matrix of GPU event ids, but faster. Gives -1 where that gives None."""
        matrix = np.asarray(rows, np.intp)
        graph = self._graph
        events = set(matrix.ravel().tolist())
        is_plain = (
            isinstance(op, PseudoOp) and 0 < len(events) == matrix.size and graph.claims.keys().isdisjoint(events)
        )
        if (
            is_plain
            and 0 <= matrix.min() <= matrix.max() < graph.recorded
            and self._columns.kind[matrix].min() >= Kind.KERNEL
        ):
            return graph.inject_each(op, matrix)
        return np.array([self.inject(op, row) or NONE for row in matrix.tolist()], np.intp)

    def label(
        self, event: Ref, *, module: str | None = None, pass_name: Pass | None = None, place: str | None = None
    ) -> None:
        """Say which module path (`A_0/B_1`), pass or place in the code the work at and below an event belongs to."""
        self.label_each([self._id(event)], module=module, pass_name=pass_name, place=place)

    def label_each(
        self, ids: ArrayLike, *, module: str | None = None, pass_name: Pass | None = None, place: str | None = None
    ) -> None:
        """`label` for many events at once."""
        if pass_name not in (None, *PASSES):
            raise ValueError(f"a pass is one of {', '.join(PASSES)}, not {pass_name!r}")
        graph = self._graph
        events = np.asarray(ids, np.intp)
        for extreme in (events.min(initial=0), events.max(initial=0)):
            self._id(extreme)  # raises for what is no event
        for labels, text in (
            (graph.module_labels, module),
            (graph.pass_labels, pass_name),
            (graph.place_labels, place),
        ):
            if text is not None:
                labels.add(events, text)

    def labelled_places(self, ids: ArrayLike) -> pd.Categorical:
        """For each event, the place that `label` gave it or the nearest event above it; missing if there is none."""
        labels = self._graph.place_labels
        return labels.of(self.nearest(ids, labels.ids))

    def notice(self, code: str, message: str, *, warning: bool = False) -> None:
        """Add a notice to the report, unless it is there already."""
        notice = Notice(code=code, message=message, severity="warning" if warning else "info")
        if notice not in self.notices:
            self.notices.append(notice)

    def _test_of(self, name: Names) -> NameTest:
        if isinstance(name, Role):
            return self.roles[name]
        if isinstance(name, str):
            return re.compile(translate(name.replace("[", "[[]"))).match
        return name.search if isinstance(name, re.Pattern) else name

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
        first = covered[0]
        end = max(event.end_ns for event in covered)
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

    def _optional(self, i: int) -> Event | None:
        return None if i == NONE else self.event(i)

    def _neighbour(self, i: int, direction: int) -> Event | None:
        gpu = self._graph.gpu
        place = int(np.searchsorted(gpu, i)) + direction
        on_stream = 0 <= place < len(gpu) and self._columns.lane[gpu[place]] == self._columns.lane[i]
        return self.event(gpu.item(place)) if on_stream else None

    def _host_event(self, i: int) -> int:
        if i >= self._graph.recorded:
            i = self._graph.covered_by(i)[0]
        return self._graph.recorded_parent.item(i) if self._columns.kind[i] >= Kind.KERNEL else i

    @cached_property
    def _frame_parents(self) -> Ids:
        frames = np.flatnonzero(np.isin(self._columns.kind, [Kind.MODULE, Kind.FRAME]))
        return enclosing(self._columns, np.arange(self._graph.recorded), frames)

    @cached_property
    def _forward_ops(self) -> dict[int, int]:
        nodes, partners = self._graph.backward_links
        return dict(zip(nodes.tolist(), partners.tolist(), strict=True))

    @cached_property
    def _backward_nodes(self) -> dict[int, list[int]]:
        # The engine wraps each node in an `evaluate_function` op of the same number. The node is the one with shapes.
        nodes, partners = self._graph.backward_links
        wraps = np.isin(nodes, self._graph.parent[nodes][self.forward_ids(self._graph.parent[nodes]) == partners])
        linked = (partners != NONE) & ~wraps
        found: dict[int, list[int]] = {}
        for node, forward in zip(nodes[linked].tolist(), partners[linked].tolist(), strict=True):
            found.setdefault(forward, []).append(node)
        return found


def _listed(kind: Kinds) -> list[Kind]:
    return [kind] if isinstance(kind, Kind) else list(kind)


def _in_id_order(ids: ArrayLike) -> Ids:
    given = np.asarray(ids, np.intp)
    return np.sort(given, kind="stable") if (given[1:] < given[:-1]).any() else given
