"""The page's tables: the first rows of some near the top, and all of them at the end."""

from collections.abc import Container, Iterable
from dataclasses import replace
from typing import NamedTuple

import pandas as pd
from markupsafe import Markup

from tracelens_builtin.html.figures.columns import Column, describe_column, shown_columns
from tracelens_builtin.html.figures.rows import Extras, markup
from tracelens_core import Report
from tracelens_core.toolkit.cells import rows_of
from tracelens_core.toolkit.contents import Title, filled_tables, leading_tables, title_of
from tracelens_core.toolkit.headline import Row, run_facts, table_rows
from tracelens_core.toolkit.top_ops import top_ops

MAX_ROWS = 1000
_MAX_LEADING_ROWS = 30
_MAX_MARKED_ROWS = 8
_TOP_OPS = 8
_TOP_IDLE_ROWS = 5
_MIN_IDLE_SHARE = 0.05
"""Of the run, for its causes to be listed under the timeline."""
_MAX_POINTS = 300
_WIDEST_RANGE = 1e5
"""On the roofline. Ops that are slower than the fastest by more would squeeze the others into a corner."""


class PageTable(NamedTuple):
    name: str
    title: Title
    columns: list[Column]
    rows: list[Markup]
    in_all: int


def whole_tables(report: Report, room: int, gaps: Container[int]) -> list[PageTable]:
    """The small tables go first, and leave what they do not use of the room to the large ones.

    `gaps` has the rows of `idle` that the timeline can show.
    """
    frames = filled_tables(report)
    made = {}
    waiting = sorted(frames, key=lambda name: frames[name].head(MAX_ROWS).size)
    for done, name in enumerate(waiting):
        rows = rows_of(report.tables[name].head(MAX_ROWS))
        points = on_roofline(report) if name == "ops" else ()
        extras = [_links(index, points, gaps if name == "idle" else ()) for index in range(len(rows))]
        table = _table(report, name, rows, frames[name].columns, extras)
        allowance = room // (len(waiting) - done)
        fitting = []
        for line in table.rows:
            if (allowance := allowance - len(line.encode())) < 0:
                break
            fitting.append(line)
            room -= len(line.encode())
        made[name] = table._replace(rows=fitting)
    return [made[name] for name in frames if made[name].columns]


def first_rows_of_tables(report: Report) -> list[PageTable]:
    """The tables of the first screen, with the rows that they have there and any that their plots mark."""
    made = []
    frames = filled_tables(report)
    for name, count in leading_tables(report).items():
        if name not in frames:
            continue
        layout = report.layouts[name]
        frame = report.tables[name]
        count = min(count, _MAX_LEADING_ROWS)
        rows = rows_of(frame.head(count))
        if mark := layout.plot and layout.plot.mark:
            rows += [row for row in rows_of(frame.iloc[count:]) if row[mark] is True][:_MAX_MARKED_ROWS]
        changes = [row.get("delta_us") or 0 for row in rows]
        largest = max(map(abs, changes)) or 1
        extras = [
            Extras(change=change / largest, is_marked=row.get(mark or "") is True)
            for row, change in zip(rows, changes, strict=True)
        ]
        columns = [column for column in layout.brief or layout.columns if column in frames[name].columns]
        made.append(_table(report, name, rows, columns, extras))
    return made


def top_idle_table(report: Report, gaps: Container[int]) -> PageTable | None:
    """None for a report that was saved without gaps, whose idle time was not yet counted over the run."""
    run = run_facts(report)
    rows = [row for row in table_rows(report, "idle")[:_TOP_IDLE_ROWS] if row["cause"] != "outside_run"]
    if not gaps or not rows or not run or run.idle_us < _MIN_IDLE_SHARE * run.us:
        return None
    extras = [_links(index, (), gaps) for index in range(len(rows))]
    return _table(report, "idle", rows, report.layouts["idle"].columns, extras)


def ranked_ops(report: Report) -> list[Row]:
    """The top ops, each with its `row` of the table `ops`."""
    if not len(ops := report.tables.get("ops", pd.DataFrame())):
        return []
    return top_ops(replace(report, tables=report.tables | {"ops": ops.assign(row=range(len(ops)))}), _TOP_OPS)


def top_ops_table(report: Report, ranked: list[Row]) -> PageTable | None:
    if not ranked:
        return None
    rows = [op | {"note": op["note"] if op["tflops_per_s"] or op["tb_per_s"] else None} for op in ranked]
    points = on_roofline(report)
    extras = [_links(op["row"], points, ())._replace(number=number) for number, op in enumerate(ranked, 1)]
    layout = report.layouts["ops"]
    wanted = ["name", report.subject.time_column, "pct_time", "category", *(layout.brief or layout.columns), "note"]
    columns = [column for column in dict.fromkeys(wanted) if column in layout.columns]
    return _table(report, "ops", rows, columns, extras)._replace(title=Title("Top ops"))


def small_table(title: str, rows: list[Row]) -> PageTable:
    """Of text that is in no table of the report."""
    columns = list(rows[0])
    lines = [markup(columns, row, Extras()) for row in rows]
    return PageTable("", Title(title), [Column(column, "", "") for column in columns], lines, len(rows))


def on_roofline(report: Report) -> dict[int, Row]:
    """The ops that have a point there, by their row."""
    rows = rows_of(report.tables["ops"].head(MAX_ROWS)) if "ops" in report.tables else []
    rated = [(n, op) for n, op in enumerate(rows) if (op["flops_per_byte"] or 0) > 0 and (op["tflops_per_s"] or 0) > 0]
    fastest = max((op["tflops_per_s"] for _, op in rated), default=0)
    return {row: op for row, op in rated[:_MAX_POINTS] if op["tflops_per_s"] * _WIDEST_RANGE > fastest}


def _links(index: int, points: Container[int], gaps: Container[int]) -> Extras:
    return Extras(point=index if index in points else None, gap=index if index in gaps else None)


def _table(report: Report, name: str, rows: list[Row], wanted: Iterable[str], extras: list[Extras]) -> PageTable:
    layout = report.layouts[name]
    columns = shown_columns(layout, wanted, rows)
    described = [describe_column(layout, column, rows) for column in columns]
    lines = [markup(columns, row, own) for row, own in zip(rows, extras, strict=True)] if columns else []
    return PageTable(name, title_of(report, name), described, lines, len(report.tables[name]))
