"""The edges into a GPU event: from its launch, from the event before it, and for the waits that plugins found."""

import numpy as np

from tracelens_core.simulation.edges import Edges
from tracelens_core.simulation.nodes import Nodes
from tracelens_core.simulation.tracks import NONE
from tracelens_core.simulation.waits import LONGEST_LATENCY_NS, QUEUED_GAP_NS
from tracelens_core.util.intervals import Times

_LONGEST_STAGING_NS = 1_000_000
"""The most host work that a blocking copy does before its transfer begins."""


def own_work(nodes: Nodes) -> Edges:
    rows = np.arange(len(nodes.work))
    tracks = nodes.tracks
    return Edges.of(nodes.start_of(rows), nodes.end_of(rows), work=(tracks.starts, tracks.ends), row=rows)


def stream_order(nodes: Nodes) -> Edges:
    tracks = nodes.tracks
    rows = np.flatnonzero(tracks.previous != NONE)
    gaps = tracks.starts[rows] - tracks.ends[tracks.previous[rows]]
    usual_gap = _median(gaps[gaps < QUEUED_GAP_NS])
    return Edges.of(nodes.end_of(tracks.previous[rows]), nodes.start_of(rows), latency=usual_gap)


def stream_waits(nodes: Nodes) -> Edges:
    """Those that the plugins found, wherever the recording agrees with them."""
    parts = [Edges.of([], [])]
    for waits in nodes.stream_waits:
        earlier, later = map(np.asarray, waits)
        agrees = (earlier != NONE) & (later != NONE) & (earlier != later)
        agrees &= nodes.tracks.ends[earlier] <= nodes.tracks.starts[later]
        parts.append(Edges.of(nodes.end_of(earlier[agrees]), nodes.start_of(later[agrees])))
    return Edges.joined(parts)


def launches(nodes: Nodes) -> Edges:
    """The call is host work. A kernel can start before it returns, as those of a graph do."""
    work = nodes.work
    host = nodes.host
    starts = nodes.tracks.starts
    rows = np.flatnonzero(work["launch"] >= 0)
    source = host.launch_nodes[rows]
    returned = host.launch_returns[rows]
    start = starts[rows]
    free = nodes.tracks.end_ns(nodes.tracks.previous[rows])
    found_stream_idle = start - free > QUEUED_GAP_NS

    work_from = np.maximum(work["launch_ns"].to_numpy()[rows], host.times[source - 1])
    work_to = np.minimum(returned, start)
    # A kernel that followed another at once shows nothing of how far a graph's launch had got.
    is_queued_replay = work["replayed"].to_numpy()[rows] & ~found_stream_idle
    work_to[is_queued_replay] = work_from[is_queued_replay]
    # A blocking copy's call spends most of its time waiting for the stream.
    is_blocking = np.isin(work["launch"].to_numpy()[rows], host.blocking["id"][host.blocking["reason"] == "copy"])
    staging_from = np.maximum(free, work_to - _LONGEST_STAGING_NS)
    work_from[is_blocking] = np.maximum(work_from, staging_from)[is_blocking]

    latencies = (start - work_to)[found_stream_idle & (returned > free)]
    usual_latency = min(_median(latencies), LONGEST_LATENCY_NS)
    work_to = np.maximum(work_to, work_from)
    return Edges.of(source, nodes.start_of(rows), work=(work_from, work_to), latency=usual_latency)


def branches(nodes: Nodes) -> Edges:
    """An event beside another on its stream starts so far into that one, and is done before the next one starts."""
    tracks = nodes.tracks
    parts = []
    rows = np.flatnonzero(tracks.beside != NONE)
    cover = tracks.beside[rows]
    is_queued = tracks.starts[rows] - nodes.host.launch_returns[rows] > LONGEST_LATENCY_NS
    is_queued |= nodes.work["launch"].to_numpy()[rows] < 0
    forks = is_queued & (tracks.starts[cover] <= tracks.starts[rows])
    into_cover = (tracks.starts[cover[forks]], tracks.starts[rows[forks]])
    parts.append(Edges.of(nodes.start_of(cover[forks]), nodes.start_of(rows[forks]), work=into_cover, row=cover[forks]))

    following = np.full(len(tracks.previous), NONE)
    following[tracks.previous[tracks.previous != NONE]] = np.flatnonzero(tracks.previous != NONE)
    joins = following[cover] != NONE
    parts.append(Edges.of(nodes.end_of(rows[joins]), nodes.start_of(following[cover[joins]])))
    return Edges.joined(parts)


def _median(times: Times) -> int:
    return int(np.median(times)) if times.size else 0
