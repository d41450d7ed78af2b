"""Findings on the host's waits for the GPU."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from tracelens_builtin.host.division import in_the_run
from tracelens_builtin.host.intervals import host_on_path, lengths_ns, shortened, split
from tracelens_core import Analysis, Change, Finding, Kind, Role, Simulation
from tracelens_core.toolkit import causes
from tracelens_core.toolkit.grouping import per_name
from tracelens_core.toolkit.intervals import Times, overlap
from tracelens_core.toolkit.places import frames_of, main_places, names_of, places, places_at, ranges_of
from tracelens_core.toolkit.text import counted, format_ns
from tracelens_core.toolkit.waits import WAITS_BETWEEN_CALLS

_MAX_OP_DEPTH = 4
"""ATen ops around a wait, such as `is_nonzero`, `item` and `_local_scalar_dense`."""
_MAX_IDLE_CALL_NS = 200_000
"""A wait takes no longer than this on a GPU that has nothing to do."""
_MIN_REAL_WAIT_NS = 20_000
_WITHOUT_A_CALL = {"spin": "a spin on memory", "thread": "a wait for another thread"}
_MAX_EVENTS_AFTER_UNSCALING = 6
"""A `GradScaler` adds up its flags and copies the sum, and then waits."""
_ADVICE = {
    "scaler": "GradScaler reads a flag each step. Pass fused=True to the optimizer, or use bfloat16 without it.",
    "spin": "It reads what a kernel has just written. Use the op's form with fixed sizes, if it has one.",
    "thread": "Let the launching thread prepare the next step without waiting for the last one's results.",
    "poll": "Launch the next work before asking whether the last is done, or use stream.wait_event(event).",
}
_USUAL_ADVICE = "Keep values on the device or read them less often; copy with .to(device, non_blocking=True), pinned."


def add_findings(analysis: Analysis) -> Iterator[Finding]:
    if analysis.work.empty:
        return
    waits = analysis.once(Simulation).blocking_calls
    waits = waits.assign(ns=analysis.run.within(waits["start_ns"], waits["end_ns"]))
    waits = waits[
        (waits["ns"] > 0) & (waits["reason"] != "queue") & ~waits["id"].isin(allocators_waits(analysis)["id"])
    ]
    is_launch = waits["reason"] == "launch"
    if 2 * is_launch.sum() > _kernel_launches_in_run(analysis):
        yield _blocking_launches(analysis, waits[is_launch])
        waits = waits[~is_launch]
    if len(waits := _avoidable(analysis, waits)):
        yield _host_sync(analysis, waits)


def allocators_waits(analysis: Analysis) -> pd.DataFrame:
    waits = analysis.once(Simulation).blocking_calls
    is_allocation = per_name(waits["name"], analysis.tree.roles[Role.ALLOCATION])
    return waits.loc[(waits["reason"] == "free") | is_allocation]


def _kernel_launches_in_run(analysis: Analysis) -> int:
    work = analysis.work
    is_in_run = work["launch_ns"].between(analysis.run.begin_ns, analysis.run.end_ns)
    return work["launch"][is_in_run & (work["kind"] == Kind.KERNEL)].nunique()


def _blocking_launches(analysis: Analysis, waits: pd.DataFrame) -> Finding:
    typical = waits.sort_values("ns").iloc[len(waits) // 2]
    return Finding(
        kind="blocking_launches",
        title="Every launch waits for its kernel",
        where="the environment",
        evidence=f"{counted(len(waits), 'launch')} return only as their kernels end, so host and GPU take turns.",
        advice="Unset CUDA_LAUNCH_BLOCKING (on ROCm, HIP_LAUNCH_BLOCKING and AMD_SERIALIZE_KERNEL).",
        change=Change(waits=waits["id"]),
        effort="setting",
        start_ns=int(typical["start_ns"]),
        end_ns=int(typical["end_ns"]),
    )


def _avoidable(analysis: Analysis, waits: pd.DataFrame) -> pd.DataFrame:
    """Those whose removal would let the host get on with something."""
    work = analysis.work
    waits = waits[waits["end_ns"] <= work["launch_ns"][work["launch"] >= 0].max()]
    # A call that waited for work which the trace does not show could not be dropped for all that we know.
    busy_ns = overlap(waits["start_ns"], waits["end_ns"], work["start_ns"], work["end_ns"])
    waits = waits[lengths_ns(waits) - busy_ns <= np.maximum(busy_ns, _MAX_IDLE_CALL_NS)]
    # A host that got to its loader sooner would only wait there longer.
    launches_ns = np.append(work["launch_ns"][work["kind"] == Kind.KERNEL], analysis.run.end_ns)
    next_ns = launches_ns[np.searchsorted(launches_ns[:-1], waits["end_ns"])].clip(waits["end_ns"])
    loading = analysis.once(in_the_run)["data_loading"]
    loading_ns = overlap(waits["end_ns"], next_ns, loading["start_ns"], loading["end_ns"])
    is_before_loader = (loading_ns > causes.LONG_INTERVAL_NS) & (2 * loading_ns > next_ns - waits["end_ns"])
    return pd.DataFrame(waits[~is_before_loader])


def _host_sync(analysis: Analysis, waits: pd.DataFrame) -> Finding:
    cost_ns = pd.Series(_costs_ns(analysis, waits), waits.index)
    by_place = cost_ns.groupby(_places(analysis, waits)).sum()
    ops = np.asarray(names_of(analysis, _outermost_ops(analysis, waits["id"].to_numpy())), object)
    by_op = cost_ns.groupby(waits["reason"].map(_WITHOUT_A_CALL).fillna(pd.Series(ops, waits.index))).sum()
    costliest = waits.iloc[int(cost_ns.argmax())]
    # A blocking copy also has the host move the data itself.
    _, copying = split(analysis.once(Simulation).host_work, waits[waits["reason"] == "copy"])
    return Finding(
        kind="host_sync",
        title="The host stops to wait for the GPU",
        where=main_places(by_place.index, by_place, main_places(by_op.index, by_op)),
        evidence=f"It waits {format_ns(waits['ns'].sum())} in {counted(len(waits), 'call')}, most in {by_op.idxmax()}, "
        "and then has nothing queued.",
        advice=_ADVICE.get(str(cost_ns.groupby(_purposes(analysis, waits)).sum().idxmax()), _USUAL_ADVICE),
        change=replace(shortened(copying), waits=waits["id"]),
        is_ceiling=True,
        start_ns=int(costliest["start_ns"]),
        end_ns=int(costliest["end_ns"]),
    )


def _purposes(analysis: Analysis, waits: pd.DataFrame) -> np.ndarray:
    """Each one's reason, or `scaler`."""
    work = analysis.work
    checks = np.flatnonzero(per_name(work["name"], lambda name: "non_finite_check" in name))
    launched = np.searchsorted(work["launch_ns"], waits["start_ns"], side="right")
    is_scalers = np.searchsorted(checks, launched) > np.searchsorted(checks, launched - _MAX_EVENTS_AFTER_UNSCALING)
    return np.where(is_scalers, "scaler", waits["reason"].astype(str))


def _costs_ns(analysis: Analysis, waits: pd.DataFrame) -> Times:
    """The critical host work from each wait to the next, as far as it could have been done during the wait."""
    real_starts = np.append(waits["start_ns"][waits["ns"] > _MIN_REAL_WAIT_NS], analysis.run.end_ns)
    next_ns = real_starts[np.searchsorted(real_starts[:-1], waits["end_ns"])].clip(waits["end_ns"])
    critical_ns = overlap(waits["start_ns"], next_ns, *analysis.once(host_on_path))
    return np.asarray(np.minimum(waits["ns"], critical_ns) if critical_ns.any() else waits["ns"])


def _places(analysis: Analysis, waits: pd.DataFrame) -> np.ndarray:
    tree = analysis.tree
    ids = waits["id"].to_numpy()
    modules = pd.Series(names_of(analysis, tree.enclosing(ids, tree.recorded_ids(kind=Kind.MODULE))))
    of_calls = places(analysis, modules, frames_of(analysis, ids), ranges_of(analysis, ids))
    of_moments = places_at(analysis, waits["lane"], waits["start_ns"] + lengths_ns(waits) // 2)
    return np.where(waits["reason"].isin(WAITS_BETWEEN_CALLS), of_moments, of_calls)


def _outermost_ops(analysis: Analysis, calls: np.ndarray) -> np.ndarray:
    """Such as `aten::item`, which is what the user wrote; or the call itself."""
    tree = analysis.tree
    found = calls
    ops = tree.recorded_ids("aten::*")
    for _ in range(_MAX_OP_DEPTH):
        above = tree.nearest(tree.parent_ids(found), ops)
        found = np.where(above >= 0, above, found)
    return found
