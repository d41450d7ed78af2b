"""Exact arithmetic on sets of intervals, given as arrays of integer starts and ends."""

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from tracelens_core.toolkit.grouping import first_rows, group_numbers, per_name, sum_by
from tracelens_core.toolkit.searching import batches

Times = NDArray[np.int64]


def union(starts: ArrayLike, ends: ArrayLike) -> tuple[Times, Times]:
    """The disjoint intervals, in order, that cover the same time."""
    first, last = np.asarray(starts, np.int64), np.asarray(ends, np.int64)
    if not first.size:
        return first, last
    if (first[1:] < first[:-1]).any():
        order = np.argsort(first, kind="stable")
        first, last = first[order], last[order]
    reach = np.maximum.accumulate(last)
    closes = np.append(np.flatnonzero(first[1:] > reach[:-1]), len(first) - 1)
    return first[np.append(0, closes[:-1] + 1)], reach[closes]


def overlap(starts: ArrayLike, ends: ArrayLike, other_starts: ArrayLike, other_ends: ArrayLike) -> Times:
    """For each interval, how much of it the union of the others covers."""
    first, last = union(other_starts, other_ends)
    starts, ends = np.asarray(starts, np.int64), np.asarray(ends, np.int64)
    covered = np.zeros(len(starts), np.int64)
    if not first.size:
        return covered
    # The time covered so far rises with slope 1 or 0. Counted from `origin`, floats hold that exactly for 100 days.
    origin, (corners, so_far) = first[0], np.zeros((2, 2 * len(first)))
    corners[0::2], corners[1::2] = first - origin, last - origin
    so_far[1::2] = through = (last - first).cumsum()
    so_far[2::2] = through[:-1]
    for batch in batches(len(starts)):
        before, after = (np.interp(moments[batch] - origin, corners, so_far) for moments in (starts, ends))
        covered[batch] = after - before
    return covered


def without(first: Times, last: Times, other_starts: ArrayLike, other_ends: ArrayLike) -> tuple[Times, Times]:
    """What is left of disjoint intervals in order, once others are taken out."""
    if not first.size:
        return first, last
    starts = np.concatenate([[first[0]], last, np.asarray(other_starts, np.int64).clip(first[0], last[-1])])
    ends = np.concatenate([first, [last[-1]], np.asarray(other_ends, np.int64).clip(first[0], last[-1])])
    hole_starts, hole_ends = union(starts, ends)
    return hole_ends[:-1], hole_starts[1:]


def first_cover(starts: ArrayLike, ends: ArrayLike) -> tuple[Times, Times]:
    """Each interval, cut to the part that no earlier-starting one covers. The parts tile the union."""
    first, last = np.array(starts, np.int64), np.asarray(ends, np.int64)
    order = np.argsort(first, kind="stable")
    first[order[1:]] = np.maximum(first[order[1:]], np.maximum.accumulate(last[order])[:-1])
    return np.minimum(first, last), last


def fair_shares(starts: ArrayLike, ends: ArrayLike) -> NDArray[np.float64]:
    """Each interval's length, with time that several have in common divided among them."""
    edges = np.concatenate([np.asarray(starts, np.int64), np.asarray(ends, np.int64)])
    order, count = np.argsort(edges, kind="stable"), len(edges) // 2
    running = np.where(order < count, 1, -1).cumsum()[:-1]
    so_far = np.zeros(len(edges))
    so_far[order[1:]] = (np.diff(edges[order]) / np.maximum(running, 1)).cumsum()
    return so_far[count:] - so_far[:count]


def exposed_communication(work: pd.DataFrame) -> pd.Series:
    """For each communication row of `Analysis.work`, its nanoseconds with no compute beside it, each counted once."""
    return exposed(work, work["activity"] == "comm", work["activity"] == "compute")


def exposed(work: pd.DataFrame, chosen: ArrayLike, hiding: ArrayLike) -> pd.Series:
    """The same for any two masks over the rows."""
    starts, ends = work["start_ns"].to_numpy(), work["end_ns"].to_numpy()
    is_chosen, hides, ns = np.asarray(chosen, bool), np.asarray(hiding, bool), np.zeros(len(work), np.int64)
    for on_device in _on_each_device(work):
        own, others = np.flatnonzero(on_device & is_chosen), np.flatnonzero(on_device & hides)
        first, last = first_cover(starts[own], ends[own])
        ns[own] = last - first - overlap(first, last, starts[others], ends[others])
    return pd.Series(ns.compress(is_chosen), work.index[np.flatnonzero(is_chosen)], copy=False)


def _on_each_device(work: pd.DataFrame) -> Iterator[NDArray[np.bool_]]:
    """A mask over the rows for each device that has any."""
    codes = work["device"].cat.codes.to_numpy()
    return (on_it for code in range(len(work["device"].cat.categories)) if (on_it := codes == code).any())


class Split(NamedTuple):
    """A device's time in nanoseconds: compute + exposed_comm + exposed_memcpy + idle = span."""

    span: int
    busy: int
    compute: int
    exposed_comm: int
    exposed_memcpy: int
    idle: int
    comm: int
    memcpy: int


def split_by(work: pd.DataFrame, column: str) -> dict[Hashable, Split]:
    """The split of the rows of `Analysis.work` that share each value of a column, summed over their devices."""
    keys, distinct = pd.factorize(work[column], sort=True)
    rows = np.flatnonzero(keys >= 0)
    cell = group_numbers(keys[rows], work["device"].cat.codes.to_numpy()[rows])  # one key on one device
    key_of_cell = keys[rows][first_rows(cell)]
    order = np.lexsort((work["start_ns"].to_numpy()[rows], cell))
    rows, cell = rows[order], cell[order]
    first, last = work["start_ns"].to_numpy()[rows], work["end_ns"].to_numpy()[rows]

    def cover(*activities: str) -> Times:
        chosen = np.flatnonzero(per_name(work["activity"], activities.__contains__)[rows])
        own = cell[chosen]
        reach = pd.Series(last[chosen]).groupby(own, sort=False).cummax().to_numpy()
        opens_cell = np.diff(own, prepend=-1) != 0
        begins = np.where(opens_cell, first[chosen], np.maximum(first[chosen], np.roll(reach, 1)))
        return sum_by(key_of_cell[own], reach - begins, len(distinct))

    opens = np.flatnonzero(np.diff(cell, prepend=-1))
    spans = np.maximum.reduceat(last, opens) - first[opens] if opens.size else first
    return dict(zip(distinct.tolist(), _splits(sum_by(key_of_cell, spans, len(distinct)), cover), strict=True))


def split_within(work: pd.DataFrame, starts: ArrayLike, ends: ArrayLike) -> list[Split]:
    """The split of each interval of the clock, by whatever work ran in it, summed over the devices."""
    first, last = work["start_ns"].to_numpy(), work["end_ns"].to_numpy()
    devices = [rows[np.argsort(first[rows], kind="stable")] for rows in map(np.flatnonzero, _on_each_device(work))]
    lengths = np.asarray(ends, np.int64) - np.asarray(starts, np.int64)

    def cover(*activities: str) -> Times:
        counts = per_name(work["activity"], activities.__contains__)
        chosen = (rows.compress(counts[rows]) for rows in devices)
        return sum((overlap(starts, ends, first[own], last[own]) for own in chosen), np.zeros_like(lengths))

    return _splits(lengths * len(devices), cover)


def _splits(spans: Times, cover: Callable[..., Times]) -> list[Split]:
    """Compute hides communication, and both hide copies."""
    compute, with_comm, busy = cover("compute"), cover("compute", "comm"), cover("compute", "comm", "memcpy")
    parts = {
        "span": spans,
        "busy": busy,
        "compute": compute,
        "exposed_comm": with_comm - compute,
        "exposed_memcpy": busy - with_comm,
        "idle": spans - busy,
        "comm": cover("comm"),
        "memcpy": cover("memcpy"),
    }
    return [Split(**{part: int(times[row]) for part, times in parts.items()}) for row in range(len(spans))]
