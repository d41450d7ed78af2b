"""The default screen, and single tables."""

import math
from itertools import zip_longest
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from tracelens_builtin.terminal.lines import Lines, footnotes, grid, notice_lines, print_lines, table_lines, wrapped
from tracelens_core import Report, View
from tracelens_core.toolkit import commands, whatif_text
from tracelens_core.toolkit.breakdown import Breakdown, category_breakdown, run_breakdown
from tracelens_core.toolkit.cells import printable
from tracelens_core.toolkit.headline import describe_limit, describe_subject, run_facts, table_rows
from tracelens_core.toolkit.options import SCREEN_ROWS
from tracelens_core.toolkit.plan_text import describe_instance, describe_outcome, describe_saving, has_plan
from tracelens_core.toolkit.text import cut_at_word, format_share, format_time
from tracelens_core.toolkit.top_ops import top_ops

_WIDEST_SCREEN = 140
_TOP_CATEGORIES = 6
_TOP_FINDINGS = 3
_TOP_OPS = 5
_TOP_NOTICES = 2
_FEWER_OPS = 3
_FEWER_NOTICES = 1
"""Ops and notices make room for several findings, and ops for further tables too."""
_MIN_IN_LEGEND = 0.01


class _Look(NamedTuple):
    block: str
    colour: str


_LOOKS = {
    "compute": _Look("█", "green"),
    "communication": _Look("▓", "magenta"),
    "copy": _Look("▒", "cyan"),
    "host": _Look("░", "yellow"),
    "launch": _Look("·", "bright_black"),
    "unexplained": _Look("?", "red"),
    "exposed comm": _Look("▓", "magenta"),
    "exposed memcpy": _Look("▒", "cyan"),
    "idle": _Look("░", "bright_black"),
}


def print_text(report: Report, view: View) -> None:
    if view.table == "notices":
        _print_notices(report, commands.console())
    elif view.table:
        _print_table(report, view.table, commands.console(), SCREEN_ROWS if view.top is None else view.top)
    else:
        _print_screen(report, commands.console())


def _print_screen(report: Report, console: Console) -> None:
    width = min(console.width, _WIDEST_SCREEN)
    kind = report.subject.kind
    warnings = [notice for notice in report.notices if notice.severity == "warning"]
    outcome = describe_outcome(report)
    others = [notice for notice in report.notices if notice.severity != "warning" and notice.message != outcome]
    has_ops = kind in ("trace", "job")
    has_long_plan = len(report.tables.get("findings", ())) > 1
    top_notices = _FEWER_NOTICES if has_long_plan else _TOP_NOTICES
    print_lines(
        console,
        [*_header(report, width), *notice_lines(warnings, width)],
        _limit(report, width),
        *([_categories(report, width), _ops(report, width, has_long_plan)] if has_ops else []),
        _what_if(report, width) if kind == "whatif" else [],
        *(
            table_lines(report, name, layout.screen_rows, width)
            for name, layout in report.layouts.items()
            if layout.screen_rows
        ),
        notice_lines(others, width, top_notices if has_ops else None),
        _findings(report, width, _TOP_FINDINGS) if has_ops else [],
    )


def _print_table(report: Report, name: str, console: Console, top: int) -> None:
    width = console.width
    top = top or len(report.tables[name])
    body = (
        _findings(report, width, top) if name == "findings" else table_lines(report, name, top, width, with_notes=True)
    )
    warnings = [notice for notice in report.notices if notice.severity == "warning"]
    print_lines(console, notice_lines(warnings, width), list(body) or [Text(f"{name}: no rows")])


def _print_notices(report: Report, console: Console) -> None:
    print_lines(console, list(notice_lines(report.notices, console.width)) or [Text("No notices.")])


def _header(report: Report, width: int) -> Lines:
    title, *details = describe_subject(report)
    yield from wrapped(title, width, style="bold")
    for number, line in enumerate(details):
        is_answer = report.subject.kind == "diff" and number == 0
        yield from wrapped(line, width, style="bold cyan" if is_answer else "")


def _limit(report: Report, width: int) -> Lines:
    yield from wrapped(describe_limit(report), width, style="bold")
    if parts := run_breakdown(report):
        yield from _bar(parts, width)
    if len(table_rows(report, "timeline")) > 1 and "ranks" not in report.tables:
        yield from table_lines(report, "timeline", 8, width)


def _bar(parts: Breakdown, width: int) -> Lines:
    label = f"{parts.title}  "
    whole = parts.whole_us
    bar = Text.assemble((label, "bold"))
    legends = [Text()]
    done = 0.0
    for part, us in parts.times_us.items():
        done += us
        block, colour = _LOOKS[part]
        bar.append(block * (len(label) + round(done / whole * (width - len(label))) - len(bar)), colour)
        if us >= _MIN_IN_LEGEND * whole:
            entry = Text.assemble((block, colour), f" {part} {format_time(us)} ({format_share(us, whole)})")
            if len(legends[-1]) + 2 + len(entry) > width:
                legends.append(Text())
            legends[-1] = Text("  ").join(filter(None, [legends[-1], entry]))
    yield bar
    yield from legends


def _categories(report: Report, width: int) -> Lines:
    if not (categories := category_breakdown(report)):
        return
    title, times, whole = categories
    named = [(cut_at_word(printable(name), 14), us) for name, us in times.items()]
    if len(named) > _TOP_CATEGORIES:
        rest = named[_TOP_CATEGORIES - 1 :]
        named[_TOP_CATEGORIES - 1 :] = [(f"{len(rest)} more", sum(us for _, us in rest))]
    across = 2 if width >= 90 else 1
    room = width // across - 34
    largest = max((us for _, us in named), default=1)
    cells = [
        Text.assemble(
            f"{name:<14} {format_time(us):>9} {format_share(us, whole):>6} ",
            (f"{'■' * round(room * us / largest):<{max(room + 2, 1)}}", "blue"),
        )
        for name, us in named
    ]
    yield Text(title, "bold")
    down = math.ceil(len(cells) / across)
    for left, right in zip_longest(cells[:down], cells[down:], fillvalue=Text()):
        line = left + right
        line.rstrip()
        yield line


def _ops(report: Report, width: int, has_long_plan: bool) -> Lines:
    has_more_tables = any(layout.screen_rows for layout in report.layouts.values())
    if "ops" not in report.tables or not (
        rows := top_ops(report, _FEWER_OPS if has_more_tables or has_long_plan else _TOP_OPS)
    ):
        return
    layout = report.layouts["ops"]
    columns = list(layout.brief or layout.columns)
    notes = footnotes(rows, columns)
    yield from grid(rows, [*columns, ""] if notes else columns, width, "Top ops")
    yield from wrapped("; ".join(notes), width, style="dim")


def _findings(report: Report, width: int, top: int) -> Lines:
    rows = table_rows(report, "findings")
    if not has_plan(report):
        return
    how = "simulated" if run_facts(report) else "estimates"
    more = f"; {len(rows) - top} more: --table findings" if len(rows) > top else ""
    yield Text.assemble(("What to change first", "bold"), (f" (savings are {how}{more})" if rows else "", "dim"))
    for number, row in enumerate(rows[:top], 1):
        instance = describe_instance(report, row)
        yield from wrapped(f"{row['title']}: {describe_saving(report, row)}", width, f"{number}. ", "bold cyan")
        yield from wrapped(f"at {row['where']}" + (f" · see {instance}" if instance else ""), width, "   ", "dim")
        yield from wrapped(f"{row['evidence']} {row['advice']}", width, "   ")
    yield from wrapped(describe_outcome(report), width, style="bold" if rows else "")


def _what_if(report: Report, width: int) -> Lines:
    """The answer; and without a scenario a row per target, so that it shows where each gain flattens."""
    rows = table_rows(report, "whatif")
    if not rows:
        return
    answer, *details = whatif_text.describe_answer(rows)
    yield from wrapped(answer, width, style="bold cyan")
    if rows[0]["target"] is not None:
        lines = whatif_text.results_by_target(rows)
        yield from grid(lines, list(lines[0]), width, whatif_text.describe_base(rows[0]))
    for line in details:
        yield from wrapped(line, width, style="dim")
