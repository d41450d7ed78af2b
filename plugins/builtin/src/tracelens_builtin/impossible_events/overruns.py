"""GPU events that run far past a later event on their own stream.

A stream runs one event at a time, except for the microseconds of a dependent launch and the branches of a graph.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracelens_core import Kind, Store
from tracelens_core.toolkit.grouping import rows_by_group
from tracelens_core.toolkit.searching import Indices

_MS = 1_000_000
_SUSPECT_NS = _MS // 5
"""More than any dependent launch overlaps by."""
_CERTAIN_NS = 100 * _MS
"""More than any branch of a graph does."""
_MANY_EVENTS, _MANY_SHARE = 10, 0.05
"""When more than both overrun, their durations are real, and several queues share the stream's id."""
_OUTLIER_FACTOR = 10
"""Where overruns can be real, one must also take this many times as long as that kernel's sound runs, and 1 ms more."""


class Overruns(NamedTuple):
    impossible: Indices
    doubtful: int
    """How many others overrun by more than 1 ms."""


def find_overruns(store: Store) -> Overruns:
    columns = store.intervals
    events = _events_in_stream_order(store)
    overrun = _overrun_ns(store, events)
    is_certain = overrun > _CERTAIN_NS
    is_suspect = (overrun > _SUSPECT_NS) & ~is_certain

    link = columns.link[events]
    is_in_graph = (link == np.roll(link, -1)) & (link != 0)
    may_be_real = is_in_graph | _is_on_shared_stream(columns.lane[events], is_suspect & ~is_in_graph)
    is_outlier = _outliers(store, events, is_suspect & may_be_real, is_sound=overrun <= _SUSPECT_NS)

    is_impossible = is_certain | (is_suspect & ~may_be_real) | is_outlier
    return Overruns(events[is_impossible], doubtful=int(((overrun > _MS) & ~is_impossible).sum()))


def _events_in_stream_order(store: Store) -> Indices:
    """All GPU events but the copies on stream 0, which is where ROCm files the copies of every stream."""
    columns = store.intervals
    events = np.flatnonzero(columns.kind >= Kind.KERNEL)
    is_stream_zero = np.array([lane.tid == 0 for lane in store.lanes], bool)
    return np.asarray(events[~((columns.kind[events] == Kind.MEMCPY) & is_stream_zero[columns.lane[events]])])


def _overrun_ns(store: Store, events: Indices) -> NDArray[np.int64]:
    """How long after the soonest end of any later event on its stream each event ends."""
    columns = store.intervals
    ends = columns.start[events] + columns.duration[events]
    overrun = np.zeros(len(events), np.int64)
    for rows in rows_by_group(columns.lane[events]):
        soonest_end_from_here = np.minimum.accumulate(ends[rows][::-1])[::-1]
        overrun[rows[:-1]] = ends[rows[:-1]] - soonest_end_from_here[1:]
    return overrun


def _is_on_shared_stream(lane: NDArray[np.int32], overruns: NDArray[np.bool_]) -> NDArray[np.bool_]:
    on_stream = np.bincount(lane)
    overrunning = np.bincount(lane, overruns)
    return np.asarray((overrunning > np.maximum(_MANY_EVENTS, _MANY_SHARE * on_stream))[lane])


def _outliers(
    store: Store, events: Indices, asked: NDArray[np.bool_], is_sound: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    name, duration = store.intervals.name[events], store.intervals.duration[events]
    is_outlier = np.zeros(len(events), bool)
    for kernel in np.unique(name[asked]):
        if (peers := duration[is_sound & (name == kernel)]).size:
            is_outlier |= asked & (name == kernel) & (duration > _OUTLIER_FACTOR * np.median(peers) + _MS)
    return is_outlier
