"""The rules by which an event's own times cannot be true."""

import numpy as np
from numpy.typing import NDArray

from tracelens_core import UNTIMED, Kind, Span, Store
from tracelens_core.toolkit.searching import Indices, batches

Mask = NDArray[np.bool_]

_MS = 10**6
_HOUR = 3_600_000 * _MS
_LONGEST_EVENT = 7 * 24 * _HOUR
"""Nobody records for a week."""
_FARTHEST_START = 30 * 24 * _HOUR
"""From the median event. A file of two recordings can span days."""
_LONGEST_LAG = 60_000 * _MS
"""How far a device can be behind its host."""
_MIN_OVERSHOOT = 20 * _MS
"""The profiler drops what ends after its window, but the two clocks may disagree by this much."""
_SAMPLE_SIZE = 1000


def impossible_times(store: Store) -> dict[str, Indices]:
    """By reason. Where several apply, the first is the one to give."""
    start, duration = store.intervals.start, store.intervals.duration
    early = np.flatnonzero(start <= 0)
    negative = np.flatnonzero(duration < 0)
    is_blank = (start[early] == 0) & (duration[early] == 0)
    typical_start = _rough_median(start, without=early[is_blank | (start[early] == UNTIMED)])
    untimed = np.append(_unstarted(store, early, is_blank, typical_start), negative[duration[negative] == UNTIMED])
    too_long = np.flatnonzero(duration > _LONGEST_EVENT)
    too_far = np.flatnonzero((start > typical_start + _FARTHEST_START) | (start < typical_start - _FARTHEST_START))

    if recording := _recorded_span(store, without=np.concatenate([untimed, negative, too_long, too_far])):
        events = np.flatnonzero(store.intervals.kind >= Kind.KERNEL)
        too_long = np.append(too_long, _outlasting(store, events, recording))
        too_far = np.append(too_far, _far_outside(store, events, recording))
    return {
        "has no timing": untimed,
        "has a negative duration": negative,
        "lasts longer than the recording": too_long,
        "lies far outside the recording": too_far,
    }


def _unstarted(store: Store, early: Indices, is_blank: Mask, typical_start: int) -> Indices:
    """The profiler writes zeros for times that it did not get. But a trace's clock may really begin at zero."""
    start = store.intervals.start[early]
    untimed = start == UNTIMED
    clock_begins_at_zero = (~untimed & ~is_blank).any()
    if not clock_begins_at_zero:
        untimed |= is_blank & (store.intervals.kind[early] >= Kind.KERNEL)
    if typical_start > _HOUR:
        untimed |= start == 0
    return np.asarray(early[untimed])


def _recorded_span(store: Store, without: Indices) -> Span | None:
    """By the profiler's windows and the host's events."""
    columns = store.intervals
    edges = [edge for window in store.recording.windows for edge in window]
    is_host_event = columns.kind < Kind.KERNEL
    is_host_event[without] = False
    for batch in batches(len(columns)):
        if (counts := is_host_event[batch]).any():
            start, duration = columns.start[batch][counts], columns.duration[batch][counts]
            edges += [int(start.min()), int((start + duration).max())]
    return Span(min(edges), max(edges)) if edges else None


def _outlasting(store: Store, events: Indices, recording: Span) -> Indices:
    """GPU events that are longer than the whole recording, and end more than its length after it."""
    least = _MIN_OVERSHOOT if store.recording.windows else _LONGEST_LAG
    allowed = max(recording.end_ns - recording.start_ns, least)
    start, duration = store.intervals.start[events], store.intervals.duration[events]
    return np.asarray(events[(duration > allowed) & (start + duration - recording.end_ns > allowed)])


def _far_outside(store: Store, events: Indices, recording: Span) -> Indices:
    allowed = max(recording.end_ns - recording.start_ns, _LONGEST_LAG)
    start = store.intervals.start[events]
    outside = events[np.maximum(recording.start_ns - start, start - recording.end_ns) > allowed]
    # If most are, it is the device's clock that is set differently.
    return np.asarray(outside if 2 * len(outside) <= len(events) else outside[:0])


def _rough_median(starts: NDArray[np.int64], without: Indices) -> int:
    is_timed = np.ones(len(starts), bool)
    is_timed[without] = False
    spacing = np.count_nonzero(is_timed) // _SAMPLE_SIZE + 1
    sample = np.sort(starts[::spacing][is_timed[::spacing]])
    return int(sample[len(sample) // 2]) if sample.size else 0
