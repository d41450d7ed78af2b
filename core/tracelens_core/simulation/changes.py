"""From findings to changes, and from changes to what a run gains."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from statistics import fmean

import numpy as np

from tracelens_core.schema.findings import Change, Finding
from tracelens_core.simulation.edges import Dependencies
from tracelens_core.simulation.replay import Replay, Scenarios
from tracelens_core.simulation.scenario import Scenario, rows_of_events


def with_changes(replay: Replay, scenarios: Scenarios, changes: Iterable[Mapping[int, Change]]) -> Scenarios:
    changed = dict(scenarios)
    for by_rank in changes:
        for rank, change in by_rank.items():
            own = change.of_ranks.get(rank, change)
            scenario = changed.get(rank, Scenario()).with_change(replay.ranks[rank], own)
            changed[rank] = replace(scenario, is_on_time=scenario.is_on_time or rank in change.punctual_ranks)
    return changed


def mean_over_ranks(times: Mapping[int, int], scenarios: Scenarios) -> float:
    """A straggler that is taken to be on time is left out: it is the others that show what that gains."""
    counted = [ns for rank, ns in times.items() if not (rank in scenarios and scenarios[rank].is_on_time)]
    return fmean(counted or times.values())


def run_gain_ns(replay: Replay, scenarios: Scenarios) -> int:
    runs = replay.runs_ns(scenarios)
    return round(mean_over_ranks({rank: own.run.ns - runs[rank] for rank, own in replay.ranks.items()}, scenarios))


def with_change(finding: Finding, dependencies: Dependencies) -> Finding:
    """Its claims become a change, and it gets an instance to look at if it names none."""
    change = finding.change or _from_claims(finding, dependencies)
    if finding.start_ns is None or finding.end_ns is None:
        start, end = _largest_removal(change or Change(), dependencies)
        finding = replace(finding, start_ns=start, end_ns=end)
    return replace(finding, change=change, claims=())


def _from_claims(finding: Finding, dependencies: Dependencies) -> Change | None:
    rows = np.unique(rows_of_events(dependencies, np.asarray(finding.claims, np.intp)))
    rows = rows[rows >= 0]
    durations = dependencies.durations[rows]
    if not durations.sum():
        return None
    share_left = np.clip(1 - 1000 * finding.saving_us / durations.sum(), 0, 1)
    return Change(events=dependencies.event_ids[rows], durations_ns=durations * share_left)


def _largest_removal(change: Change, dependencies: Dependencies) -> tuple[int, int]:
    """The GPU event of which the most goes within the run; else such an interval of host work; else the whole run."""
    edges = dependencies.edges
    run = dependencies.run
    rows = rows_of_events(dependencies, np.asarray(change.events, np.intp))
    left = np.broadcast_to(np.asarray(change.durations_ns, float), rows.shape)[rows >= 0]
    rows = rows[rows >= 0]
    starts = np.append(edges.work_to[rows] - dependencies.durations[rows], np.asarray(change.host_starts_ns, np.int64))
    ends = np.append(edges.work_to[rows], np.asarray(change.host_ends_ns, np.int64))
    removed = run.within(starts, ends).astype(float)
    removed[: len(rows)] -= np.nan_to_num(left, nan=np.inf)
    if (removed[: len(rows)] > 0).any():  # kernels can run long after the host's work on them
        removed = removed[: len(rows)]
    if not (removed > 0).any():
        return run.begin_ns, run.end_ns
    return int(starts[removed.argmax()]), int(ends[removed.argmax()])
