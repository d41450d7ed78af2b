"""The plots that layouts ask for: a bar for each value of a column, cut into segments."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from tracelens_builtin.html.figures.layout import cut
from tracelens_core import Report, StackedBars
from tracelens_core.toolkit.cells import format_cell, heading, is_number
from tracelens_core.toolkit.contents import title_of
from tracelens_core.toolkit.headline import Row, table_rows

_MAX_PLOTS = 6
_MAX_BARS = 120
_MAX_SEGMENTS = 12
_MAX_LYING = 24
"""Up to this many bars lie one under another, each with its name. More stand side by side."""
_MAX_RARE = 30
"""Marked bars that are kept when the others are thinned."""
_LONGEST_NAME = 32
_STRAGGLER = (
    "A straggler is late, so its bar need not be long: the others get to each collective first, and their wait for it "
    "counts as their communication."
)


class Bar(NamedTuple):
    label: str
    mark: str
    shares: dict[str, float]
    """By segment, of the longest bar."""
    total: str
    tip: str


class Plot(NamedTuple):
    title: str
    axis: str
    bars: list[Bar]
    segments: list[str]
    marks: list[str]
    """The commonest first. It is empty text if most bars have none."""
    longest: str
    is_lying: bool
    in_all: int
    note: str


def plots(report: Report) -> dict[str, Plot]:
    """By table."""
    wanted = {name: layout.plot for name, layout in report.layouts.items() if layout.plot}
    made = {name: _plot(report, name, plot) for name, plot in wanted.items()}
    return dict([(name, plot) for name, plot in made.items() if plot][:_MAX_PLOTS])


def _plot(report: Report, table: str, plot: StackedBars) -> Plot | None:
    rows = table_rows(report, table)
    amounts = _amounts(plot, rows)
    if not (segments := _segments(amounts, by_size=bool(plot.segment))) or len(amounts) < 2:
        return None
    marks = _marks(report, plot, rows)
    mark_counts = Counter(marks.get(label, "") for label in amounts)
    shown = _thinned(amounts, marks, mark_counts)
    longest = max(amounts[label].total() for label in shown) or 1

    def text(amount: float) -> str:
        return format_cell(plot.values[0], {plot.values[0]: float(amount)})

    def bar(label: str) -> Bar:
        own = amounts[label]
        mark = marks.get(label, "")
        named = {name: own[name] for name in segments if own[name]}
        if others := sum(amount for name, amount in own.items() if name not in segments):
            named["others"] = named.get("others", 0) + others
        title = ", ".join(filter(None, [f"{heading(plot.bar)} {cut(label, _LONGEST_NAME)}", mark]))
        lines = [f"{title}: {text(own.total())}", *(f"{name}: {text(amount)}" for name, amount in named.items())]
        shares = {name: amount / longest for name, amount in named.items()}
        return Bar(cut(label, _LONGEST_NAME), mark, shares, text(own.total()), "\n".join(lines))

    return Plot(
        title=title_of(report, table).text,
        axis=heading(plot.bar),
        bars=[bar(label) for label in shown],
        segments=segments,
        marks=[mark for mark, _ in mark_counts.most_common()],
        longest=text(longest),
        is_lying=len(shown) <= _MAX_LYING,
        in_all=len(amounts),
        note=_STRAGGLER if "straggler" in mark_counts else "",
    )


def _amounts(plot: StackedBars, rows: list[Row]) -> dict[str, Counter[str]]:
    """By bar, and by segment."""
    amounts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for row in sorted(rows, key=lambda row: row[plot.bar] if is_number(row[plot.bar]) else 0):
        for column in plot.values[:1] if plot.segment else plot.values:
            name = cut(str(row[plot.segment]), _LONGEST_NAME) if plot.segment else heading(column)
            amounts[format_cell(plot.bar, row)][name] += max(row[column] or 0, 0)
    return amounts


def _segments(amounts: dict[str, Counter[str]], by_size: bool) -> list[str]:
    totals: Counter[str] = Counter()
    for own in amounts.values():
        totals.update(own)
    names = [name for name, total in (totals.most_common() if by_size else totals.items()) if total]
    return names if len(names) <= _MAX_SEGMENTS else list(dict.fromkeys([*names[: _MAX_SEGMENTS - 1], "others"]))


def _marks(report: Report, plot: StackedBars, rows: list[Row]) -> dict[str, str]:
    """By bar. Unless its layout says otherwise, a step is marked with its sort, such as decode."""
    if plot.mark:
        return {format_cell(plot.bar, row): mark_of(plot.mark, row) for row in rows}
    steps = table_rows(report, "steps") if plot.bar == "step" else []
    return {format_cell("step", row): cut((row["label"] or "").partition(" ")[0], _LONGEST_NAME) for row in steps}


def mark_of(column: str, row: Row) -> str:
    return heading(column) if row[column] is True else cut(format_cell(column, row), _LONGEST_NAME)


def _thinned(amounts: dict[str, Counter[str]], marks: dict[str, str], mark_counts: Counter[str]) -> list[str]:
    """Evenly spaced bars, the longest, and those with the rarest marks, such as one straggler of a thousand ranks."""
    labels = list(amounts)
    longest = max(labels, key=lambda label: amounts[label].total())
    usual = mark_counts.most_common(1)[0][0]
    unusual = [label for label in labels if marks.get(label, "") != usual]
    rarest = sorted(unusual, key=lambda label: mark_counts[marks.get(label, "")])[:_MAX_RARE]
    kept = {*labels[:: math.ceil(len(labels) / _MAX_BARS)], longest, *rarest}
    return [label for label in labels if label in kept]
