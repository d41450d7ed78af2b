"""From an `Analysis` to its dependencies. With nothing changed they give back the recorded times exactly."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.analysis.run import Run, on_longest_device, span_of
from tracelens_core.simulation import gpu_edges, host_edges
from tracelens_core.simulation.edges import ORIGIN, AllEdges, Dependencies, Edges
from tracelens_core.simulation.host import find_chain
from tracelens_core.simulation.nodes import Nodes
from tracelens_core.simulation.threads import find_threads
from tracelens_core.simulation.tracks import lay_out
from tracelens_core.simulation.waits import HostWaits, StreamWaits
from tracelens_core.util.intervals import Times, union
from tracelens_core.util.searching import batches

RULES: list[Callable[[Nodes], Edges]] = [
    gpu_edges.stream_order,
    gpu_edges.stream_waits,
    gpu_edges.launches,
    gpu_edges.branches,
    host_edges.blocking_calls,
    host_edges.pauses,
]
"""Of two edges that explain a node equally well, the one of the earlier rule is on the critical path."""


class Built(NamedTuple):
    dependencies: Dependencies
    times: Times
    """When each node was recorded."""
    binding: NDArray[np.int32]
    """The edge that binds each node."""
    host_lanes: NDArray[np.int32]
    """The thread that works its way to each node of the host's chain."""
    blocking_calls: pd.DataFrame


def build(analysis: Analysis) -> Built:
    work = analysis.on_device.work
    run = analysis.run
    steps = analysis.steps
    threads = find_threads(analysis)
    tracks = lay_out(work)
    answers = analysis.tree.call_hook("find_waits", analysis=analysis, threads=threads, tracks=tracks)
    waits = [each for answer in answers for each in answer]
    host = find_chain(analysis, threads, [each for each in waits if isinstance(each, HostWaits)])
    nodes = Nodes(analysis.tree, work, host, tracks, run, [each for each in waits if isinstance(each, StreamWaits)])
    span, is_in_span = _longest_device(nodes, run)
    span_ends = nodes.end_of(_last_on_tracks(nodes, is_in_span))
    parts = [gpu_edges.own_work(nodes), host_edges.host_work(nodes), *(rule(nodes) for rule in RULES)]
    parts.append(_ending(analysis, nodes, is_in_span, threads.marks))
    times = nodes.times
    host_lanes = nodes.host.lanes
    blocking_calls = nodes.host.blocking.drop(columns=["awaited", "resumed_ns", "node"])
    del nodes, host, tracks, threads, waits, answers  # they take as much memory as the edges

    parts.append(_from_the_origin(parts, len(times)))
    slack, binding = _slack(times, parts)
    chain = slice(len(work), len(work) + len(parts[1]))
    stalls = [overhead for overhead in analysis.tree.recording.overheads if overhead.cause == "profiler"]
    dependencies = Dependencies(
        nodes=len(times),
        edges=AllEdges.taken_from(parts),
        slack=slack,
        chain=chain,
        event_ids=work["id"].to_numpy(),
        durations=work["duration_ns"].to_numpy(),
        activities=np.asarray(work["activity"].cat.codes, np.int8),
        run=run,
        steps_span=(steps[0].start_ns, steps[-1].end_ns) if steps else (run.begin_ns, run.begin_ns),
        span=span,
        span_ends=span_ends,
        span_ends_ns=times[span_ends],
        stalls=union([stall.start_ns for stall in stalls], [stall.end_ns for stall in stalls]),
    )
    return Built(dependencies, times, binding, host_lanes, blocking_calls)


def _from_the_origin(parts: list[Edges], nodes: int) -> Edges:
    """To each node that has no other cause."""
    has_cause = np.zeros(nodes, bool)
    for part in parts:
        has_cause[part.target] = True
    return Edges.of(ORIGIN, np.flatnonzero(~has_cause)[1:])


def _longest_device(nodes: Nodes, run: Run) -> tuple[Run, NDArray[np.bool_]]:
    work = nodes.work
    if work.empty:
        return run, np.zeros(0, bool)
    is_on_it = on_longest_device(work)
    return span_of(work, is_on_it, run.pauses), is_on_it


def _last_on_tracks(nodes: Nodes, counts: NDArray[np.bool_]) -> list[int]:
    return [own[-1] for track in nodes.tracks.rows if (own := track[counts[track]]).size]


def _ending(analysis: Analysis, nodes: Nodes, is_in_span: NDArray[np.bool_], marks: Times) -> Edges:
    """The run is over when the last of its events on each track has ended, and the host has ended the last step."""
    counts = nodes.work["step"].to_numpy() >= 0 if analysis.steps else is_in_span
    sources = nodes.end_of(_last_on_tracks(nodes, counts)).tolist()
    if marks.size:
        sources.append(int(np.searchsorted(nodes.host.times, marks[-1], side="right")))
    return Edges.of(sources, np.full(len(sources), len(nodes.times) - 1))


def _slack(times: Times, parts: list[Edges]) -> tuple[Times, NDArray[np.int32]]:
    """Each node is bound by its edge with the least slack. That edge takes whatever delay no rule accounts for."""
    firsts = [0, *accumulate(map(len, parts))]
    slack = np.empty(firsts[-1], np.int64)
    least = np.full(len(times), np.iinfo(np.int64).max)
    by_part = np.split(slack, firsts[1:-1])
    for edges, own in zip(parts, by_part, strict=True):
        for batch in batches(len(edges)):
            expected = edges.work_to[batch] - edges.work_from[batch] + edges.latency[batch]
            np.maximum(times.take(edges.target[batch]) - times.take(edges.source[batch]) - expected, 0, out=own[batch])
        np.minimum.at(least, edges.target, own)

    binding = np.full(len(times), len(slack), np.int32)
    for edges, own, first in zip(parts, by_part, firsts, strict=False):
        tightest = np.flatnonzero(own == least.take(edges.target))
        np.minimum.at(binding, edges.target[tightest], (first + tightest).astype(np.int32))
    binding[ORIGIN] = -1
    slack[binding[1:]] = 0
    return slack, binding
