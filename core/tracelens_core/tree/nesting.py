"""Which interval lies inside which, for millions at once and without recursion.

A store is sorted by lane and start, outermost first, and an event's id is its place in that order. An event lies
inside the latest earlier one that holds its start and its midpoint. Going by the midpoint forgives the small
overlaps that mismatched clocks leave between siblings.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tracelens_core.schema.kinds import Kind
from tracelens_core.store.store import Intervals
from tracelens_core.util.grouping import rows_by_group
from tracelens_core.util.searching import batches

Ids = NDArray[np.intp]
NONE = -1
_NESTING_KINDS = np.array([Kind.ANNOTATION, Kind.OP, Kind.RUNTIME], np.int8)
_USUAL_DEPTH = 24
_DENSE = 8
"""Events that are at least one in so many ids are placed among the candidates by counting, not by searching."""
_FEW = 64
"""Among fewer candidates, searching is quicker all the same."""


def enclosing(columns: Intervals, events: Ids, candidates: Ids) -> Ids:
    """For each event, the innermost of the sorted `candidates` that it lies inside, or NONE."""
    if not len(candidates) or not len(events):
        return np.full(len(events), NONE)
    among = _Candidates(columns, candidates)
    found = np.empty(len(events), np.intp)
    for batch in batches(len(events)):
        found[batch] = among.around(events[batch])
    return found


def running(columns: Intervals, lanes: NDArray[np.int32], moments: NDArray[np.int64], candidates: Ids) -> Ids:
    """For each lane and moment, the innermost of the sorted host `candidates` that was running, or NONE."""
    if not len(candidates) or not len(lanes):
        return np.full(len(lanes), NONE)
    found = np.full(len(lanes), NONE)
    own_lanes = columns.lane[candidates].astype(np.int32)
    for on_lane in rows_by_group(lanes):
        first, stop = np.searchsorted(own_lanes, lanes[on_lane[0]] + np.array([0, 1], np.int32))
        if first < stop:
            found[on_lane] = _running_among(columns, moments[on_lane], candidates[first:stop])
    return found


def _running_among(columns: Intervals, moments: NDArray[np.int64], on_one_lane: Ids) -> Ids:
    found = np.searchsorted(columns.start[on_one_lane], moments, side="right") - 1
    among = _Candidates(columns, on_one_lane)
    for batch in batches(len(moments)):
        found[batch] = among.lasting(found[batch], moments[batch] + 1, found[batch] >= 0)
    return found


class _Candidates:
    def __init__(self, columns: Intervals, ids: Ids) -> None:
        self._columns = columns
        self._ids = ids
        self._lanes = columns.lane[ids]
        ends = np.empty(len(ids), np.int64)
        for batch in batches(len(ids)):
            np.add(columns.start.take(ids[batch]), columns.duration.take(ids[batch]), out=ends[batch])
        self._segment_tree = SegmentTree(ends)
        self._reach = np.empty_like(ends)
        """The latest end so far on each one's lane. It spares a search wherever nothing is running."""
        for first, stop in pairwise([0, *(np.flatnonzero(np.diff(self._lanes) != 0) + 1).tolist(), len(ids)]):
            np.maximum.accumulate(ends[first:stop], out=self._reach[first:stop])

    def around(self, events: Ids) -> Ids:
        columns = self._columns
        latest = _last_before(self._ids, events)
        midpoints = columns.start[events] + np.maximum(columns.duration[events] >> 1, 1)
        return self.lasting(latest, midpoints, (latest >= 0) & (self._lanes[latest] == columns.lane[events]))

    def lasting(self, latest: Ids, until: NDArray[np.int64], is_on_lane: NDArray[np.bool_]) -> Ids:
        """The last candidate, up to the `latest` one, that lasts until then."""
        queries = np.flatnonzero(is_on_lane & (self._reach[latest] >= until))
        found = np.full(len(latest), NONE)
        found[queries] = self._ids[self._segment_tree.last_at_least(latest[queries], until[queries])]
        return found


def _last_before(candidates: Ids, events: Ids) -> Ids:
    least, most = events.min(), events.max()
    first, stop = np.searchsorted(candidates, [least, most])
    if most - least > _DENSE * len(events) or stop - first < _FEW:
        return np.asarray(np.searchsorted(candidates[first:stop], events) + (first - 1))
    counts = np.bincount(candidates[first:stop] - (least - 1), minlength=most - least + 1)
    counts[0] = first - 1
    return np.asarray(counts.cumsum()[events - least])


def nearest_marked(parent: NDArray[np.int32], marked: NDArray[np.bool_], events: Ids) -> Ids:
    """For each event, itself if it is marked, else its nearest marked ancestor, or NONE."""
    found = np.array(events, np.intp)
    moving = np.flatnonzero((found != NONE) & ~marked[found])
    for _ in range(_USUAL_DEPTH):
        found[moving] = above = parent[found[moving]].astype(np.intp)
        moving = moving.compress((above != NONE) & ~marked[above])
        if not moving.size:
            return found

    # In a deep tree, each pass halves the distance left. The extra last slot stands for NONE, and points at itself.
    target = np.append(np.where(marked, np.arange(len(parent), dtype=np.int32), parent), np.int32(NONE))
    settled = np.append(marked, True)
    moving = np.flatnonzero(~settled[target])
    while moving.size:
        target[moving] = target[target[moving]]
        moving = moving[~settled[target[moving]]]
    return target[events].astype(np.intp)


def host_parents(columns: Intervals, ops: Ids, notes: Ids) -> NDArray[np.int32]:
    """The op or annotation directly above each op, annotation and runtime call.

    Ops nest among ops alone, and an annotation is fitted in only where it keeps that order: asynchronous ranges
    cross ops, and must not hide the op that made a launch.
    """
    parent = np.full(len(columns), NONE, np.int32)
    among_ops, among_notes = (_Candidates(columns, ids) if ids.size else None for ids in (ops, notes))
    notes_or_none = np.append(notes, NONE)
    op_of_note = among_ops.around(notes) if among_ops and among_notes else np.full(len(notes), NONE)

    for batch in batches(len(columns)):
        events = batch.start + np.flatnonzero(np.isin(columns.kind[batch], _NESTING_KINDS, kind="sort"))
        if not events.size:
            continue
        parent[events] = op = among_ops.around(events) if among_ops else np.full(len(events), NONE)
        # Only an annotation that began inside an event's op can come between the two.
        if among_notes and (rows := np.flatnonzero(notes_or_none[_last_before(notes, events)] > op)).size:
            events, op, note = events[rows], op[rows], among_notes.around(events[rows])
            fits = (note > op) & (op_of_note[np.searchsorted(notes, note)] == op)
            parent[events[fits]] = note[fits]
    return parent


Indices = NDArray[np.intp]


class SegmentTree:
    """Each level holds the pairwise maxima of the one below."""

    def __init__(self, values: NDArray[np.int64]) -> None:
        self._levels = [values]
        while len(top := self._levels[-1]) > 1:
            self._levels.append(np.maximum(top[0 : len(top) - 1 : 2], top[1::2]))

    def last_at_least(self, upto: Indices, wanted: NDArray[np.int64]) -> Indices:
        """For each query, the last index up to `upto` whose value is at least `wanted`. There must be one."""
        return self._search(0, upto.copy(), wanted)

    def _search(self, height: int, indices: Indices, wanted: NDArray[np.int64]) -> Indices:
        level = self._levels[height]
        if (misses := np.flatnonzero(level[indices] < wanted)).size:
            wanted = wanted[misses]
            # The pair that is asked next may hold this index again, which does no harm, but nothing to its right.
            pairs = self._search(height + 1, (indices[misses] - 1) >> 1, wanted)
            seconds = 2 * pairs + 1
            indices[misses] = seconds - (level[seconds] < wanted)
        return indices
