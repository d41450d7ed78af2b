"""What limits the step. A limit is what gains when it is lifted, so all of it comes from the simulation.

`kinds` divides the run by the kind of step, `limits` and `savings` say what each kind would gain, and `sentence` words
the verdict from those tables.
"""

from collections.abc import Iterator, Sequence

import pandas as pd

from tracelens_builtin.verdict import kinds, limits, savings
from tracelens_builtin.verdict.counterfactuals import Counterfactuals
from tracelens_builtin.verdict.sentence import verdict
from tracelens_core import Analysis, Job, Planned, Report, Simulation, Table, hookimpl
from tracelens_core.toolkit.replay import Replay


@hookimpl
def add_tables(analysis: Analysis) -> Iterator[Table]:
    steps = kinds.steps_of_trace(analysis)
    whole, of_kinds = _divided(analysis.once(Simulation).replay, analysis.plan, steps)
    yield limits.of_run(whole)
    yield kinds.table(of_kinds)
    yield limits.of_host_alone(analysis, of_kinds) if analysis.on_host else limits.of_steps(of_kinds)
    yield savings.table(of_kinds, analysis.plan)


@hookimpl
def add_job_tables(job: Job) -> Iterator[Table]:
    whole, of_kinds = _divided(job.replay, job.plan, kinds.steps_of_job(job))
    yield limits.of_run(whole)
    yield kinds.table(of_kinds)
    yield limits.mean_of_ranks(job) if job.on_host else limits.of_steps(of_kinds)
    yield savings.table(of_kinds, job.plan)


@hookimpl
def give_verdict(report: Report) -> str | None:
    return verdict(report) or None


def _divided(
    replay: Replay, plan: Sequence[Planned], steps: pd.DataFrame
) -> tuple[Counterfactuals, list[kinds.StepKind]]:
    """The whole run, and its kinds of step. Start-up is no part of any step's figures."""
    whole = Counterfactuals(replay)
    start_up = [planned.changes for planned in plan if planned.finding.happens_once]
    return whole, kinds.divide(Counterfactuals(replay, start_up) if start_up else whole, steps)
