"""The host's waits that the trace states: by a call's role, by a copy's route, or by a record of a full queue."""

import numpy as np
import pandas as pd

from tracelens_core import Analysis, Kind, Role
from tracelens_core.toolkit.grouping import per_name, rows_by_group
from tracelens_core.toolkit.intervals import overlap
from tracelens_core.toolkit.searching import Indices
from tracelens_core.toolkit.waits import CLOCK_TOLERANCE_NS, NONE, Threads, Tracks, calls_in_order

OWN_WORK_NS = 50_000
"""The most that a call does besides waiting. A copy may also move its data again, and a free unmaps memory."""
_OUTLASTS_NS = 20_000
"""A call that goes on this long after its copy has begun is waiting for the copy."""
_DEEP_QUEUE = 500
"""CUDA blocks a launch once about 1,000 events are pending; fewer if they are large."""
_MIN_FULL_QUEUE, _NEARLY_FULL = 16, 0.9
"""A shallower queue is full if launch after launch is slow within this share of the most that it ever holds."""
_SLOW_LAUNCH_FACTOR = 3
"""Against a quick launch. Ordinary launches vary by less."""


def stated_waits(analysis: Analysis, threads: Threads, tracks: Tracks) -> pd.DataFrame:
    """Of all threads, with the fields of `HostWaits`."""
    tree = analysis.tree
    work = analysis.on_device.work
    by_reason = {
        "queue": np.append(_recorded_as_blocked(analysis), _slow_at_a_full_queue(work, threads.launches)),
        "synchronize": tree.recorded_ids(Role.SYNCHRONIZE, Kind.RUNTIME),
        "free": tree.recorded_ids(Role.FREE, Kind.RUNTIME),
        "copy": _blocking_copies(analysis, work),
    }
    reason_of = {call: reason for reason, ids in by_reason.items() for call in ids.tolist()}
    calls = calls_in_order(tree, np.fromiter(reason_of, np.intp))
    calls = calls.assign(reason=calls["id"].map(reason_of).astype(object))[calls["duration_ns"] > 0]
    awaited = _awaited(calls, work, tracks)

    own_work_ns = np.full(len(calls), OWN_WORK_NS)
    is_copy, is_free = ((calls["reason"] == reason).to_numpy() for reason in ("copy", "free"))
    own_work_ns[is_copy] += 2 * work["duration_ns"].to_numpy()[awaited[is_copy]]
    own_work_ns[is_free] = calls["duration_ns"].to_numpy()[is_free]
    released = tracks.end_ns(awaited).clip(calls["start_ns"].to_numpy(), calls["end_ns"].to_numpy())
    return calls.assign(awaited=awaited, resumed_ns=np.maximum(released, calls["end_ns"] - own_work_ns))


def _awaited(calls: pd.DataFrame, work: pd.DataFrame, tracks: Tracks) -> Indices:
    """For each call, its own copy; or else the event that had ended last when it returned; or NONE."""
    begun, returned = calls["start_ns"].to_numpy(), calls["end_ns"].to_numpy()
    awaited = tracks.last_ended(returned)
    slightly_later = tracks.last_ended(returned + CLOCK_TOLERANCE_NS)
    launched_ns = np.append(tracks.launched_ns, 0)
    ended_meanwhile = tracks.end_ns(awaited) >= returned - OWN_WORK_NS
    awaited = np.where(~ended_meanwhile & (launched_ns[slightly_later] < begun), slightly_later, awaited)
    awaited[launched_ns[awaited] > begun] = NONE

    is_copy = (calls["reason"] == "copy").to_numpy()
    launch = work["launch"].to_numpy()
    rows = np.flatnonzero(np.isin(launch, calls["id"][is_copy]))
    last_rows = pd.Series(rows).groupby(launch[rows]).max()
    awaited[is_copy] = last_rows[calls["id"][is_copy]]
    return awaited


def _blocking_copies(analysis: Analysis, work: pd.DataFrame) -> np.ndarray:
    """An asynchronous copy blocks too if it goes to pageable memory, or comes from there and is large."""
    roles = analysis.tree.roles
    is_copy = (work["kind"] == Kind.MEMCPY) & (work["launch"] >= 0) & ~work["replayed"]
    copies = work[["name", "launch", "start_ns"]][is_copy]
    calls = analysis.tree.table(copies["launch"], "id", "name", "end_ns")
    outlasts_ns = calls["end_ns"].to_numpy() - copies["start_ns"].to_numpy()
    blocks = per_name(copies["name"], roles[Role.COPY_TO_PAGEABLE])
    blocks |= per_name(calls["name"], roles[Role.BLOCKING_COPY]) & (outlasts_ns > -_OUTLASTS_NS)
    blocks |= per_name(copies["name"], roles[Role.COPY_FROM_PAGEABLE]) & (outlasts_ns > _OUTLASTS_NS)
    return np.asarray(calls["id"].to_numpy()[blocks])


def _recorded_as_blocked(analysis: Analysis) -> np.ndarray:
    """The calls that spent most of their time on a full queue, by the driver's own record."""
    tree = analysis.tree
    full = [overhead for overhead in tree.recording.overheads if overhead.cause == "full_queue"]
    if not full:
        return np.zeros(0, np.intp)
    calls = tree.table(tree.recorded_ids(kind=Kind.RUNTIME), "id", "start_ns", "duration_ns", "end_ns")
    blocked_ns = overlap(calls["start_ns"], calls["end_ns"], [f.start_ns for f in full], [f.end_ns for f in full])
    return np.asarray(calls["id"][2 * blocked_ns > calls["duration_ns"]])


def _slow_at_a_full_queue(work: pd.DataFrame, launches: pd.DataFrame) -> np.ndarray:
    """Launches that are slow while the queue is deep, and during which a GPU event ended to make room."""
    ends = np.sort(work["end_ns"].to_numpy(), kind="stable")
    ended_before = np.searchsorted(ends, launches["start_ns"])
    pending = np.searchsorted(work["launch_ns"], launches["start_ns"]) - ended_before
    is_deep = pending >= np.clip(_NEARLY_FULL * pending.max(initial=0), _MIN_FULL_QUEUE, _DEEP_QUEUE)
    if not is_deep.any():
        return np.zeros(0, np.intp)
    made_room = np.append(ends, np.iinfo(np.int64).max)[ended_before] <= launches["end_ns"]
    duration = launches["duration_ns"].to_numpy()
    # Nearly all launches may be blocked, so those at a shallow queue show best what is quick.
    quick_ns = np.empty(len(launches))
    for rows in rows_by_group(launches["name"].cat.codes):
        shallow = rows[~is_deep[rows]]
        quick_ns[rows] = min(np.quantile(duration[own], 0.1) for own in (rows, shallow) if own.size)
    is_blocked = is_deep & made_room & (duration > _SLOW_LAUNCH_FACTOR * quick_ns)
    # A host that is merely far ahead has a slow launch now and then. One that is held there has hardly any other time.
    is_held = is_blocked.sum() >= _MIN_FULL_QUEUE and 2 * duration[is_blocked].sum() > duration[is_deep].sum()
    return np.asarray(launches["id"][is_blocked & (is_held | (pending >= _DEEP_QUEUE))])
