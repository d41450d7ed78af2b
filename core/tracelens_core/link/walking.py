"""The part of `Tree` that leads from one event to others."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tracelens_core.link.arrays import WholeArrays
from tracelens_core.link.lookup import Ref
from tracelens_core.link.nesting import NONE, Ids, enclosing
from tracelens_core.schema.events import Event
from tracelens_core.schema.kinds import Kind


class Walking(WholeArrays):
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
        kind, recorded = self._columns.kind, self._graph.recorded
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
        i, nodes = self._id(op), self._backward_nodes
        inside = [i] if i in nodes else self._graph.descendants_of(i)
        return [self.event(node) for forward in inside for node in nodes.get(forward, ())]

    def forward(self, event: Ref) -> Event | None:
        """The forward op of the backward node that an event is, or lies in."""
        i, partners = self._id(event), self._forward_ops
        node = i if i in partners else next((a for a in self._graph.ancestors_of(i) if a in partners), NONE)
        return self._optional(partners.get(node, NONE))

    def stack(self, event: Ref) -> list[Event]:
        """The Python frames and `nn.Module` calls around an event (or its launch), outermost first."""
        frames = []
        i = self._on_host(self._id(event))
        while i != NONE and (i := self._frame_parents.item(i)) != NONE:
            frames.append(self.event(i))
        return frames[::-1]

    def _optional(self, i: int) -> Event | None:
        return None if i == NONE else self.event(i)

    def _neighbour(self, i: int, direction: int) -> Event | None:
        gpu = self._graph.gpu
        place = int(np.searchsorted(gpu, i)) + direction
        on_stream = 0 <= place < len(gpu) and self._columns.lane[gpu[place]] == self._columns.lane[i]
        return self.event(gpu.item(place)) if on_stream else None

    def _on_host(self, i: int) -> int:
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
