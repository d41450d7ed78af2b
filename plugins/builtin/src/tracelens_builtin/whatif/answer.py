"""Replay what was asked for, and make a report of it."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import pandas as pd

from tracelens_builtin.whatif.basis import Basis, typical_steps, whole_run
from tracelens_builtin.whatif.like import like_scenarios
from tracelens_builtin.whatif.request import Request, describe_speedup
from tracelens_builtin.whatif.survey import Curve, survey
from tracelens_builtin.whatif.targets import ACTIVITIES, Targets, is_pattern
from tracelens_core import Job, Layout, Notice, Report, Subject, Table, TracelensError
from tracelens_core.toolkit.replay import Replay, Scenarios, mean_over_ranks, with_changes
from tracelens_core.toolkit.text import counted

LAYOUT = Layout(
    title="What if",
    columns={
        "scenario": "What is changed. Options that are given together make one scenario.",
        "target": "With no options, what is sped up. The greatest gain at twice the speed comes first.",
        "factor": "How many times as fast. Empty where it is removed.",
        "base_us": "The run as recorded, less the profiler's cost where that is known; in a job, the mean rank's.",
        "new_us": "The run with the change.",
        "pct_saved": "The gain, as a share of the run. It is negative for a loss.",
        "base_step_us": "The mean step as recorded.",
        "new_step_us": "The mean step with the change.",
        "base_span_us": "From the first GPU event to the last, as recorded.",
        "new_span_us": "That, with the change.",
        "kind": "The commonest kind of step, such as `decode`, where the run has several.",
        "base_typical_us": "The mean step of that kind, without one-off costs. Empty if that is the mean step.",
        "new_typical_us": "That, with the change.",
        "enough_factor": "The factor at which the target stops paying; 1 if it gains nothing. Empty if it never stops.",
        "pct_enough": "The gain at that factor, as a share of the typical step, or else of the run.",
        "reason": "Why the target gains no more.",
        "base_samples_per_s": "With `--batch`, the recorded batch over the step, or without steps the run.",
        "new_samples_per_s": "The new batch over the new step.",
    },
    brief=("scenario", "base_us", "new_us", "pct_saved", "base_step_us", "new_step_us", "enough_factor"),
)
CURVES = Layout(
    title="Each target's curve",
    columns={
        "target": "As in `whatif`.",
        "factor": LAYOUT.columns["factor"],
        "pct_removed": "The share of the target's time that is gone. Against it, straight lines join the points.",
        "new_us": "The typical step with the change; else the mean step; else the run.",
        "pct_saved": "The gain, as a share of that without it.",
    },
    for_drawing=True,
)
FACTORS = (1.25, 2, math.inf)
_KEPT_NOTICES = ("other_ranks_keep_up", "eager_matched")
Row = dict[str, Any]


def answer_request(request: Request, base: Report, job: Job, other: Job | None = None) -> Report:
    """`other` is what `--like` names."""
    if request.batch and other is None:
        raise TracelensError("--batch takes two recordings: pass the one at the other batch size with --like")
    targets = Targets(job, _changed_ranks(request, base.subject, job))
    notices = [notice for notice in base.notices if notice.severity == "warning" or notice.code in _KEPT_NOTICES]
    report = Report(_subject(request, base.subject), base.plugins, [*_notices(request, targets), *notices])
    typical = typical_steps(job)
    if request.is_survey:
        basis = typical or whole_run(job)
        curves = survey(targets, basis)
        rows = [row for curve in curves for row in _survey_rows(targets, typical, curve)]
        points = [point for curve in curves for point in _points(basis, curve)]
    else:
        scenarios = _scenarios(request, targets, other, report.notices)
        rows = [_with_rates(request, _row(targets, typical, scenarios, request.label))]
        points = []
    report.add(Table("whatif", LAYOUT, pd.DataFrame(rows, columns=list(LAYOUT.columns))))
    report.add(Table("whatif_curves", CURVES, pd.DataFrame(points)))
    for name in ("run", "critical_path"):
        report.add(Table(name, base.layouts[name], base.tables[name]))
    return report


def _changed_ranks(request: Request, subject: Subject, job: Job) -> list[int]:
    if request.rank is None or (subject.kind != "job" and request.rank == (subject.rank or 0)):
        return list(job.reports)
    if subject.kind != "job" or request.rank not in job.reports:
        here = ", ".join(map(str, job.reports if subject.kind == "job" else [subject.rank or 0]))
        raise TracelensError(f"--rank {request.rank}: the ranks here are {here}")
    return [request.rank]


def _subject(request: Request, base: Subject) -> Subject:
    summary = (f"The {len(base.paths)} ranks are simulated together, and times are their mean.",)
    # Under the name of another device, these times would read as a prediction for it.
    gpu = None if request.is_gpu_chosen else base.gpu
    return base.model_copy(update={"kind": "whatif", "summary": summary if base.kind == "job" else (), "gpu": gpu})


def _notices(request: Request, targets: Targets) -> Iterator[Notice]:
    if request.is_gpu_chosen:
        message = (
            "--gpu only sets the peaks that findings are judged by, so these times are for the device that was "
            "recorded. To predict another, record the program there and pass that trace with --like."
        )
        yield Notice(code="peaks_only", message=message, severity="warning")
    for target in request.speedups:
        if is_pattern(target):
            targets.check_matches(target)
        elif target in ACTIVITIES and not targets.ns(target, targets.job.replay):
            yield Notice(code="empty_target", message=f"The run has no {target} on a GPU.", severity="warning")


def _scenarios(request: Request, targets: Targets, other: Job | None, notices: list[Notice]) -> Scenarios:
    job = targets.job
    scenarios: Scenarios = {}
    if other is not None:
        scenarios, matched = like_scenarios(request, job, other, targets.work)
        notices.append(matched)
    for number in request.findings:
        if not 1 <= number <= len(job.plan):
            raise TracelensError(f"--finding {number}: there are {counted(len(job.plan), 'finding')}")
        if not (by_rank := job.plan[number - 1].changes):
            raise TracelensError(f"--finding {number}: its plugin does not say what it changes")
        changes = {rank: change for rank, change in by_rank.items() if rank in targets.work}
        scenarios = with_changes(job.replay, scenarios, [changes])
    return targets.sped_up(request.speedups, scenarios)


def _with_rates(request: Request, row: Row) -> Row:
    if request.batches and request.batch and row["new_us"]:
        for side, batch in (("base", request.batches[0]), ("new", request.batch)):
            step_us = row.get(f"{side}_typical_us") or row[f"{side}_step_us"] or row[f"{side}_us"]
            row[f"{side}_samples_per_s"] = 1e6 * batch / step_us
    return row


def _survey_rows(targets: Targets, typical: Basis | None, curve: Curve) -> Iterator[Row]:
    ending = {"enough_factor": curve.enough_factor, "pct_enough": curve.pct_enough, "reason": curve.reason}
    for factor in FACTORS:
        scenarios = targets.sped_up({curve.target: factor}, {})
        row = _row(targets, typical, scenarios, describe_speedup(curve.target, factor))
        yield row | ending | {"target": curve.target, "factor": factor if math.isfinite(factor) else None}


def _points(basis: Basis, curve: Curve) -> Iterator[Row]:
    for factor, gain_ns in curve.gains_ns.items():
        yield {
            "target": curve.target,
            "factor": factor if math.isfinite(factor) else None,
            "pct_removed": 100 - 100 / factor,
            "new_us": basis.step_us(gain_ns) if basis.steps else (basis.ns - gain_ns) / 1000,
            "pct_saved": basis.percent(gain_ns),
        }


def _row(targets: Targets, typical: Basis | None, scenarios: Scenarios, label: str) -> Row:
    run = whole_run(targets.job)
    gain_ns = run.gain_ns(scenarios)
    row: Row = {
        "scenario": label,
        "base_us": run.ns / 1000,
        "new_us": (run.ns - gain_ns) / 1000,
        "pct_saved": run.percent(gain_ns),
        "base_step_us": run.step_us(),
        "new_step_us": run.step_us(gain_ns),
    }
    if typical:
        row["kind"] = typical.kind
        row["base_typical_us"] = typical.step_us()
        row["new_typical_us"] = typical.step_us(typical.gain_ns(scenarios))
    if not targets.job.on_host:
        row |= _spans(run.replay, scenarios)
    return row


def _spans(replay: Replay, scenarios: Scenarios) -> Row:
    base_ns = round(fmean(own.span.ns - own.profiler_ns for own in replay.ranks.values()))
    spans = replay.spans_ns(scenarios)
    gain_ns = mean_over_ranks({rank: own.span.ns - spans[rank] for rank, own in replay.ranks.items()}, scenarios)
    return {"base_span_us": base_ns / 1000, "new_span_us": round(max(base_ns - gain_ns, 0)) / 1000}
