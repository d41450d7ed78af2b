"""What an output for reading, such as a page or a workbook, takes from a report."""

import re
from typing import NamedTuple

import pandas as pd

from tracelens_core.schema.report import Report
from tracelens_core.toolkit.headline import describe_limit, describe_subject, table_rows
from tracelens_core.toolkit.whatif_text import describe_answer

_TABLE_OPTION = re.compile(r" ?\(([^()]*?):? ?--table (\w+)[^()]*\)")


class Head(NamedTuple):
    title: str
    details: list[str]
    answer: str
    answer_leads: bool = False
    """It comes before the details, since they explain it."""


class Title(NamedTuple):
    text: str
    more: str = ""
    """Such as `3 more`."""
    more_in: str = ""
    """The table that has those."""


def head_of(report: Report) -> Head:
    title, *details = describe_subject(report)
    scenarios = table_rows(report, "whatif")
    summary = report.subject.summary
    if report.subject.kind in ("diff", "memory") and summary:
        return Head(title, [line for line in details if line != summary[0]], summary[0], answer_leads=True)
    if scenarios:
        answer, *more = [line for line in (*describe_answer(scenarios), describe_limit(report)) if line] or [""]
        return Head(title, [*more, *details], answer, answer_leads=True)
    return Head(title, details, describe_limit(report))


def title_of(report: Report, table: str) -> Title:
    return without_option(report.layouts[table].title)


def without_option(text: str) -> Title:
    """A text may send a terminal's user to another table, as in `(3 more: --table steps)`. A file has no options."""
    if not (option := _TABLE_OPTION.search(text)):
        return Title(text)
    return Title(text.replace(option[0], ""), more=option[1], more_in=option[2])


def filled_tables(report: Report) -> dict[str, pd.DataFrame]:
    """The tables for reading that have rows, each without the columns that hold nothing."""
    filled = {}
    for name, frame in report.tables.items():
        is_empty = frame.isna().all()
        if report.subject.time_column != "gpu_time_us" and {"host_time_us", "gpu_time_us"} <= set(frame.columns):
            is_empty["gpu_time_us"] = True
        if not is_empty.all() and not report.layouts[name].for_drawing:
            filled[name] = frame.loc[:, ~is_empty]
    return filled


def leading_tables(report: Report) -> dict[str, int]:
    """Those of the first screen, each with its number of rows there."""
    leading = {name: layout.screen_rows for name, layout in report.layouts.items() if layout.screen_rows}
    if len(devices := report.tables.get("timeline", ())) > 1 and "ranks" not in report.tables:
        leading = {"timeline": len(devices)} | leading
    if "diff_findings" in report.tables:  # the screen has it in words
        leading["diff_findings"] = len(report.tables["diff_findings"])
    return {name: rows for name, rows in leading.items() if len(report.tables[name])}
