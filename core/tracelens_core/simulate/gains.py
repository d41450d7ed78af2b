"""How much sooner each point of a graph comes, given how much room each edge now has.

A point comes as much sooner as its tightest cause allows: that cause's own gain, plus the room on the edge between
them. So its gain is its shortest distance from the origin, and no loop over the points is needed.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from tracelens_core.simulate.junctions import Floats, Junctions, Numbers


class GainSolver:
    def __init__(self, source: Numbers, target: Numbers, origins: Numbers, asked: Numbers, points: int) -> None:
        self._asked = asked
        self._junctions = junctions = Junctions(source, target, np.append(origins, asked), points)
        self._ways = _ShortestWays(junctions.source, junctions.target, junctions.before(origins), junctions.count)

    def gains(self, room: Floats) -> Floats:
        """Of the points that are asked for. Negative room, as on an edge that got longer, gives negative gains."""
        junctions = self._junctions
        sums = junctions.running_sums(room)
        between = junctions.room_between(room, sums)
        # Rounding in the sums must not pass for an edge that got longer.
        of_junctions = self._ways.lengths(between.clip(0) if room.min() >= 0 else between)
        gains = of_junctions[junctions.before(self._asked)] + junctions.room_up_to(self._asked, sums)
        gains[np.isinf(gains)] = 0  # every way to the point was lifted
        return gains


class _ShortestWays:
    def __init__(self, source: Numbers, target: Numbers, origins: NDArray[np.intp], points: int) -> None:
        self._source, self._target, self._origins, self._points = source, target, origins, points
        self._row_starts = np.searchsorted(source, np.arange(points + 1)).astype(np.int32)

    def lengths(self, room: Floats) -> Floats:
        if room.min(initial=0) >= 0:
            return self._distances(room)
        lateness = self._lateness_bound(room)
        return self._distances((room + lateness[self._target] - lateness[self._source]).clip(0)) - lateness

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
