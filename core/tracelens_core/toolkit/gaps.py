"""Why the device was idle during the run, gap by gap, and where the host was then."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.analysis.run import Run
from tracelens_core.schema.kinds import Kind
from tracelens_core.schema.roles import Role
from tracelens_core.simulation.simulation import Simulation
from tracelens_core.toolkit import causes
from tracelens_core.toolkit.places import names_of, places_at, step_ranges, users_frames
from tracelens_core.util.grouping import group_numbers, per_name, rows_by_group
from tracelens_core.util.intervals import Times, overlap

_SHORT_GAP_NS = 10_000
"""A device takes a few microseconds to go from one queued kernel to the next."""
_WAKE_UP_NS = 20_000
"""From the end of the awaited work until the host goes on."""
_LONGEST_IDLE_WAIT_NS = 100_000_000
"""No call waits this long for an idle device: it was busy with work that the trace lacks."""
_LONG_GAP_NS = 200_000
_SAMPLES_OF_A_LONG_GAP = 15
_MAX_GAPS_SAMPLED = 5000
"""The longest. With more, so many gaps are alike that their middles are a fair sample."""


class _Syncs(NamedTuple):
    """For each gap, the blocking call that was waiting as it began."""

    call: np.ndarray
    cost_ns: Times
    """Without the call the host would have been ahead by as long as it waited, and no more."""
    blocked_ns: Times
    """How much of the gap the host spent in such calls."""


class _Shares(NamedTuple):
    """The gaps of which one cause has a part."""

    rows: np.ndarray
    ns: Times
    call: np.ndarray


class _Division:
    """Hands each gap's time out to causes, in the order that they ask, and never more than is left."""

    def __init__(self, gaps: pd.DataFrame, run: Run) -> None:
        self._gaps = gaps
        self._left = run.within(gaps["begin"], gaps["end"])
        self._causes: list[str] = []
        self._shares: list[_Shares] = []

    def give(self, cause: str, applies: np.ndarray, most_ns: Times | None = None, call: np.ndarray | int = -1) -> None:
        rows = np.flatnonzero(applies & (self._left > 0) & (True if most_ns is None else most_ns > 0))
        ns = self._left[rows] if most_ns is None else np.minimum(self._left[rows], most_ns[rows])
        self._left[rows] -= ns
        self._causes.append(cause)
        self._shares.append(_Shares(rows, ns, np.broadcast_to(call, len(self._left))[rows]))

    def during(self, spans: pd.DataFrame) -> Times:
        return overlap(self._gaps["begin"], self._gaps["end"], spans["start_ns"], spans["end_ns"])

    def parts(self) -> pd.DataFrame:
        rows, ns, call = map(np.concatenate, zip(*self._shares, strict=True))
        cause = pd.Categorical(self._causes).repeat([len(shares.rows) for shares in self._shares])
        of_gaps = {
            column: self._gaps[column].array[rows] for column in ("device", "begin", "end", "previous", "following")
        }
        return pd.DataFrame({**of_gaps, "cause": cause, "ns": ns, "call": call}, copy=False)


def find_gaps(analysis: Analysis) -> pd.DataFrame:
    """A row per part of a gap: `cause`, `ns`, and the `call` at fault or -1. `ns` sums to the run's idle time.

    The parts of a gap share its `device begin end`, and `previous following`: the rows of `Analysis.work` around it,
    or -1 before the first and after the last.
    """
    gaps = _gaps(analysis.on_device.work, analysis.run)
    launch = gaps["launch"].to_numpy()
    path = analysis.once(Simulation).path
    is_late = _is_launched_late(analysis, gaps)
    is_long = (gaps["end"] - gaps["begin"] > _SHORT_GAP_NS).to_numpy()
    sync = _syncs(analysis, gaps)
    always = np.ones(len(gaps), bool)

    division = _Division(gaps, analysis.run)
    division.give("profiler", always, division.during(analysis.once(causes.profiler_stalls)))
    division.give("missing_events", _has_lost_launches(analysis, gaps))
    division.give("data_loading", is_late, division.during(analysis.once(causes.data_loading)), launch)
    division.give("unknown", is_late & (sync.blocked_ns > _LONGEST_IDLE_WAIT_NS), sync.blocked_ns, sync.call)
    division.give("unknown", always, division.during(path.loc[path["part"] == "unexplained", ["start_ns", "end_ns"]]))
    division.give("host_sync", is_late, sync.cost_ns, sync.call)
    division.give("host_late", is_late, call=launch)
    division.give("unknown", (launch < 0) & is_long)
    division.give("stream_wait", gaps["changes_stream"].to_numpy())
    division.give("queued", always)
    return division.parts()


def _gaps(work: pd.DataFrame, run: Run) -> pd.DataFrame:
    """A row per gap in the run, with the launches of the events around it."""
    starts, ends, lanes = (work[column].to_numpy() for column in ("start_ns", "end_ns", "lane"))
    on_devices = [_around_gaps(rows, starts, ends) for rows in rows_by_group(work["device"].cat.codes)]
    previous, following = np.concatenate([np.zeros((2, 0), np.intp), *on_devices], axis=1)
    begin = np.where(previous < 0, run.begin_ns, ends[previous]).clip(run.begin_ns)
    end = np.where(following < 0, run.end_ns, starts[following]).clip(max=run.end_ns)
    launch_ns = work["launch_ns"].to_numpy()
    gaps = {
        "device": work["device"].array[np.maximum(previous, following)],
        "begin": begin,
        "end": end,
        "previous": previous,
        "following": following,
        "launch": np.where(following < 0, -1, work["launch"].to_numpy()[following]),
        "launch_ns": np.where(following < 0, run.end_ns, launch_ns[following]),
        "previous_launch_ns": np.where(previous < 0, run.begin_ns, launch_ns[previous]),
        "changes_stream": (previous >= 0) & (lanes[previous] != lanes[following]),
    }
    return pd.DataFrame(gaps, copy=False)[end > begin]


def _around_gaps(rows: np.ndarray, starts: Times, ends: Times) -> list[np.ndarray]:
    """Of one device's rows, those before each gap and those after; -1 at either end."""
    rows = rows[np.argsort(starts[rows], kind="stable")]
    reach = np.maximum.accumulate(ends[rows])
    last_to_end = rows[np.maximum.accumulate(np.arange(len(rows)) * (ends[rows] == reach))]
    before_gap = np.flatnonzero(starts[rows[1:]] > reach[:-1])
    return [np.r_[-1, last_to_end[before_gap], last_to_end[-1]], np.r_[rows[0], rows[before_gap + 1], -1]]


def _is_launched_late(analysis: Analysis, gaps: pd.DataFrame) -> np.ndarray:
    """A graph's launch can still be under way while its first kernels run, which explains only a longer gap."""
    launch, begin, end = (gaps[column].to_numpy() for column in ("launch", "begin", "end"))
    was_under_way = (analysis.tree.column(launch.clip(0), "end_ns") > begin) & (end - begin > _SHORT_GAP_NS)
    has_nothing_more = (gaps["following"].to_numpy() < 0) & (analysis.work["launch"] >= 0).any()
    return np.asarray((launch >= 0) & ((gaps["launch_ns"].to_numpy() > begin) | was_under_way) | has_nothing_more)


def _has_lost_launches(analysis: Analysis, gaps: pd.DataFrame) -> np.ndarray:
    lost = analysis.tree.column(analysis.tree.lost_launches(), "start_ns")
    return np.searchsorted(lost, gaps["launch_ns"]) > np.searchsorted(lost, gaps["previous_launch_ns"])


def _syncs(analysis: Analysis, gaps: pd.DataFrame) -> _Syncs:
    calls = analysis.once(Simulation).blocking_calls
    calls = calls[calls["reason"] != "queue"]
    begin = gaps["begin"].to_numpy()
    end = gaps["end"].to_numpy()
    nothing = np.zeros(len(gaps), np.int64)
    if calls.empty:
        return _Syncs(np.full(len(gaps), -1), nothing, nothing)
    starts, ends = calls["start_ns"].to_numpy(), calls["end_ns"].to_numpy()
    # `.item()` is a copy and then a synchronisation; the wait is in the first, and the gap follows the second.
    burst = np.append(True, starts[1:] - ends[:-1] > _WAKE_UP_NS).cumsum()
    waited = pd.Series(ends - starts).groupby(burst).cumsum().to_numpy()
    waits = calls[calls["reason"] != "free"]  # a free can take long by itself
    latest = np.searchsorted(starts, np.minimum(end, begin + _WAKE_UP_NS), side="right") - 1
    applies = (latest >= 0) & (ends[latest] + _WAKE_UP_NS > begin)
    cost_ns = np.where(applies, waited[latest] + _WAKE_UP_NS, 0)
    return _Syncs(calls["id"].to_numpy()[latest], cost_ns, overlap(begin, end, waits["start_ns"], waits["end_ns"]))


def place_gaps(analysis: Analysis, parts: pd.DataFrame) -> pd.DataFrame:
    """The parts from `find_gaps`, with the `op` and the place, `where`, that the host was in; or empty."""
    tree = analysis.tree
    call = parts["call"].to_numpy()
    begin = parts["begin"].to_numpy()
    length = parts["end"].to_numpy() - begin
    lane = _threads_at_fault(analysis, parts)
    ops = _ops_and_ranges(analysis)

    moment = begin + length // 2
    is_wait = per_name(parts["cause"], lambda cause: cause in ("host_sync", "unknown")) & (call >= 0)
    # A wait without a call of its own has the call that follows it, which begins only within the gap.
    moment[is_wait] = np.minimum(tree.column(call[is_wait], "start_ns"), begin[is_wait])
    long = np.flatnonzero((length > _LONG_GAP_NS) & (lane >= 0) & ~is_wait)
    long = long[np.argsort(-length[long], kind="stable")[:_MAX_GAPS_SAMPLED]]
    moment[long] = _typical_moments(analysis, lane[long], begin[long], length[long], ops)

    op = tree.running_on(lane, moment, ops)
    op[is_wait & (op < 0)] = call[is_wait & (op < 0)]
    # Between two ops, the one that the host was getting to says more than nothing does.
    is_between_ops = (op < 0) & (length <= causes.LONG_INTERVAL_NS)
    op[is_between_ops] = tree.nearest(call[is_between_ops], ops)
    names = names_of(analysis, op)
    return parts.assign(
        op=pd.Categorical([*names.categories, ""])[names.codes], where=places_at(analysis, lane, moment)
    )


def _threads_at_fault(analysis: Analysis, parts: pd.DataFrame) -> np.ndarray:
    """That of each part's call; after the last launch, the one that ends the run; or else -1."""
    call = parts["call"].to_numpy()
    lane = np.where(call >= 0, analysis.tree.column(call.clip(0), "lane"), -1)
    host_work = analysis.once(Simulation).host_work
    if len(host_work):
        last = np.searchsorted(host_work["end_ns"], analysis.run.end_ns).clip(max=len(host_work) - 1)
        lane[(call < 0) & (parts["following"] < 0)] = host_work["lane"].to_numpy()[last]
    return lane


def _ops_and_ranges(analysis: Analysis) -> np.ndarray:
    """The sorted ids of those whose names say where the host is."""
    tree = analysis.tree
    counts = np.zeros(tree.recorded_events, bool)
    counts[tree.recorded_ids(kind=(Kind.OP, Kind.ANNOTATION))] = True
    counts[tree.recorded_ids(Role.COLLECTIVE_WRAPPER)] = False
    counts[analysis.once(step_ranges)] = False
    return np.flatnonzero(counts)


def _typical_moments(analysis: Analysis, lane: np.ndarray, begin: Times, length: Times, ops: np.ndarray) -> Times:
    """For each gap, the first of its samples at which the host was where it was for most of them."""
    shares = (np.arange(_SAMPLES_OF_A_LONG_GAP) + 0.5) / _SAMPLES_OF_A_LONG_GAP
    samples = begin[:, None] + (length[:, None] * shares).astype(np.int64)
    gap = np.arange(len(lane)).repeat(_SAMPLES_OF_A_LONG_GAP)
    op, frame = (
        names_of(analysis, analysis.tree.running_on(lane[gap], samples.ravel(), among)).codes
        for among in (ops, analysis.once(users_frames))
    )
    place = group_numbers(gap, op, frame)
    commonest = np.bincount(place)[place].reshape(samples.shape).argmax(axis=1)
    return np.asarray(samples[np.arange(len(lane)), commonest])


def placed_gaps(analysis: Analysis) -> pd.DataFrame:
    """All of `find_gaps`, placed. Ask through `analysis.once`."""
    return place_gaps(analysis, analysis.once(find_gaps))
