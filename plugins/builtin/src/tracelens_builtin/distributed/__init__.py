"""Collectives, ranks, pipelines and experts."""

from collections.abc import Iterator, Mapping

import pandas as pd

from tracelens_builtin.distributed import (
    advice,
    bubble,
    collectives,
    experts,
    neighbours,
    pipeline_advice,
    ranks,
    stragglers,
)
from tracelens_core import Analysis, Finding, Job, Report, Table, hookimpl


@hookimpl
def add_findings(analysis: Analysis) -> Iterator[Finding]:
    yield from advice.add_findings(analysis)
    yield from pipeline_advice.add_findings(analysis)


@hookimpl
def add_tables(analysis: Analysis) -> Iterator[Table]:
    yield from collectives.add_tables(analysis)
    yield from bubble.add_tables(analysis)
    yield from experts.add_tables(analysis)


@hookimpl
def pair_transfers(transfers: pd.DataFrame, leads: Mapping[int, int]) -> pd.Series:
    return neighbours.pair_transfers(transfers, leads)


@hookimpl
def add_job_findings(job: Job) -> Iterator[Finding]:
    yield from stragglers.add_job_findings(job)
    yield from pipeline_advice.add_job_findings(job)
    yield from experts.add_job_findings(job)


@hookimpl
def add_job_tables(job: Job) -> Iterator[Table]:
    yield from bubble.add_job_tables(job)
    yield from collectives.add_job_tables(job)
    yield from ranks.add_job_tables(job)
    yield from experts.add_job_tables(job)


@hookimpl
def give_verdict(report: Report) -> str | None:
    return stragglers.give_verdict(report) or bubble.give_verdict(report)
