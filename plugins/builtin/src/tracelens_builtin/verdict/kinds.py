"""The kinds of step, such as prefill and decode. Their mean is a step that never ran, so each has its own figures."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tracelens_builtin.verdict.counterfactuals import Counterfactuals
from tracelens_core import Analysis, Job, Layout, Run, Table
from tracelens_core.toolkit.grouping import distinct
from tracelens_core.toolkit.headline import kind_of_step
from tracelens_core.toolkit.intervals import overlap
from tracelens_core.toolkit.roofline import bounds

KIND = "The first word of the steps' label. Empty for steps without one, and for a run without steps."
LAYOUT = Layout(
    title="Kinds of step",
    columns={
        "kind": f"{KIND} The commonest comes first.",
        "steps": "How many of them launched work. With 0, the figures are for the whole run.",
        "step_us": "Their mean, without start-up, and without the profiler where its cost is known.",
        "idle_us": "The part of that with nothing running on the device.",
        "pct_compute_bound": "The share of their kernels' time that is known to be bound by compute.",
        "pct_memory_bound": "And by memory bandwidth.",
    },
)
_MAX_KINDS = 3
"""Rarer ones are not worth their replays."""


class StepKind(NamedTuple):
    name: str | None
    steps: float
    """On the mean rank."""
    counterfactuals: Counterfactuals
    busy_ns: float
    """Of these steps together, as is the run of the counterfactuals."""
    pct_compute_bound: float
    pct_memory_bound: float

    def per_step_us(self, ns: float) -> float:
        return round(ns / (self.steps or 1)) / 1000


def steps_of_trace(analysis: Analysis) -> pd.DataFrame:
    """A row per step with work, or else one for the run.

    It has `rank kind is_step start_ns end_ns busy_ns pct_compute_bound pct_memory_bound`.
    """
    run = analysis.run
    used = [index for index in distinct(analysis.work["step"]).tolist() if index >= 0]
    steps = pd.DataFrame(
        {
            "kind": [kind_of_step(analysis.steps[index].label) for index in used] or [""],
            "start_ns": run.step_begins_ns[used] if used else [run.begin_ns],
            "end_ns": run.step_ends_ns[used] if used else [run.end_ns],
        }
    )
    work = analysis.on_device.work
    devices = [own for _, own in work[["start_ns", "end_ns"]].groupby(work["device"], observed=True)]
    busy = [overlap(steps["start_ns"], steps["end_ns"], own["start_ns"], own["end_ns"]) for own in devices]
    steps = steps.assign(rank=0, is_step=bool(used), busy_ns=np.mean(busy, axis=0) if busy else np.nan)
    return steps.join(_bounds(analysis.on_device, bool(used)), on="kind")


def steps_of_job(job: Job) -> pd.DataFrame:
    """The same, from the ranks' tables."""
    of_ranks = job.stacked("step_kinds").assign(kind=lambda rows: rows["kind"].fillna("").astype(object))
    steps = job.stacked("steps")
    steps = steps[steps[next(iter(job.reports.values())).subject.time_column] > 0]
    is_step = len(steps) > 0
    steps = steps if is_step else job.stacked("run").assign(label="")
    steps = steps.assign(kind=steps["label"].fillna("").map(kind_of_step).astype(object), is_step=is_step)
    steps = steps[["rank", "kind", "is_step", "start_ns", "end_ns"]].merge(of_ranks, on=["rank", "kind"])
    return steps.assign(busy_ns=1000 * (steps["step_us"] - steps["idle_us"].astype(float)))


def divide(whole: Counterfactuals, steps: pd.DataFrame) -> list[StepKind]:
    """The commonest first. Steps that are all of one kind are the whole run."""
    by_kind = sorted(steps.groupby("kind", sort=False), key=lambda pair: -len(pair[1]))
    ranks = len(whole.runs)
    found = []
    for name, own in by_kind[:_MAX_KINDS]:
        kind = StepKind(
            name=str(name) or None,
            steps=own["is_step"].sum() / ranks,
            counterfactuals=whole.within(_windows(whole, own)) if by_kind[1:] else whole,
            busy_ns=own["busy_ns"].sum(min_count=1) / ranks,
            pct_compute_bound=own["pct_compute_bound"].astype(float).mean(),
            pct_memory_bound=own["pct_memory_bound"].astype(float).mean(),
        )
        found.append(kind)
    return found


def table(kinds: list[StepKind]) -> Table:
    rows = [
        {
            "kind": kind.name,
            "steps": round(kind.steps, 2),
            "step_us": kind.per_step_us(kind.counterfactuals.run_ns),
            "idle_us": None if np.isnan(kind.busy_ns) else kind.per_step_us(_idle_ns(kind)),
            "pct_compute_bound": kind.pct_compute_bound,
            "pct_memory_bound": kind.pct_memory_bound,
        }
        for kind in kinds
    ]
    return Table("step_kinds", LAYOUT, pd.DataFrame(rows))


def _idle_ns(kind: StepKind) -> float:
    return max(kind.counterfactuals.run_ns - kind.busy_ns, 0)


def _windows(whole: Counterfactuals, steps: pd.DataFrame) -> dict[int, Run]:
    of_ranks = {rank: steps[steps["rank"] == rank] for rank in whole.runs}
    return {rank: whole.runs[rank].only(own["start_ns"], own["end_ns"]) for rank, own in of_ranks.items()}


def _bounds(analysis: Analysis, has_steps: bool) -> pd.DataFrame:
    """By kind of step, the shares of the kernels' time with each bound."""
    work = analysis.work
    kinds = pd.Categorical([*(kind_of_step(step.label) for step in analysis.steps), None if has_steps else ""])
    bound = bounds(analysis)
    ns = work["duration_ns"].where(work["activity"] == "compute", 0)
    times = pd.DataFrame({"all": ns, **{f"pct_{each}_bound": ns * (bound == each) for each in ("compute", "memory")}})
    sums = times.groupby(pd.Series(kinds[work["step"].to_numpy()], work.index), observed=True).sum()
    shares = 100 * sums.drop(columns="all").div(sums["all"].where(sums["all"] > 0), axis=0)
    return shares.set_axis(shares.index.astype(object))
