"""Points in series, each of which has the point before it as its only cause.

Most points are such: the host's calls, and the ends of GPU events. Each gains what the head of its series gains, plus
the room between the two. So the search for shortest ways needs to visit only the heads.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Numbers = NDArray[np.int32]


class Series:
    def __init__(self, source: Numbers, target: Numbers, points: int) -> None:
        has_one_cause = np.bincount(target, minlength=points) == 1
        is_inner = has_one_cause[target] & (source == target - 1)
        self.edges_to_heads = np.flatnonzero(~is_inner).astype(np.int32)
        self._edge_into = np.full(points, -1, np.int32)
        self._edge_into[target[is_inner]] = np.flatnonzero(is_inner)

        is_head = self._edge_into < 0
        self._heads = np.flatnonzero(is_head)
        self.count = len(self._heads)
        self.number_of: Numbers = is_head.cumsum(dtype=np.int32) - 1
        """The series of each point."""

    def room_from_heads(self, room: Floats) -> Floats:
        """For each point, the room on the edges between the head of its series and it."""
        so_far = room.take(self._edge_into)
        so_far[self._heads] = 0
        so_far.cumsum(out=so_far)
        so_far -= so_far[self._heads].take(self.number_of)
        return so_far
