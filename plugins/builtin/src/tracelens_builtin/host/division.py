"""Divide the host's work among its causes, so that no microsecond has two."""

import re

import numpy as np
import pandas as pd

from tracelens_builtin.host.intervals import lengths_ns, outside, parts_in, split
from tracelens_builtin.host.recurrence import first_uses, split_one_offs
from tracelens_builtin.host.workers import restarts
from tracelens_core import Analysis, Kind, Role, Simulation
from tracelens_core.toolkit import causes
from tracelens_core.toolkit.grouping import sum_by

_CALLS_THAT_STAY = re.compile(r"GraphLaunch|Synchronize")
"""Neither graphs nor faster Python shorten a graph's launch, or the waking up after a wait."""
_MAX_QUICK_COPY_NS = 50_000
"""A call that takes longer is moving the data itself."""

_CAUSES = {
    "profiler": causes.profiler_stalls,
    "compilation": causes.compiling,
    "autotuning": causes.searching_convolutions,
    "garbage_collection": causes.garbage_collection,
    "lazy_loading": causes.loading_kernels,
    "restarting_workers": restarts,
    "data_loading": causes.data_loading,
    "first_use": first_uses,
    "allocator": causes.allocating,
}
"""Where two overlap, the earlier one has the time."""


def in_the_run(analysis: Analysis) -> dict[str, pd.DataFrame]:
    """By cause, a row per interval: `start_ns end_ns lane`, and `between`, equal between the same two launches.

    The other causes are `host_stall` and `launch_bound`, and `one_off` has what those do not repeat, and first uses.
    What must stay has no cause. Ask through `analysis.once`.
    """
    # The host may have begun the first step while the GPU was still busy with the one before.
    begin_ns = analysis.steps[0].start_ns if analysis.steps else analysis.run.begin_ns
    by_cause = _divide(analysis, parts_in(_host_work(analysis), *analysis.run.recorded_since(begin_ns)))
    one_offs = [by_cause.pop("first_use")]
    for cause in ("host_stall", "allocator", "data_loading"):
        # Too few workers stall only every so many steps, so one such stall may well recur.
        by_cause[cause], once = split_one_offs(analysis, by_cause[cause], only_first_step=cause == "data_loading")
        one_offs.append(once)
    return by_cause | {"one_off": pd.concat(one_offs).sort_values("start_ns", ignore_index=True)}


def before_the_run(analysis: Analysis) -> dict[str, pd.DataFrame]:
    """The same for the steps that were left out as start-up, whose first uses are the cause `first_use`."""
    begin_ns = analysis.start_up_steps[0].start_ns
    work = _host_work(analysis)
    # The host's chain begins only with its first launch.
    first = work.iloc[:1].assign(start_ns=begin_ns, end_ns=work["start_ns"].iloc[:1], between=len(work))
    work = pd.concat([first[lengths_ns(first) > 0], work])
    return _divide(analysis, parts_in(work, np.array([begin_ns]), np.array([analysis.steps[0].start_ns])))


def _host_work(analysis: Analysis) -> pd.DataFrame:
    work = analysis.once(Simulation).host_work
    # Where the ops ran on a GPU that was not recorded, the trace does not show what the host's time costs.
    is_gpu_unseen = analysis.on_host and (analysis.tree.recording.used_gpu or analysis.tree.lost_launches().size)
    return work.assign(between=np.arange(len(work))).iloc[: 0 if is_gpu_unseen else None]


def _divide(analysis: Analysis, left: pd.DataFrame) -> dict[str, pd.DataFrame]:
    by_cause = {}
    for cause, find in _CAUSES.items():
        left, by_cause[cause] = split(left, analysis.once(find))
    if analysis.on_host:
        left = outside(left, _ops_and_collectives(analysis))
        by_cause |= {"host_stall": left[lengths_ns(left) > causes.LONG_INTERVAL_NS], "launch_bound": left.iloc[:0]}
        return {cause: own.assign(between=np.arange(len(own))) for cause, own in by_cause.items()}

    left = outside(left, _calls_that_stay(analysis))
    # Where the profiler lost kernels, what looks like one interval of host work was many launches, or a wait.
    lost = analysis.tree.column(analysis.tree.lost_launches(), "start_ns")
    has_lost = np.searchsorted(lost, left["end_ns"]) > np.searchsorted(lost, left["start_ns"])
    between = left["between"].to_numpy()
    is_long = sum_by(between, lengths_ns(left), between.max(initial=0) + 1)[between] > causes.LONG_INTERVAL_NS
    return by_cause | {"host_stall": left[is_long & ~has_lost], "launch_bound": left[~is_long & ~has_lost]}


def _ops_and_collectives(analysis: Analysis) -> pd.DataFrame:
    """On a CPU, those are the work itself, and the waits for other ranks."""
    tree = analysis.tree
    collectives = tree.recorded_ids(Role.HOST_COLLECTIVE, Kind.ANNOTATION)
    return tree.table(np.append(tree.recorded_ids(), collectives), "start_ns", "end_ns")


def _calls_that_stay(analysis: Analysis) -> pd.DataFrame:
    tree = analysis.tree
    copies = tree.recorded_ids(Role.COPY_CALL, Kind.RUNTIME)
    slow_copies = copies[tree.column(copies, "duration_ns") > _MAX_QUICK_COPY_NS]
    return tree.table(np.append(tree.recorded_ids(_CALLS_THAT_STAY, Kind.RUNTIME), slow_copies), "start_ns", "end_ns")
