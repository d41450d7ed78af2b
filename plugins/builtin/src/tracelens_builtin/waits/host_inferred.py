"""The host's waits that only their evidence shows.

A host that goes on just as GPU work ends, and was not seen doing anything else, was waiting for it. A **pause** is any
time in which it is not seen: between two edges of its calls, ops and ranges, or in a run of queries. Its **site** is
what came before and after it. One pause that ends with the GPU's work may be a coincidence, so sites are judged, and
by all their pauses: a site that waits never goes on before the work is done, nor long after.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tracelens_builtin.waits.host_stated import OWN_WORK_NS
from tracelens_core import Analysis, Kind, Role
from tracelens_core.toolkit.grouping import group_numbers
from tracelens_core.toolkit.intervals import Times
from tracelens_core.toolkit.searching import Indices
from tracelens_core.toolkit.waits import CLOCK_TOLERANCE_NS, NONE, WAITS_BETWEEN_CALLS, Threads, Tracks

_MIN_PAUSE_NS = 15_000
"""Only a site with longer pauses is looked at."""
_MAX_LAG_NS = 150_000
"""Between the work's end and the host going on. A kernel can signal before it ends, so that may be either way."""
_JITTER_NS = 5_000
"""A lag below this says no more than one of this length."""
_MIN_QUERIES = 3


class _Evidence(NamedTuple):
    """What a site must show."""

    min_on_time: int
    min_share_on_time: float
    """Of its pauses that begin with work pending."""
    max_share_of_lag: float
    """Of those pauses' time. It is the chance that a busy host would be as close."""


_NEEDED = {
    "spin": _Evidence(3, 0.8, 0.15),
    "thread": _Evidence(3, 0.8, 0.15),
    # A call is not the program's own work, so less will do.
    "call": _Evidence(1, 0.8, 0.1),
    "launch": _Evidence(3, 0.95, 0.6),
    "poll": _Evidence(1, 0.8, np.inf),
}
_MIN_SHARE_ON_TIME = min(needed.min_share_on_time for needed in _NEEDED.values())


def inferred_waits(analysis: Analysis, threads: Threads, tracks: Tracks, stated: pd.DataFrame) -> pd.DataFrame:
    """Of the leading threads, in the form of the `stated` waits. Those of other threads among them serve as signals."""
    if not tracks.rows or threads.launches.empty:
        return stated.iloc[:0]
    host = _Host(analysis, threads, stated)
    long_pauses = host.long_pauses()
    signals = stated[~stated["lane"].isin(threads.leading)]
    found = []
    if len(host.queries) >= _MIN_QUERIES:
        polls = _after_any_work(_polls(analysis, host), tracks)
        is_leading = polls["lane"].isin(threads.leading)
        found.append(_where_site_waits(polls[is_leading]))
        signals = pd.concat([signals, polls[~is_leading & polls["is_on_time"]]])
    if len(suspects := _where_site_waits(_after_own_work(long_pauses, tracks))):
        found.append(_where_site_waits(_after_own_work(host.pauses_at_sites_of(suspects), tracks)))
    if len(signals):
        found.append(_where_site_waits(_after_signal(long_pauses, signals, tracks)))
    if not found:
        return stated.iloc[:0]
    waits = pd.concat(found, ignore_index=True)
    # A poll lies in a silent pause, and says more than that does.
    is_silent = waits["reason"].isin(WAITS_BETWEEN_CALLS)
    waits = waits[~(is_silent & _holds_another(waits, waits[waits["reason"] == "poll"]))]
    return waits.assign(resumed_ns=tracks.end_ns(waits["awaited"].to_numpy()).clip(waits["start_ns"], waits["end_ns"]))


def _holds_another(waits: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    starts = np.sort(others["start_ns"])
    return np.searchsorted(starts, waits["end_ns"]) > np.searchsorted(starts, waits["start_ns"])


class _Host:
    """The moments at which the leading threads are seen. Python's frames do not count: a loop that waits has them."""

    def __init__(self, analysis: Analysis, threads: Threads, stated: pd.DataFrame) -> None:
        tree = analysis.tree
        ids = tree.recorded_ids(kind=(Kind.RUNTIME, Kind.OP, Kind.ANNOTATION))
        self.queries = np.sort(tree.recorded_ids(Role.QUERY, Kind.RUNTIME))
        ids = ids[np.isin(tree.column(ids, "lane"), threads.leading) & ~np.isin(ids, self.queries, kind="table")]
        moments = np.concatenate([tree.column(ids, "start_ns"), tree.column(ids, "end_ns")])
        self._edges = np.argsort(moments, kind="stable").astype(np.int32)
        """An index into `_ids` for a start, and from their count on for an end."""
        self.moments: Times = moments[self._edges]
        self._ids = ids
        names = tree.column(ids, "name")
        # A range's name may count the steps, or hold their sizes.
        self._names = pd.factorize(names.categories.str.replace(r"\d+", "", regex=True))[0].astype(np.int32)[
            names.codes
        ]
        self._tree = tree
        self._work = analysis.work
        self._launches = threads.launches
        self._stated_ids = stated["id"].to_numpy()

    def long_pauses(self) -> pd.DataFrame:
        return self._pauses(np.flatnonzero(np.diff(self.moments) >= _MIN_PAUSE_NS))

    def pauses_at_sites_of(self, some: pd.DataFrame) -> pd.DataFrame:
        """The short ones too. They show whether a site goes on while the work is still running."""
        codes = self._codes(self._edges)
        index = some["index"].to_numpy()
        pauses = self._pauses(np.flatnonzero(np.isin(codes[1:], codes[index + 1])))
        return pauses[pauses["site"].isin(pauses["site"][pauses["index"].isin(index)])]

    def _codes(self, edges: np.ndarray) -> np.ndarray:
        return np.asarray(2 * self._names[edges % len(self._ids)] + (edges >= len(self._ids)))

    def _pauses(self, index: Indices) -> pd.DataFrame:
        """Those that begin at some of the moments. One that is in no call has the id of the launch that follows it."""
        event = self._ids[self._edges[index + 1] % len(self._ids)]
        is_call = self._is_whole_call(index, event)
        is_kept = ~(is_call & np.isin(event, self._stated_ids, kind="table"))
        index, event, is_call = index[is_kept], event[is_kept], is_call[is_kept]
        site = self._sites(index, is_call)
        ends = self.moments[index + 1]
        launches = self._launches["id"].to_numpy()
        following = launches[np.searchsorted(self._launches["start_ns"], ends).clip(max=len(launches) - 1)]
        is_launch = np.isin(event, launches, kind="table")
        pauses = {
            "index": index,
            "id": np.where(is_call, event, following),
            "lane": self._tree.column(event, "lane"),
            "start_ns": self.moments[index],
            "end_ns": ends,
            "reason": pd.Categorical(["spin", "call", "launch"])[is_call * (1 + is_launch)],
            "site": site,
        }
        return pd.DataFrame(pauses, copy=False)

    def _is_whole_call(self, index: Indices, event: Indices) -> np.ndarray:
        """Whether the event that closes each pause is a runtime call, and the pause is all of it."""
        is_end = self._edges[index + 1] >= len(self._ids)
        is_whole = self._tree.column(event, "start_ns") == self.moments[index]
        return np.asarray(is_end & is_whole & (self._tree.column(event, "kind") == Kind.RUNTIME))

    def _sites(self, index: Indices, is_call: np.ndarray) -> Indices:
        """A call's site is its name. A silent pause's is the names around it, and the kernel that was launched last."""
        last_launched = np.searchsorted(self._work["launch_ns"], self.moments[index]) - 1
        last_kernel = self._work["name"].cat.codes.to_numpy()[last_launched]
        before, after = self._codes(self._edges[index]), self._codes(self._edges[index + 1])
        return group_numbers(after, np.where(is_call, NONE, before), np.where(is_call, NONE, last_kernel))


def _polls(analysis: Analysis, host: _Host) -> pd.DataFrame:
    """A pause for each run of queries on any thread, with the `period_ns` of the queries and its `latest_end_ns`."""
    queries = analysis.tree.table(host.queries, "id", "name", "lane", "start_ns", "end_ns")
    queries["next_moment"] = np.searchsorted(host.moments, queries["start_ns"], side="right")
    runs = queries.groupby(["lane", "next_moment"], as_index=False)
    polls = runs.agg(
        id=("id", "last"), start_ns=("start_ns", "first"), end_ns=("end_ns", "last"), queries=("id", "size")
    )
    polls = polls[(polls["queries"] >= _MIN_QUERIES) & (polls["end_ns"] - polls["start_ns"] >= OWN_WORK_NS)]
    period_ns = (polls["end_ns"] - polls["start_ns"]) // (polls["queries"] - 1)
    seen_again_ns = np.append(host.moments, np.iinfo(np.int64).max)[polls["next_moment"]]
    latest_end_ns = np.minimum(polls["end_ns"] + period_ns, np.maximum(seen_again_ns, polls["end_ns"]))
    site = group_numbers(polls["lane"], analysis.tree.column(polls["id"], "name").codes)
    return polls.assign(reason="poll", site=site, period_ns=period_ns, latest_end_ns=latest_end_ns)


def _after_own_work(pauses: pd.DataFrame, tracks: Tracks) -> pd.DataFrame:
    """Each pause against the last work that a track had been given: of all tracks, that which ends nearest to it."""
    starts, ends = pauses["start_ns"].to_numpy(), pauses["end_ns"].to_numpy()
    awaited = np.full(len(pauses), NONE)
    for track in tracks.busiest:
        last = tracks.last_launched(track, starts + 1)
        is_nearer = np.abs(ends - tracks.end_ns(last)) < np.abs(ends - tracks.end_ns(awaited))
        awaited = np.where(is_nearer & (tracks.end_ns(last) > starts), last, awaited)
    lag = ends - tracks.end_ns(awaited)
    # A call cannot return before its work ends, and one that is not slow has not waited.
    most_early = np.minimum(np.where(pauses["reason"] == "spin", _MAX_LAG_NS, CLOCK_TOLERANCE_NS), (ends - starts) // 4)
    pauses = pauses.assign(awaited=awaited, lag_ns=lag, is_on_time=(-most_early <= lag) & (lag <= _MAX_LAG_NS))
    return pauses[pauses["awaited"] != NONE]


def _after_any_work(polls: pd.DataFrame, tracks: Tracks) -> pd.DataFrame:
    """A query can be for any event. It ended within a period of the last query, and is the last launched if one is."""
    earliest_ns = polls["end_ns"] - polls["period_ns"] - CLOCK_TOLERANCE_NS
    awaited = tracks.last_ended(polls["end_ns"])
    for track in tracks.busiest:
        last = tracks.last_launched(track, polls["start_ns"])
        is_near = (earliest_ns <= tracks.end_ns(last)) & (tracks.end_ns(last) <= polls["latest_end_ns"])
        awaited = np.where(is_near, last, awaited)
    released_ns = tracks.end_ns(awaited)
    polls = polls.assign(awaited=awaited, end_ns=polls["end_ns"].clip(lower=released_ns))
    return polls.assign(lag_ns=polls["end_ns"] - released_ns, is_on_time=released_ns >= earliest_ns)


def _after_signal(pauses: pd.DataFrame, signals: pd.DataFrame, tracks: Tracks) -> pd.DataFrame:
    """Each silent pause against the last of other threads' waits for the GPU that ended in it."""
    released_ns = tracks.end_ns(signals["awaited"].to_numpy())
    signals = signals[(released_ns > signals["start_ns"]) & (signals["end_ns"] - released_ns <= OWN_WORK_NS)]
    signals = signals.sort_values("end_ns")
    pauses = pauses[pauses["reason"] == "spin"]
    awaited = np.append(signals["awaited"], NONE)[np.searchsorted(signals["end_ns"], pauses["end_ns"], "right") - 1]
    lag = pauses["end_ns"] - tracks.end_ns(awaited)
    # The host may do any amount of work once it is woken. But only a host that waits stays the same way ahead of the
    # GPU time after time, so while it is ahead, what counts is how steady its lag is.
    is_ahead = _is_busy(tracks, pauses["end_ns"].to_numpy())
    unsteadiness = lag - lag.groupby(pauses["site"]).transform("median")
    is_on_time = tracks.end_ns(awaited) > pauses["start_ns"]
    pauses = pauses.assign(awaited=awaited, lag_ns=unsteadiness.where(is_ahead, lag), is_on_time=is_on_time)
    return pauses.assign(reason="thread")[_is_busy(tracks, pauses["start_ns"].to_numpy())]


def _is_busy(tracks: Tracks, moments: Times) -> np.ndarray:
    """Whether work that had been launched by each moment had yet to end."""
    pending = [tracks.end_ns(tracks.last_launched(track, moments)) > moments for track in tracks.busiest]
    return np.asarray(np.any(pending, axis=0))


def _where_site_waits(pauses: pd.DataFrame) -> pd.DataFrame:
    """Of the sites that have the evidence, the pauses that end on time."""
    # Nearly all sites fail this first test, which spares them the others.
    site = pauses["site"].to_numpy(np.intp)
    pauses = pauses[(np.bincount(site, pauses["is_on_time"]) >= _MIN_SHARE_ON_TIME * np.bincount(site))[site]]
    if pauses.empty:
        return pauses
    sites = pauses["site"]
    is_on_time = pauses["is_on_time"]
    length = (pauses["end_ns"] - pauses["start_ns"]).where(is_on_time).groupby(sites)
    lag = pauses["lag_ns"].where(is_on_time)
    # Few kernels signal before they end, so going on early is the weaker sign.
    distance = (lag.where(lag > 0, -2 * lag) + _JITTER_NS).groupby(sites)
    needed = pd.DataFrame(_NEEDED.values(), list(_NEEDED)).loc[pauses["reason"]].set_axis(pauses.index)

    on_time = length.transform("count")
    is_often = on_time >= np.maximum(needed["min_on_time"], needed["min_share_on_time"] * length.transform("size"))
    is_close = distance.transform("sum") <= needed["max_share_of_lag"] * length.transform("sum")
    # Work takes the same time whatever the GPU does, and a wait does not.
    is_like_work = lag.groupby(sites).transform("std") > 2 * length.transform("std") + _JITTER_NS
    waits: pd.Series = is_on_time & is_often & is_close & ~(is_like_work & (pauses["reason"] == "spin"))
    return pauses[waits]
