"""Waits between streams. Few traces say which stream waited for which, so most are inferred."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tracelens_core import Analysis, Kind, Role, Tree
from tracelens_core.toolkit.intervals import Times
from tracelens_core.toolkit.searching import Indices
from tracelens_core.toolkit.waits import LONGEST_LATENCY_NS, NONE, QUEUED_GAP_NS, StreamWaits, Tracks, launch_returns


def told_to_wait(analysis: Analysis, tracks: Tracks) -> Iterator[StreamWaits]:
    """A stream that is told to wait follows what the other had been given when the awaited event was recorded.

    Where the trace does not say which other stream, it follows all that had finished in time. Where it does not even
    say which stream waits, every one does; as after a graph, which ends by joining its branches.
    """
    tree = analysis.tree
    work = analysis.on_device.work
    records = _wait_records(tree)
    calls = tree.column(tree.recorded_ids(Role.STREAM_WAIT, Kind.RUNTIME), "start_ns")
    after_graphs = work["launch_ns"][work["replayed"]].unique() + 1
    of_any_stream = after_graphs if len(records) else np.concatenate([calls, after_graphs])

    lane_of_row = work["lane"].to_numpy()
    main_tracks = {lane_of_row[track[0]]: track for track in tracks.rows[::-1]}
    for (lane, other), own in records.groupby(["lane", "awaited_lane"]):
        if lane in main_tracks and other in main_tracks:
            waiting = main_tracks[lane]
            following = np.append(waiting, NONE)[np.searchsorted(tracks.launched_ns[waiting], own["asked_ns"])]
            earlier = tracks.last_launched(main_tracks[other], own["marked_ns"])
            yield StreamWaits(earlier, following)

    is_unclear = ~records["awaited_lane"].isin(main_tracks) | _is_relayed(records, tracks, main_tracks)
    for track in tracks.busiest:
        own = records[is_unclear & (records["lane"] == lane_of_row[track[0]])]
        yield from _after_all_others(tracks, track, np.sort(np.append(of_any_stream, own["asked_ns"])))


def _wait_records(tree: Tree) -> pd.DataFrame:
    """`lane asked_ns`; and the `awaited_lane` with when its event was `marked_ns`, or NONE for both."""
    ids = tree.recorded_ids(Role.STREAM_WAIT_RECORD, Kind.SYNC)
    calls = tree.recorded_ids(kind=Kind.RUNTIME) if ids.size else ids
    starts = tree.table(calls, "link", "start_ns").drop_duplicates("link").set_index("link")["start_ns"].astype("Int64")
    records = tree.table(ids, "lane", "link")
    details = [tree.details(record) for record in ids.tolist()]
    numbers = {lane: number for number, lane in enumerate(tree.lanes)}
    streams = (
        tree.lanes[lane]._replace(tid=own.get("awaited_stream", ""))
        for lane, own in zip(records["lane"], details, strict=True)
    )
    records = records.assign(
        awaited_lane=np.array([numbers.get(stream, NONE) for stream in streams], np.intp),
        asked_ns=records["link"].map(starts),
        marked_ns=pd.Series([own.get("awaited_correlation", NONE) for own in details], dtype=np.int64).map(starts),
    ).dropna(subset="asked_ns")
    records.loc[records["marked_ns"].isna(), ["awaited_lane", "marked_ns"]] = NONE
    return records.astype(np.int64)


def _is_relayed(records: pd.DataFrame, tracks: Tracks, main_tracks: dict[int, Indices]) -> pd.Series:
    """Whether the awaited stream had itself been told to wait since its last launch, and so passes that wait on."""
    is_relayed = pd.Series(False, records.index)
    for other, own in records[records["awaited_lane"].isin(main_tracks)].groupby("awaited_lane"):
        asked_ns = np.sort(records["asked_ns"][records["lane"] == other])
        last = tracks.last_launched(main_tracks[int(str(other))], own["marked_ns"])
        launched_ns = np.where(last == NONE, np.iinfo(np.int64).min, tracks.launched_ns[last])
        is_relayed[own.index] = np.searchsorted(asked_ns, own["marked_ns"]) > np.searchsorted(asked_ns, launched_ns)
    return is_relayed


def _after_all_others(tracks: Tracks, track: Indices, moments: Times) -> Iterator[StreamWaits]:
    """After each moment, the track's next event follows the last that every other track had been given."""
    if not moments.size:
        return
    moments_so_far = np.searchsorted(moments, tracks.launched_ns[track], side="right")
    is_next = np.diff(moments_so_far, prepend=0) > 0
    asked_ns = moments[moments_so_far[is_next] - 1]
    for other in tracks.busiest:
        if other is not track:
            yield StreamWaits(tracks.last_launched(other, asked_ns), track[is_next])


def late_starts(analysis: Analysis, tracks: Tracks) -> Iterator[StreamWaits]:
    """An event that is late, though launched and with its stream free, follows what ended just before on another.

    A trace of kernels alone shows no host, so there it follows what ended before it however long ago.
    """
    work = analysis.on_device.work
    starts = tracks.starts
    has_launch = work["launch"].to_numpy() >= 0
    was_launched_long_ago = starts - launch_returns(analysis) > LONGEST_LATENCY_NS
    is_late = starts - tracks.end_ns(tracks.previous) > QUEUED_GAP_NS
    is_late &= ~has_launch | was_launched_long_ago | work["replayed"].to_numpy()
    rows = np.flatnonzero(is_late)
    earlier = tracks.last_ended(starts[rows])
    is_cause = starts[rows] - tracks.ends[earlier] <= (LONGEST_LATENCY_NS if has_launch.any() else np.inf)
    yield StreamWaits(earlier[is_cause], rows[is_cause])
