"""From an `Analysis` to its dependencies. With nothing changed they give back the recorded times exactly."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from tracelens_core.attribute.analysis import Analysis
from tracelens_core.attribute.run import Run, on_longest_device, span_of
from tracelens_core.simulate import host_rules, stream_rules, wait_rules
from tracelens_core.simulate.edges import ORIGIN, Dependencies, Edges, Indices
from tracelens_core.simulate.host import find_chain
from tracelens_core.simulate.points import Points
from tracelens_core.simulate.tracks import lay_out
from tracelens_core.toolkit.intervals import Times, union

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


def find_points(analysis: Analysis) -> Points:
    work = analysis.on_device.work
    return Points(analysis.tree, work, find_chain(analysis, work), lay_out(work))


def find_dependencies(analysis: Analysis, points: Points) -> tuple[Dependencies, Indices]:
    """Also gives, for each point, the edge that binds it."""
    work, run = points.work, analysis.run
    span, span_rows = _longest_device(points, run)
    on_gpu = np.column_stack([points.tracks.starts, points.tracks.ends]).ravel()
    moments = np.concatenate([points.host.times, on_gpu, [run.end_ns]])
    times = np.append(min(moments.min(), run.begin_ns), moments)

    chain = host_rules.host_work(points)
    ending = _ending(analysis, points, span_rows, last_point=len(times) - 1)
    edges = _joined([stream_rules.own_work(points), chain, *(rule(points) for rule in RULES), ending], len(times))
    slack, binding = _slack(times, edges)
    steps = analysis.steps
    stalls = [overhead for overhead in analysis.tree.recording.overheads if overhead.cause == "profiler"]
    dependencies = Dependencies(
        times=times,
        edges=edges.without_latencies(),
        slack=slack,
        chain=slice(len(work), len(work) + len(chain)),
        event_ids=pd.Index(work["id"].to_numpy()),
        durations=work["duration_ns"].to_numpy(),
        collectives=np.flatnonzero(work["activity"] == "comm"),
        run=run,
        steps_span=(steps[0].start_ns, steps[-1].end_ns) if steps else (run.begin_ns, run.begin_ns),
        span=span,
        span_rows=span_rows,
        stalls=union([stall.start_ns for stall in stalls], [stall.end_ns for stall in stalls]),
    )
    return dependencies, binding


def _joined(parts: list[Edges], points: int) -> Edges:
    """A point that has no cause follows the origin."""
    has_cause = np.zeros(points, bool)
    for part in parts:
        has_cause[part.target] = True
    return Edges.joined([*parts, Edges.of(ORIGIN, np.flatnonzero(~has_cause)[1:])])


def _longest_device(points: Points, run: Run) -> tuple[Run, Indices]:
    work = points.work
    if work.empty:
        return run, np.zeros(0, np.intp)
    rows = on_longest_device(work)
    return span_of(work.iloc[rows], run.pauses), rows


def _ending(analysis: Analysis, points: Points, span_rows: Indices, last_point: int) -> Edges:
    """The run is over when the last of its events on each track has ended, and the host has ended the last step."""
    counts = np.zeros(len(points.work), bool)
    counts[np.flatnonzero(points.work["step"] >= 0) if analysis.steps else span_rows] = True
    last_rows = [own[-1] for track in points.tracks.rows if (own := track[counts[track]]).size]
    sources = points.end_of(last_rows).tolist()
    if analysis.steps or analysis.on_host:
        host_end = analysis.steps[-1].end_ns if analysis.steps else analysis.run.end_ns
        sources.append(int(np.searchsorted(points.host.times, host_end)) + 1)
    return Edges.of(sources, np.full(len(sources), last_point))


def _slack(times: Times, edges: Edges) -> tuple[Times, Indices]:
    """Each point is bound by its edge with the least slack. That edge takes whatever delay no rule accounts for."""
    expected = edges.work_to - edges.work_from + edges.latency
    slack = np.maximum(times[edges.target] - times[edges.source] - expected, 0)
    least = np.full(len(times), np.iinfo(np.int64).max)
    np.minimum.at(least, edges.target, slack)
    tightest = np.flatnonzero(slack == least[edges.target])
    binding = np.full(len(times), len(edges))
    np.minimum.at(binding, edges.target[tightest], tightest)
    binding[ORIGIN] = -1
    slack[binding[1:]] = 0
    return slack, binding
