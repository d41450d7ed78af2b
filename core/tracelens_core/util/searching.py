"""Work through millions of ids: a batch at a time, and by a table where pandas would hash."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indices = NDArray[np.intp]

BATCH_ROWS = 1 << 15


def batches(rows: int) -> Iterator[slice]:
    """Pieces so small that the arrays of a computation on one stay in the processor's cache."""
    return (slice(first, first + BATCH_ROWS) for first in range(0, rows, BATCH_ROWS))


class Positions:
    """Of some distinct event ids."""

    def __init__(self, ids: ArrayLike) -> None:
        own = np.asarray(ids, np.intp)
        # The first and the last slot stand for all that lies outside.
        self._before = own.min() - 1 if own.size else 0
        self._table = np.zeros(own.max(initial=self._before) - self._before + 2, np.int32)
        self._table[own - self._before] = np.arange(1, len(own) + 1, dtype=np.int32)

    def of(self, wanted: ArrayLike) -> Indices:
        """-1 for an id that is not among them."""
        return np.asarray(self._table.take(np.asarray(wanted, np.intp) - self._before, mode="clip"), np.intp) - 1


def positions(ids: ArrayLike, wanted: ArrayLike) -> Indices:
    """Where in some distinct event ids each wanted one is, or -1."""
    return Positions(ids).of(wanted) if np.size(wanted) else np.zeros(0, np.intp)
