"""Search backwards for a value that is large enough, for many queries at once."""

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.intp]


class Pyramid:
    """Each level holds the pairwise maxima of the one below."""

    def __init__(self, values: NDArray[np.int64]) -> None:
        self._levels = [values]
        while len(top := self._levels[-1]) > 1:
            self._levels.append(np.maximum(top[0 : len(top) - 1 : 2], top[1::2]))

    def last_at_least(self, upto: Places, wanted: NDArray[np.int64]) -> Places:
        """For each query, the last place up to `upto` whose value is at least `wanted`. There must be one."""
        return self._search(0, upto.copy(), wanted)

    def _search(self, height: int, places: Places, wanted: NDArray[np.int64]) -> Places:
        level = self._levels[height]
        if (misses := np.flatnonzero(level[places] < wanted)).size:
            wanted = wanted[misses]
            # The pair that is asked next may hold this place again, which does no harm, but nothing to its right.
            pairs = self._search(height + 1, (places[misses] - 1) >> 1, wanted)
            seconds = 2 * pairs + 1
            places[misses] = seconds - (level[seconds] < wanted)
        return places
