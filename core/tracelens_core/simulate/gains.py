"""How much sooner each point of a graph comes, given how much room each edge now has.

A point comes as much sooner as its tightest cause allows: that cause's own gain, plus the room on the edge between
them. So its gain is its shortest distance from the origin, and no loop over the points is needed.
"""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from tracelens_core.simulate.series import Floats, Numbers, Series


class GainSolver:
    def __init__(self, source: Numbers, target: Numbers, origins: list[int], points: int) -> None:
        self._series = series = Series(source, target, points)
        self._sources = source[series.edges_to_heads]
        self._between_series = _ShortestWays(
            series.number_of[self._sources],
            series.number_of[target[series.edges_to_heads]],
            series.number_of[origins].tolist(),
            series.count,
        )

    def gains(self, room: Floats) -> Floats:
        """Negative room, as on an edge that got longer, gives negative gains."""
        series = self._series
        gains = series.room_from_heads(room)
        of_heads = self._between_series.lengths(gains.take(self._sources) + room.take(series.edges_to_heads))
        gains += of_heads.take(series.number_of)
        gains[np.isinf(gains)] = 0  # every way to the point was lifted
        return gains


class _ShortestWays:
    def __init__(self, source: Numbers, target: Numbers, origins: list[int], points: int) -> None:
        self._origins, self._points = origins, points
        # A sparse matrix would add up parallel edges, so each pair of points keeps only its tightest.
        pair = source.astype(np.int64) * points + target
        order = np.argsort(pair, kind="stable").astype(np.int32)
        is_first = np.diff(pair[order], prepend=-1) != 0
        self._firsts, self._parallel = order[is_first], order[~is_first]
        self._first_of_parallel = (is_first.cumsum(dtype=np.int32) - 1)[~is_first]
        self._source, self._target = source[self._firsts], target[self._firsts]
        self._row_starts = np.searchsorted(self._source, np.arange(points + 1)).astype(np.int32)

    def lengths(self, room: Floats) -> Floats:
        tightest = room.take(self._firsts)
        np.minimum.at(tightest, self._first_of_parallel, room[self._parallel])
        if tightest.min(initial=0) >= 0:
            return self._distances(tightest)
        lateness = self._lateness_bound(tightest)
        return self._distances((tightest + lateness[self._target] - lateness[self._source]).clip(0)) - lateness

    def _distances(self, room: Floats) -> Floats:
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
        count, labels = connected_components(self._matrix(np.ones(len(self._target))), connection="strong")
        return np.asarray(count - 1 - labels, np.int32)

    def _matrix(self, weights: Floats) -> csr_array:
        return csr_array((weights, self._target, self._row_starts), shape=(self._points, self._points))
