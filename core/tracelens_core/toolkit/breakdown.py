"""How the time divides, as every rendering shows it: by the part of the run, and by category."""

from typing import NamedTuple

from tracelens_core.schema.report import Report
from tracelens_core.toolkit.headline import run_facts, table_rows
from tracelens_core.util.text import format_time

_PATH_PARTS = ("compute", "communication", "copy", "host", "launch", "unexplained")
_TIMELINE_PARTS = ("compute", "exposed comm", "exposed memcpy", "idle")
_NOTICEABLY_MORE = 1.01


class Breakdown(NamedTuple):
    title: str
    times_us: dict[str, float]
    whole_us: float
    """What each time is a share of."""


def run_breakdown(report: Report) -> Breakdown | None:
    """The critical path; or for a report that was saved without one, the timeline of its one device."""
    if "critical_path" in report.tables and not report.subject.on_host and (run := run_facts(report)):
        on_path = {row["part"]: row["time_us"] / run.ranks for row in table_rows(report, "critical_path")}
        name = "Run"
        times = {part: on_path.get(part, 0) for part in _PATH_PARTS}
    elif len(rows := table_rows(report, "timeline")) == 1 and rows[0]["span_us"]:
        name = "Timeline"
        times = {part: rows[0][f"{part.replace(' ', '_')}_us"] for part in _TIMELINE_PARTS}
    else:
        return None
    whole = sum(times.values())
    return Breakdown(f"{name} {format_time(whole)}", times, whole) if whole else None


def category_breakdown(report: Report) -> Breakdown | None:
    """Largest first. Where the report has a run, the times are those within it."""
    if not (rows := table_rows(report, "categories")):
        return None
    run = run_facts(report)
    time = report.subject.time_column
    what = report.subject.time_name[0].upper() + report.subject.time_name[1:]
    total = sum(row[time] for row in rows)
    title = f"{what} {format_time(total)}"
    whole = total
    if run and all(row.get("in_run_us") is not None for row in rows):
        time = "in_run_us"
        in_run = sum(row["in_run_us"] for row in rows)
        whole = in_run
        outside = f" ({format_time(total - in_run)} more lies outside it)" if total > _NOTICEABLY_MORE * in_run else ""
        title = f"{what} in the run {format_time(in_run)}{outside}"
    largest_first = sorted(rows, key=lambda row: -row[time])
    return Breakdown(title, {row["category"]: row[time] for row in largest_first if row[time]}, whole)
