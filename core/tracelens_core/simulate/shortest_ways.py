"""Shortest ways from some origins, in one graph whose edges get new lengths again and again."""

import math
from functools import cached_property
from heapq import heappop, heappush
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracelens_core.simulate.junctions import Floats, Numbers

MOST_EDGES_WITHOUT_SCIPY = 20_000
"""Most traces have far fewer. All searches of an analysis then take less time than importing scipy does."""


class ShortestWays:
    def __init__(self, source: Numbers, target: Numbers, origins: NDArray[np.intp], points: int) -> None:
        """The edges are in the order of their sources, and no two are parallel."""
        self._source, self._target, self._origins, self._points = source, target, origins, points
        self._row_starts = np.searchsorted(source, np.arange(points + 1)).astype(np.int32)

    def lengths(self, room: Floats) -> Floats:
        if room.min(initial=0) >= 0:
            return self._distances(room)
        lateness = self._lateness_bound(room)
        return self._distances((room + lateness[self._target] - lateness[self._source]).clip(0)) - lateness

    def _distances(self, room: Floats) -> Floats:
        if len(room) <= MOST_EDGES_WITHOUT_SCIPY:
            return _dijkstra(self._row_starts.tolist(), self._target.tolist(), room.tolist(), self._origins.tolist())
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


def _dijkstra(row_starts: list[int], target: list[int], room: list[float], origins: list[int]) -> Floats:
    distances, reached = [math.inf] * (len(row_starts) - 1), [(0.0, origin) for origin in origins]
    for origin in origins:
        distances[origin] = 0
    while reached:
        distance, point = heappop(reached)
        if distance == distances[point]:
            for edge in range(row_starts[point], row_starts[point + 1]):
                if (further := distance + room[edge]) < distances[target[edge]]:
                    distances[target[edge]] = further
                    heappush(reached, (further, target[edge]))
    return np.array(distances, float)
