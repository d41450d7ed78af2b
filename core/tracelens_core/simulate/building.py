"""From an `Analysis` to its dependencies. With nothing changed they give back the recorded times exactly."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tracelens_core.attribute.analysis import Analysis
from tracelens_core.attribute.run import Run, on_longest_device, span_of
from tracelens_core.simulate import host_rules, stream_rules, wait_rules
from tracelens_core.simulate.edges import ORIGIN, AllEdges, Dependencies, Edges
from tracelens_core.simulate.host import find_chain
from tracelens_core.simulate.points import Points
from tracelens_core.simulate.tracks import lay_out
from tracelens_core.toolkit.intervals import Times, union
from tracelens_core.toolkit.searching import batches

RULES: list[Callable[[Points], Edges]] = [
    stream_rules.stream_order,
    wait_rules.recorded_waits,
    wait_rules.waits_after_calls,
    wait_rules.late_starts,
    stream_rules.launches,
    stream_rules.branches,
    host_rules.blocking_calls,
    host_rules.pauses,
]
"""Of two edges that explain a point equally well, the one of the earlier rule is on the critical path."""


class Built(NamedTuple):
    dependencies: Dependencies
    times: Times
    """When each point was recorded."""
    binding: NDArray[np.int32]
    """The edge that binds each point."""
    host_lanes: NDArray[np.int32]
    """The thread that works its way to each point of the host's chain."""
    blocking_calls: pd.DataFrame


def build(analysis: Analysis) -> Built:
    work, run, steps = analysis.on_device.work, analysis.run, analysis.steps
    points = Points(analysis.tree, work, find_chain(analysis, work), lay_out(work), run)
    span, is_in_span = _longest_device(points, run)
    span_ends = points.end_of(_last_on_tracks(points, is_in_span))
    parts = [stream_rules.own_work(points), host_rules.host_work(points), *(rule(points) for rule in RULES)]
    parts.append(_ending(analysis, points, is_in_span))
    times, host_lanes, blocking_calls = points.times, points.host.lanes, points.host.blocking
    del points  # it takes as much memory as the edges

    parts.append(_from_the_origin(parts, len(times)))
    slack, binding = _slack(times, parts)
    chain = slice(len(work), len(work) + len(parts[1]))
    stalls = [overhead for overhead in analysis.tree.recording.overheads if overhead.cause == "profiler"]
    dependencies = Dependencies(
        points=len(times),
        edges=AllEdges.taken_from(parts),
        slack=slack,
        chain=chain,
        event_ids=work["id"].to_numpy(),
        durations=work["duration_ns"].to_numpy(),
        collectives=np.flatnonzero(work["activity"] == "comm"),
        run=run,
        steps_span=(steps[0].start_ns, steps[-1].end_ns) if steps else (run.begin_ns, run.begin_ns),
        span=span,
        span_ends=span_ends,
        span_ends_ns=times[span_ends],
        stalls=union([stall.start_ns for stall in stalls], [stall.end_ns for stall in stalls]),
    )
    return Built(dependencies, times, binding, host_lanes, blocking_calls)


def _from_the_origin(parts: list[Edges], points: int) -> Edges:
    """To each point that has no other cause."""
    has_cause = np.zeros(points, bool)
    for part in parts:
        has_cause[part.target] = True
    return Edges.of(ORIGIN, np.flatnonzero(~has_cause)[1:])


def _longest_device(points: Points, run: Run) -> tuple[Run, NDArray[np.bool_]]:
    work = points.work
    if work.empty:
        return run, np.zeros(0, bool)
    is_on_it = on_longest_device(work)
    return span_of(work, is_on_it, run.pauses), is_on_it


def _last_on_tracks(points: Points, counts: NDArray[np.bool_]) -> list[int]:
    return [own[-1] for track in points.tracks.rows if (own := track[counts[track]]).size]


def _ending(analysis: Analysis, points: Points, is_in_span: NDArray[np.bool_]) -> Edges:
    """The run is over when the last of its events on each track has ended, and the host has ended the last step."""
    counts = points.work["step"].to_numpy() >= 0 if analysis.steps else is_in_span
    sources = points.end_of(_last_on_tracks(points, counts)).tolist()
    if analysis.steps or analysis.on_host:
        host_end = analysis.steps[-1].end_ns if analysis.steps else analysis.run.end_ns
        sources.append(int(np.searchsorted(points.host.times, host_end)) + 1)
    return Edges.of(sources, np.full(len(sources), len(points.times) - 1))


def _slack(times: Times, parts: list[Edges]) -> tuple[Times, NDArray[np.int32]]:
    """Each point is bound by its edge with the least slack. That edge takes whatever delay no rule accounts for."""
    firsts = [0, *accumulate(map(len, parts))]
    slack, least = np.empty(firsts[-1], np.int64), np.full(len(times), np.iinfo(np.int64).max)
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
