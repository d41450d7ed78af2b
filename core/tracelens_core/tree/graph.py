"""The links between a trace's events, as arrays of ids. `Tree` is the safe way to use them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from tracelens_core.schema.events import PseudoOp
from tracelens_core.schema.kinds import Kind
from tracelens_core.schema.roles import Role, Roles
from tracelens_core.store.store import Store
from tracelens_core.tree.backward import link_backward
from tracelens_core.tree.labels import Labels
from tracelens_core.tree.launches import Calls
from tracelens_core.tree.names import NamedEvents
from tracelens_core.tree.nesting import NONE, Ids, host_parents
from tracelens_core.util.errors import TraceError


class Graph:
    """Ids below `recorded` are rows of the columns; those from `recorded` on are injected pseudo-ops."""

    def __init__(self, store: Store, roles: Roles, author: Callable[[], str]) -> None:
        """`author` names the plugin that is running."""
        self.store = store
        self.columns = self.store.intervals
        self.roles = roles
        self.author = author
        self.recorded = len(self.columns)
        if not self.recorded:
            raise TraceError(f"{store.recording.path}: none of its events has a usable time")
        self._of_kind: dict[Kind, NamedEvents] = {}
        self.gpu = np.flatnonzero(self.columns.kind >= int(Kind.KERNEL))
        calls = Calls(self.store, self.of_kind(Kind.RUNTIME), roles)
        waits = self.of_kind(Kind.SYNC)
        launches, wait_calls = np.split(calls.behind(np.append(self.gpu, waits)), [len(self.gpu)])
        self.bare_launches = calls.bare(launches)
        """Their GPU events were lost, or set aside."""
        self.backward_links = link_backward(self.store, self.of_kind(Kind.OP))
        self.recorded_parent = host_parents(self.columns, self.of_kind(Kind.OP), self.of_kind(Kind.ANNOTATION))
        """Injection leaves this one alone, so for a GPU event it is always the launch."""
        self.recorded_parent[self.gpu] = launches
        self.wait_calls = dict(zip(waits.tolist(), wait_calls.tolist(), strict=True))
        """From a record of a wait to the call that asked for it. It is no child of the call, since it is no work."""
        self.parent = self.recorded_parent
        """It becomes a copy at the first injection."""

        self.pseudo_ops: list[PseudoOp] = []
        self.pseudo_parents: list[int] = []
        self.pseudo_authors: list[str] = []
        self.module_labels = Labels()
        self.place_labels = Labels()
        self.pass_labels = Labels()
        self.claims: dict[int, int] = {}
        """From a GPU event to the pseudo-op that owns it."""
        self._adopted: defaultdict[int, list[int]] = defaultdict(list)

    def of_kind(self, kind: Kind) -> Ids:
        """In id order, and read-only."""
        return self.named_of_kind(kind).ids

    def named_of_kind(self, kind: Kind) -> NamedEvents:
        if kind not in self._of_kind:
            ids = np.flatnonzero(self.columns.kind == int(kind))
            ids.flags.writeable = False
            self._of_kind[kind] = NamedEvents(self.store, ids)
        return self._of_kind[kind]

    def named(self, events: Ids, role: Role) -> NDArray[np.bool_]:
        """Whether each recorded event's name has the role."""
        return NamedEvents(self.store, events).passing(self.roles[role])

    @cached_property
    def _recorded_children(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """The events that have a recorded parent, in the order of their parents; and those parents."""
        linked = np.flatnonzero(self.recorded_parent != NONE).astype(np.int32)
        children = linked[np.argsort(self.recorded_parent[linked], kind="stable")]
        return children, self.recorded_parent[children]

    @cached_property
    def fan_out(self) -> NDArray[np.int32]:
        """How many GPU events each event launched."""
        launches = self.recorded_parent[self.gpu]
        return np.bincount(launches[launches != NONE], minlength=self.recorded).astype(np.int32)

    def parent_of(self, event: int) -> int:
        return self.parent.item(event) if event < self.recorded else self.pseudo_parents[event - self.recorded]

    def ancestors_of(self, event: int) -> Iterator[int]:
        while (event := self.parent_of(event)) != NONE:
            yield event

    def children_of(self, event: int) -> list[int]:
        found = self._adopted.get(event, [])
        if event < self.recorded:
            children, parents = self._recorded_children
            first, last = parents.searchsorted(np.array([event, event + 1], np.int32)).tolist()
            found = children[first:last].tolist() + found
        if self.pseudo_ops:
            found = [child for child in found if self.parent_of(child) == event]
        return sorted(found, key=self.start_of)

    def descendants_of(self, event: int) -> Iterator[int]:
        pending = self.children_of(event)[::-1]
        while pending:
            yield (event := pending.pop())
            pending += self.children_of(event)[::-1]

    def start_of(self, event: int) -> int:
        return self.columns.start.item(event if event < self.recorded else self._adopted[event][0])

    def covered_by(self, pseudo: int) -> list[int]:
        return self._adopted[pseudo]

    def all_parents(self) -> NDArray[np.int32]:
        return np.append(self.parent, np.array(self.pseudo_parents, np.int32)) if self.pseudo_ops else self.parent

    def inject(self, op: PseudoOp, gpu_events: list[int]) -> int:
        """The pseudo-op adopts the events' launches; or the events themselves, where a launch is shared or absent."""
        adopted = []
        for event in gpu_events:
            launch = self.recorded_parent.item(event)
            adopted.append(launch if launch != NONE and self.fan_out.item(launch) == 1 else event)
        adopted.sort(key=self.columns.start.item)
        pseudo = self._add_pseudo_op(op, self._common_parent(adopted), adopted)
        for event, child in zip(gpu_events, adopted, strict=True):
            self.claims[event] = self.parent[child] = pseudo
        return pseudo

    def inject_each(self, op: PseudoOp, rows: Ids) -> Ids:
        """`inject` for each row of a matrix, with the work on each event done in arrays."""
        launches = self.recorded_parent[rows]
        adopted = np.where((launches != NONE) & (self.fan_out[launches] == 1), launches, rows)
        adopted = np.take_along_axis(adopted, self.columns.start[adopted].argsort(kind="stable"), axis=1)
        above = self.parent[adopted]
        for row in np.flatnonzero((above != above[:, :1]).any(axis=1)).tolist():
            above[row] = self._common_parent(adopted[row].tolist())
        pseudo = np.fromiter(map(self._add_pseudo_op, repeat(op), above[:, 0].tolist(), adopted.tolist()), np.intp)
        self.parent[adopted] = pseudo[:, None]
        self.claims.update(zip(rows.ravel().tolist(), pseudo.repeat(rows.shape[1]).tolist(), strict=True))
        return pseudo

    def inject_where_free(self, op: PseudoOp, rows: Ids) -> None:
        """Over those events of each row that no pseudo-op owns yet."""
        if self.claims.keys().isdisjoint(rows.ravel().tolist()):
            self.inject_each(op, rows)
            return
        for row in rows.tolist():
            if free := [event for event in row if event not in self.claims]:
                self.inject(op, free)

    def _add_pseudo_op(self, op: PseudoOp, parent: int, adopted: list[int]) -> int:
        if not self.pseudo_ops:
            self.parent = self.parent.copy()
        pseudo = self.recorded + len(self.pseudo_ops)
        self.pseudo_ops.append(op)
        self.pseudo_parents.append(parent)
        self.pseudo_authors.append(self.author())
        self._adopted[pseudo] = adopted
        self._adopted[parent].append(pseudo)
        return pseudo

    def _common_parent(self, events: list[int]) -> int:
        if len(parents := set(map(self.parent.item, events))) == 1:
            return parents.pop()
        shared = set.intersection(*(set(self.ancestors_of(event)) for event in events))
        return next((ancestor for ancestor in self.ancestors_of(events[0]) if ancestor in shared), NONE)
