"""One report of all ranks' reports."""

from collections import defaultdict
from dataclasses import replace

import pandas as pd

from tracelens_core.collectives.arrivals import match_collectives
from tracelens_core.hooks.job import Job, stack_ranks
from tracelens_core.hooks.outputs import Results
from tracelens_core.hooks.registry import Registry
from tracelens_core.pipeline.rank import Rank
from tracelens_core.schema.recording import Notice
from tracelens_core.schema.report import Report, Subject
from tracelens_core.schema.tables import Layout, Table
from tracelens_core.simulation.joint import joint_replay
from tracelens_core.simulation.replay import Replay

_OF_A_RANK_ALONE = ("other_ranks_keep_up",)
"""Notices that are no longer true once the ranks are together."""
_MAX_RANKS_NAMED = 4


def combine(ranks: dict[int, Rank], notices: list[Notice], registry: Registry) -> Results:
    if len(ranks) == 1:
        (only,) = ranks.values()
        report = replace(only.report, notices=notices + only.report.notices)
        replay = Replay({0: only.dependencies})
        job = Job({0: only.report}, plan=only.plan, replay=replay, extracts={0: only.extract})
    else:
        job = _planned_together(ranks, notices, registry)
        report = _report(job, registry)
    report.notices.sort(key=lambda notice: notice.severity != "warning")
    return Results(report, job=job)


def combine_notices(reports: dict[int, Report], notices: list[Notice]) -> Report:
    """For ranks that have no tables."""
    return Report(_subject([own.subject for own in reports.values()]), notices=notices + _rank_notices(Job(reports)))


def _planned_together(ranks: dict[int, Rank], notices: list[Notice], registry: Registry) -> Job:
    job = Job({rank: own.report for rank, own in ranks.items()}, notices, profiler=ranks[min(ranks)].profiler)
    job.extracts.update({rank: own.extract for rank, own in ranks.items()})
    calls = stack_ranks({rank: own.collectives for rank, own in ranks.items()})
    collectives = match_collectives(calls, job.stacked("run"), registry.hooks.call)
    replay = joint_replay({rank: own.dependencies for rank, own in ranks.items()}, collectives)
    job = replace(job, collectives=collectives, replay=replay)

    findings = registry.collect("add_job_findings", job=job)
    plan = registry.make_plan(replay, {rank: own.findings for rank, own in ranks.items()}, findings)
    return replace(job, findings=findings, plan=plan)


def _report(job: Job, registry: Registry) -> Report:
    report = Report(_subject([own.subject for own in job.reports.values()]), registry.added_names)
    layouts = {name: layout for own in job.reports.values() for name, layout in own.layouts.items()}
    for name, layout in layouts.items():
        report.add(merged_table(job, name, layout))
    for table in registry.collect("add_job_tables", job=job):
        report.add(table)
    report.notices = job.notices + _rank_notices(job)
    registry.give_verdict(report)
    return report


def _subject(subjects: list[Subject]) -> Subject:
    summed = f"The tables sum {subjects[0].time_name}"
    changes = {
        "kind": "job",
        "paths": tuple(subject.paths[0] for subject in subjects),
        "device_name": ", ".join(dict.fromkeys(s.device_name for s in subjects if s.device_name)) or None,
        "gpu": subjects[0].gpu if all(subject.gpu == subjects[0].gpu for subject in subjects) else None,
        "rank": None,
        "verdict": "",
        "summary": (f"{summed} over {len(subjects)} ranks. The run and the savings are their mean.",),
    }
    return subjects[0].model_copy(update=changes)


def _rank_notices(job: Job) -> list[Notice]:
    """One notice of each code, in the words of the first rank that has it."""
    by_code: defaultdict[tuple[str, str], dict[int, Notice]] = defaultdict(dict)
    for rank, report in job.reports.items():
        for notice in report.notices:
            if notice.code not in _OF_A_RANK_ALONE:
                by_code[notice.code, notice.severity].setdefault(rank, notice)
    notices = []
    for found in by_code.values():
        (rank, first), *others = found.items()
        if len(found) == len(job.reports) and all(notice == first for _, notice in others):
            notices.append(first)
            continue
        listed = ", ".join(str(n) for n, _ in others) if len(others) <= _MAX_RANKS_NAMED else f"{len(others)} more"
        likewise = f" (likewise {listed})" if others else ""
        notices.append(first.model_copy(update={"message": f"Rank {rank}{likewise}: {first.message}"}))
    return notices


def merged_table(job: Job, name: str, layout: Layout) -> Table:
    rows = job.stacked(name)
    layout = layout.model_copy(update={"summary": ""})  # it speaks of one rank
    if not layout.merge:
        return Table(name, _with_rank(layout), rows)
    return Table(name, layout, rows if rows.empty else _merged(rows, layout))


def _with_rank(layout: Layout) -> Layout:
    columns = {"rank": "The rank.", **layout.columns}
    brief = tuple(dict.fromkeys(["rank", *layout.brief])) if layout.brief else ()
    # A plot or a few top rows of several ranks' rows, one after another, would mislead.
    return layout.model_copy(update={"columns": columns, "brief": brief, "screen_rows": 0, "plot": None})


def _merged(rows: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """The first column to be merged is each row's weight, and gives the order."""
    same = _numbers_of_equal_rows(rows[[column for column in layout.columns if column not in layout.merge]])
    frame = rows[~same.duplicated()].set_index(same[~same.duplicated()])
    weight = rows[next(iter(layout.merge))].astype(float)
    total = weight.groupby(same).sum()
    for column, how in layout.merge.items():
        if how == "share":
            frame[column] = 100 * total / total.sum()
        elif how == "per_count":
            frame[column] = total / rows["count"].groupby(same).sum()
        elif how == "mean":
            frame[column] = _weighted_mean(pd.to_numeric(rows[column]), weight, same)
        elif how != "any":
            values = pd.to_numeric(rows[column]).groupby(same)
            frame[column] = (values.sum(min_count=1) if how == "sum" else values.agg(how)).round(6)
    return frame.loc[total.sort_values(ascending=False, kind="stable").index]


def _numbers_of_equal_rows(keys: pd.DataFrame) -> pd.Series:
    if keys.columns.empty:
        return pd.Series(0, keys.index)
    # Shapes are lists, which cannot be grouped by as they are.
    comparable = keys.apply(lambda column: column.map(str, na_action="ignore") if column.dtype == object else column)
    return pd.Series(comparable.groupby(list(keys.columns), dropna=False, sort=False).ngroup())


def _weighted_mean(values: pd.Series, weight: pd.Series, same: pd.Series) -> pd.Series:
    weight_of_known = weight.where(values.notna()).groupby(same).sum()
    return (values * weight).groupby(same).sum(min_count=1) / weight_of_known
