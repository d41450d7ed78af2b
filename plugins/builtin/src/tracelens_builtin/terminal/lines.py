"""Lines of text and tables for a terminal. All text is passed as `Text`, so rich never reads it as markup."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from tracelens_core import Notice, Report
from tracelens_core.toolkit.cells import format_cell, heading, is_number, printable, rows_of
from tracelens_core.toolkit.text import counted, format_time

_GAP = 2
_NARROWEST_TEXT = 8
_KEPT_END = {"module": 1, "name": 0.4}
"""The share of a shortened cell that goes to its end, which is where similar names differ."""


def grid(rows: list[dict[str, Any]], columns: Sequence[str], width: int, title: str | None = None) -> list[Text]:
    """A line of headings, then a line per row. Empty columns are left out, and `title` stands for the first heading."""
    cells = {column: [format_cell(column, row) for row in rows] for column in columns}
    shown = [column for column in columns if any(cells[column])]
    headings = {column: printable(heading(column)) for column in shown}
    if title and shown:
        headings[shown[0]] = printable(title)
    numeric = {column for column in shown if any(is_number(row[column]) for row in rows)}
    widths = {column: max(map(cell_len, [headings[column], *cells[column]])) for column in shown}
    _fit(widths, numeric, width)

    def line(texts: dict[str, str], style: str = "") -> Text:
        parts = (_padded(texts[c], size, c in numeric, _KEPT_END.get(c, 0)) for c, size in widths.items())
        return Text((" " * _GAP).join(parts).rstrip(), style)

    return [line(headings, "bold"), *(line({column: cells[column][i] for column in shown}) for i in range(len(rows)))]


def _fit(widths: dict[str, int], numeric: set[str], width: int) -> None:
    for column in widths:
        widths[column] = min(widths[column], width)
    while len(widths) > 1 and sum(widths.values()) + _GAP * (len(widths) - 1) > width:
        widest = max(
            (column for column in widths if column not in numeric),
            key=widths.__getitem__,
            default=None,
        )
        if widest and widths[widest] > _NARROWEST_TEXT:
            widths[widest] -= 1
        else:
            widths.popitem()


def _padded(text: str, size: int, to_right: bool, kept_end: float) -> str:
    if cell_len(text) > size:
        text = text.removeprefix("aten::").rpartition("evaluate_function: ")[2].removeprefix("torch::autograd::")
    if cell_len(text) > size:
        tail = int((size - 1) * kept_end)
        return set_cell_size(text, size - 1 - tail) + "…" + set_cell_size(text[::-1], tail)[::-1]
    padding = " " * (size - cell_len(text))
    return padding + text if to_right else text + padding


Lines = Iterable[Text]
_MAX_WRAPPED_LINES = 8


def print_lines(console: Console, *sections: Lines) -> None:
    filled = [Text("\n").join(lines) for section in sections if (lines := list(section))]
    console.print(Text("\n\n").join(filled), soft_wrap=True)


def wrapped(text: str, width: int, first: str = "", style: str = "") -> Iterator[Text]:
    wrapper = textwrap.TextWrapper(width, first, " " * len(first), max_lines=_MAX_WRAPPED_LINES, break_on_hyphens=False)
    return (Text(line, style) for line in wrapper.wrap(printable(text)))


def notice_lines(notices: Sequence[Notice], width: int, most: int | None = None) -> Lines:
    for notice in notices[:most]:
        is_warning = notice.severity == "warning"
        yield from wrapped(notice.message, width, "! " if is_warning else "· ", "yellow" if is_warning else "dim")
    if most and len(notices) > most:
        yield Text(f"· {counted(len(notices) - most, 'more notice')}: --table notices", "dim")


def table_lines(report: Report, name: str, top: int, width: int, with_notes: bool = False) -> Lines:
    frame, layout = report.tables[name], report.layouts[name]
    if not (rows := rows_of(frame.head(top))):
        return
    columns = list(layout.brief or layout.columns)
    notes = footnotes(rows, columns) if with_notes else []
    more = f" (first {top} of {len(frame):,}: --table {name} --top 0)" if len(frame) > top else ""
    yield Text.assemble((printable(layout.title), "bold underline"), (_base_of_shares(report, name) + more, "dim"))
    yield from grid(rows, [*columns, ""] if notes else columns, width)
    for note in notes:
        yield from wrapped(note, width, style="dim")


def _base_of_shares(report: Report, name: str) -> str:
    """The first screen's shares are of the time in the run, so a table says what its own are of."""
    if name not in ("categories", "ops", "kernels", "modules") or "categories" not in report.tables:
        return ""
    subject = report.subject
    return f" in all {format_time(report.tables['categories'][subject.time_column].sum())} of {subject.time_name}"


def footnotes(rows: list[dict[str, Any]], columns: list[str]) -> list[str]:
    """Marks the rows whose rates rest on an assumption, in a column with no name. Returns the notes."""
    marks: dict[str, str] = {}
    for row in rows:
        has_rate = any(row.get(rate) is not None for rate in ("tflops_per_s", "tb_per_s"))
        note = row.get("note") if has_rate and "note" not in columns else None
        row[""] = marks.setdefault(str(note), f"({len(marks) + 1})") if note else None
    return [f"{mark} {note}" for note, mark in marks.items()]
