"""What the program pays only as it starts: findings for what of that lies in the run, and a table of all of it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from tracelens_builtin.host.division import before_the_run, in_the_run
from tracelens_builtin.host.evidence import describe, is_worth_describing
from tracelens_builtin.host.intervals import shortened, total_ns
from tracelens_builtin.host.profile import HostProfile
from tracelens_builtin.host.recurrence import is_in_most_steps
from tracelens_builtin.host.synchronisation import allocators_waits
from tracelens_core import Analysis, Finding, Layout, Simulation, Table
from tracelens_core.toolkit import causes
from tracelens_core.toolkit.intervals import overlap

LAYOUT = Layout(
    title="Start-up, before the run",
    columns={
        "cause": "A kind of finding; or first_use: a call far slower than the later ones of its op.",
        "where": "The Python function and the module, or else the range or the op.",
        "host_time_us": "The host's time in the steps that were left out as start-up.",
    },
    merge={"host_time_us": "sum"},
)


def add_findings(analysis: Analysis) -> Iterator[Finding]:
    by_cause = analysis.once(in_the_run)
    if is_worth_describing(analysis, by_cause["one_off"]):
        yield _one_off(analysis, by_cause["one_off"])
    if is_worth_describing(analysis, by_cause["lazy_loading"]):
        yield _loading_code(analysis, by_cause["lazy_loading"])
    if len(by_cause["autotuning"]):
        yield _autotuning(analysis, by_cause["autotuning"])


def add_tables(analysis: Analysis) -> Iterator[Table]:
    if not analysis.start_up_steps or not analysis.steps or analysis.only_step is not None:
        return
    profile = analysis.once(HostProfile)
    rows = [
        {"cause": cause, "where": profile.describe(own)[1], "host_time_us": total_ns(own) / 1000}
        for cause, own in sorted(before_the_run(analysis).items(), key=lambda item: -total_ns(item[1]))
        if len(own)
    ]
    yield Table("start_up", LAYOUT, pd.DataFrame(rows))


def _one_off(analysis: Analysis, intervals: pd.DataFrame) -> Finding:
    middle_ns = analysis.steps[len(analysis.steps) // 2].start_ns if len(analysis.steps) > 1 else analysis.run.end_ns
    is_warm = analysis.tree.recording.unprofiled_step_ns is not None  # the same steps ran before the recording
    if not is_warm and 2 * total_ns(intervals[intervals["start_ns"] < middle_ns]) > total_ns(intervals):
        finding = describe(analysis, intervals, "start_up", "Start-up and the first use of ops").finding
        advice = "Later steps do not pay it. To leave it out, warm up before recording."
    else:
        finding = describe(analysis, intervals, "host_stall", "Long host work holds up one step").finding
        advice = "Record more steps to see how often it comes back."
    waits = allocators_waits(analysis)
    is_own = overlap(waits["start_ns"], waits["end_ns"], intervals["start_ns"], intervals["end_ns"]) > 0
    change = replace(shortened(intervals), waits=waits["id"][is_own])
    return replace(finding, advice=advice, change=change, effort="setting", happens_once=True)


def _loading_code(analysis: Analysis, intervals: pd.DataFrame) -> Finding:
    return replace(
        describe(analysis, intervals, "lazy_loading", "Kernels are loaded or compiled on first use").finding,
        advice="Run every shape once before recording, or on CUDA set CUDA_MODULE_LOADING=EAGER.",
        effort="setting",
        happens_once=not (recurs := is_in_most_steps(analysis, intervals)),
        is_ceiling=recurs,
    )


def _autotuning(analysis: Analysis, intervals: pd.DataFrame) -> Finding:
    tree = analysis.tree
    searches = analysis.once(causes.searching_convolutions)["id"]
    # The last kernel of the op is the convolution itself, and those before it are trials.
    work = analysis.work[["id"]].assign(search=tree.nearest(analysis.work["launch"], searches))
    trials = work["id"][(work["search"] >= 0) & work["search"].duplicated(keep="last")]
    waits = np.asarray(analysis.once(Simulation).blocking_calls["id"])
    recurs = is_in_most_steps(analysis, intervals)
    return replace(
        describe(analysis, intervals, "autotuning", "cuDNN or MIOpen searches for convolution algorithms").finding,
        advice="It does so for each new shape. If shapes vary, set torch.backends.cudnn.benchmark = False.",
        change=replace(shortened(intervals), events=trials, waits=waits[tree.nearest(waits, searches) >= 0]),
        effort="setting",
        happens_once=not recurs,
        # Without a search, the convolutions themselves may be slower.
        is_ceiling=recurs,
    )
