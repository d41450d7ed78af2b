"""What to change first: the findings in order, and their table."""

from collections.abc import Iterator, Mapping, Sequence

from tracelens_builtin.plan import ranking
from tracelens_builtin.plan.blind_spots import note_what_cannot_be_judged
from tracelens_builtin.plan.table import findings_table
from tracelens_core import Analysis, Finding, Job, Planned, Table, hookimpl
from tracelens_core.toolkit.replay import Replay


@hookimpl
def make_plan(replay: Replay, of_ranks: Mapping[int, Sequence[Finding]], of_job: Sequence[Finding]) -> list[Planned]:
    return ranking.make_plan(replay, of_ranks, of_job)


@hookimpl
def add_tables(analysis: Analysis) -> Iterator[Table]:
    hints = analysis.tree.recording.hints
    if analysis.plan and hints.stacks:
        analysis.tree.notice("no_stacks", f"Stacks would give each finding its function and module. {hints.stacks}")
    note_what_cannot_be_judged(analysis)
    yield findings_table(analysis.plan, analysis.run.ns)


@hookimpl
def add_job_tables(job: Job) -> Iterator[Table]:
    yield findings_table(job.plan, 1000 * job.stacked("run")["run_us"].mean())
