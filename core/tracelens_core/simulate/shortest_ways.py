"""Shortest ways from some origins, in one graph whose edges get new lengths again and again."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracelens_core.simulate.junctions import Floats, Numbers

MOST_EDGES_WITHOUT_SCIPY = 100_000
"""Most traces have far fewer. All searches of an analysis then take less time than importing scipy does."""


class ShortestWays:
    def __init__(self, source: Numbers, target: Numbers, origins: NDArray[np.intp], points: int) -> None:
        """The edges are in the order of their sources, and no two are parallel."""
        self._source, self._target, self._origins, self._points = source, target, origins, points
        self._row_starts = np.searchsorted(source, np.arange(points + 1)).astype(np.int32)
        is_small = len(target) <= MOST_EDGES_WITHOUT_SCIPY
        order = _edges_in_causal_order(self._row_starts.tolist(), target.tolist()) if is_small else None
        self._causal_order = None if order is None else np.array(order, np.intp)

    def lengths(self, room: Floats) -> Floats:
        if self._causal_order is not None:
            return self._in_one_pass(room, self._causal_order)
        if room.min(initial=0) >= 0:
            return self._distances(room)
        lateness = self._lateness_bound(room)
        return self._distances((room + lateness[self._target] - lateness[self._source]).clip(0)) - lateness

    def _in_one_pass(self, room: Floats, order: NDArray[np.intp]) -> Floats:
        """In causal order, a point's distance is final before any edge leaves it."""
        distances = [math.inf] * self._points
        for origin in self._origins.tolist():
            distances[origin] = 0
        edges = (column[order].tolist() for column in (self._source, self._target, room))
        for source, target, length in zip(*edges, strict=True):
            if (further := distances[source] + length) < distances[target]:
                distances[target] = further
        return np.array(distances, float)

    def _distances(self, room: Floats) -> Floats:
        from scipy.sparse.csgraph import dijkstra

        return np.asarray(dijkstra(self._matrix(room), indices=self._origins, min_only=True))

    def _lateness_bound(self, room: Floats) -> Floats:
        """For each point, all the lengthening up to it in causal order. Against that, no edge has negative room."""
        lengthening = np.zeros(self._points)
        np.maximum.at(lengthening, self._causal_rank[self._target], -room)
        bound = lengthening.cumsum()[self._causal_rank]
        bound[self._origins] = 0
        return bound

    @cached_property
    def _causal_rank(self) -> Numbers:
        """A number that never falls along an edge. The search for strong components labels effects before causes."""
        from scipy.sparse.csgraph import connected_components

        count, labels = connected_components(self._matrix(np.ones(len(self._target))), connection="strong")
        return np.asarray(count - 1 - labels, np.int32)

    def _matrix(self, weights: Floats) -> Any:
        from scipy.sparse import csr_array

        return csr_array((weights, self._target, self._row_starts), shape=(self._points, self._points))


def _edges_in_causal_order(row_starts: list[int], target: list[int]) -> list[int] | None:
    """Each comes after all that lead to its source. None if there is a cycle, as skewed clocks can make."""
    causes_left = np.bincount(np.array(target, np.intp), minlength=len(row_starts) - 1).tolist()
    ready, order = [point for point, causes in enumerate(causes_left) if not causes], []
    while ready:
        point = ready.pop()
        for edge in range(row_starts[point], row_starts[point + 1]):
            order.append(edge)
            causes_left[target[edge]] -= 1
            if not causes_left[target[edge]]:
                ready.append(target[edge])
    return order if len(order) == len(target) else None
