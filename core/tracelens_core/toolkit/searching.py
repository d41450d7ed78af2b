"""Look many values up at once. On millions of times or ids these are several times as quick as the usual ways."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

Places = NDArray[np.intp]

BATCH_ROWS = 1 << 15
_FEWEST_TO_MERGE, _MOST_MERGED_PER_VALUE = 1000, 4


def batches(rows: int, factor: int = 1) -> Iterator[slice]:
    """Pieces so small that the arrays of a computation on one stay in the processor's cache."""
    size = factor * BATCH_ROWS
    return (slice(first, first + size) for first in range(0, rows, size))


def count_below(ordered: ArrayLike, wanted: ArrayLike) -> Places:
    """For each wanted integer, how many of the ordered ones are less. It is quickest if those are in order too."""
    known, asked = np.asarray(ordered, np.int64), np.asarray(wanted, np.int64)
    if not known.size:
        return np.zeros(len(asked), np.intp)
    if len(asked) < _FEWEST_TO_MERGE:
        return np.searchsorted(known, asked)
    counts = np.empty(len(asked), np.intp)
    for batch in batches(len(asked)):
        own = asked[batch]
        first, stop = np.searchsorted(known, [own.min(), own.max()])
        counts[batch] = first + _count_in_batch(known[first:stop], own)
    return counts


def count_up_to(ordered: ArrayLike, wanted: ArrayLike) -> Places:
    """The same for those that are less or equal."""
    return count_below(ordered, np.asarray(wanted, np.int64) + 1)


def _count_in_batch(ordered: NDArray[np.int64], wanted: NDArray[np.int64]) -> Places:
    if len(ordered) > _MOST_MERGED_PER_VALUE * len(wanted):
        return np.searchsorted(ordered, wanted)
    # A stable sort merges runs that are in order, at a fraction of the cost of a search for each value.
    order = np.argsort(np.concatenate([wanted, ordered]), kind="stable")
    places, counts = np.flatnonzero(order < len(wanted)), np.empty(len(wanted), np.intp)
    counts[order[places]] = places - np.arange(len(wanted))
    return counts


def positions(ids: ArrayLike, wanted: ArrayLike) -> Places:
    """Where in some distinct event ids each wanted one is, or -1."""
    own, asked = np.asarray(ids, np.intp), np.asarray(wanted, np.intp)
    if not own.size or not asked.size:
        return np.full(len(asked), -1)
    # The first and the last slot stand for all that lies outside.
    before = own.min() - 1
    table = np.zeros(own.max() - before + 2, np.int32)
    table[own - before] = np.arange(1, len(own) + 1, dtype=np.int32)
    return np.asarray(table.take(asked - before, mode="clip"), np.intp) - 1
