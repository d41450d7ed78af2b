"""What the host was doing, and what that cost: the critical path, idle time, and findings on the host's work."""

from collections.abc import Iterator

from tracelens_builtin.host import (
    annotations,
    compilation,
    critical_path,
    findings,
    idle,
    loading,
    start_up,
    synchronisation,
)
from tracelens_core import Analysis, Finding, Job, Table, Tree, hookimpl


@hookimpl
def post_process_tree(tree: Tree) -> None:
    compilation.post_process_tree(tree)


@hookimpl
def add_findings(analysis: Analysis) -> Iterator[Finding]:
    yield from compilation.add_findings(analysis)
    yield from findings.add_findings(analysis)
    yield from loading.add_findings(analysis)
    yield from start_up.add_findings(analysis)
    yield from synchronisation.add_findings(analysis.on_device)


@hookimpl
def add_tables(analysis: Analysis) -> Iterator[Table]:
    yield from critical_path.add_tables(analysis)
    yield from annotations.add_tables(analysis)
    yield from compilation.add_tables(analysis)
    yield from idle.add_tables(analysis)
    yield from start_up.add_tables(analysis)


@hookimpl
def add_job_tables(job: Job) -> Iterator[Table]:
    yield from annotations.add_job_tables(job)
