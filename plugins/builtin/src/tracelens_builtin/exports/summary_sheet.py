"""The lines of a workbook's first sheet, which answers as the first screen does."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from tracelens_core import Report
from tracelens_core.toolkit.cells import is_number, rows_of
from tracelens_core.toolkit.contents import filled_tables, head_of, leading_tables, title_of
from tracelens_core.toolkit.headline import Row, run_facts, table_rows
from tracelens_core.toolkit.plan_text import describe_instance, describe_outcome, has_plan

_USUAL_TABLES = {"whatif": 30, "critical_path": 6, "timeline": 8, "categories": 20}
"""After those of the first screen, each with its most rows."""
_MAX_FINDINGS = 20


class Line(NamedTuple):
    values: Sequence[Any] = ()
    style: Literal["", "title", "bold", "header", "wrapped"] = ""
    numeric_places: Sequence[int] = ()
    """Of a header: the columns under it that hold numbers."""
    category: str | None = None
    """Whose colour its first cell gets."""


def summary_lines(report: Report) -> Iterator[Line]:
    head = head_of(report)
    yield Line([head.title], "title")
    if head.answer:
        yield Line([head.answer], "bold")
    yield from (Line([line]) for line in head.details)
    yield from (Line([f"Warning: {notice.message}"]) for notice in report.notices if notice.severity == "warning")
    yield from _plan(report)

    frames = filled_tables(report)
    for name, most_rows in (leading_tables(report) | _USUAL_TABLES).items():
        if name in frames:
            columns = [
                column for column in report.layouts[name].brief or frames[name].columns if column in frames[name]
            ]
            yield from _table(title_of(report, name).text, rows_of(frames[name][columns].head(most_rows)))

    yield Line()
    yield from (Line([f"Info: {notice.message}"]) for notice in report.notices if notice.severity != "warning")


def _plan(report: Report) -> Iterator[Line]:
    run = run_facts(report)
    rows = [
        {
            "title": finding["title"],
            "saving_us": finding["saving_us"],
            "saving_per_step_us": finding["saving_us"] / run.steps if run and run.steps else None,
            "pct_span": finding["pct_span"],
            "where": finding["where"],
            "instance": describe_instance(report, finding) or None,
            "advice": finding["advice"],
        }
        for finding in table_rows(report, "findings")[:_MAX_FINDINGS]
    ]
    if rows:
        yield from _table(report.layouts["findings"].title, rows, "wrapped")
    if has_plan(report):
        yield Line([describe_outcome(report)], "bold")


def _table(title: str, rows: list[Row], style: Literal["", "wrapped"] = "") -> Iterator[Line]:
    columns = [column for column in (rows[0] if rows else ()) if any(row[column] is not None for row in rows)]
    numeric = [place for place, column in enumerate(columns) if any(is_number(row[column]) for row in rows)]
    yield from (Line(), Line([title], "bold"), Line(columns, "header", numeric))
    for row in rows:
        category = row["category"] if columns[:1] == ["category"] else None
        yield Line([row[column] for column in columns], style, category=category)
