"""The `whatif` table: a small chart for each target, or for one scenario the step before and after."""

from collections import defaultdict
from typing import NamedTuple

from tracelens_builtin.html.figures.layout import Tick, cut, round_values
from tracelens_builtin.html.figures.tables import PageTable, small_table
from tracelens_core import Report
from tracelens_core.toolkit import whatif_text
from tracelens_core.toolkit.colours import colour_of
from tracelens_core.toolkit.headline import Row, table_rows
from tracelens_core.toolkit.text import format_change, format_time

_COLOUR_NAMES = {"kernels": "compute", "copies": "memcpy"}
_LONGEST_LABEL = 60
_X_TICKS = [Tick(0, "1x"), Tick(1 / 4, "1.33x"), Tick(1 / 2, "2x"), Tick(3 / 4, "4x"), Tick(1, "gone")]
"""The axis is the share of the target's time that is removed. Against that, a gain is straight until a limit moves."""
_MIN_LARGE_SHARE = 0.25
"""Of the largest gain. Smaller ones would lie flat on its scale, and get another."""
_MIN_TOP_PCT = 5
"""So that a gain of nearly nothing does not fill the chart."""


class Point(NamedTuple):
    x: float
    y: float
    tip: str


class Curve(NamedTuple):
    name: str
    colour: str
    points: list[Point]
    """Empty if it gains nothing."""
    enough: Point | None
    """Where it stops paying."""
    ending: str


class Scale(NamedTuple):
    curves: list[Curve]
    y_ticks: list[Tick]


class Survey(NamedTuple):
    scales: list[Scale]
    """The curves of large gains, and of small ones. A report that was saved without their points has neither."""
    x_ticks: list[Tick]
    table: PageTable


class WhatIf(NamedTuple):
    times: whatif_text.Times
    """Of the first scenario."""
    survey: Survey | None


def what_if(report: Report) -> WhatIf | None:
    scenarios = table_rows(report, "whatif")
    if not scenarios or not (times := whatif_text.times_of(scenarios[0])).base_us:
        return None
    is_survey = scenarios[0]["target"] is not None
    return WhatIf(times, _survey(scenarios, table_rows(report, "whatif_curves")) if is_survey else None)


def _survey(scenarios: list[Row], points: list[Row]) -> Survey:
    by_target: defaultdict[str, list[Row]] = defaultdict(list)
    for point in points:
        by_target[point["target"]].append(point)
    gains = {target: max(point["pct_saved"] for point in own) for target, own in by_target.items()}
    min_large_pct = _MIN_LARGE_SHARE * max(gains.values(), default=0)
    groups: defaultdict[bool, list[str]] = defaultdict(list)
    for target, gain in gains.items():
        groups[gain < min_large_pct].append(target)

    of_target = {scenario["target"]: scenario for scenario in scenarios}
    scales = []
    for _, targets in sorted(groups.items()):
        top_pct = max(_MIN_TOP_PCT, *(gains[target] for target in targets))
        curves = [_curve(of_target[target], by_target[target], top_pct) for target in targets]
        scales.append(Scale(curves, [Tick(pct / top_pct, f"{pct:g}%") for pct in round_values(top_pct)]))
    table = small_table(whatif_text.describe_base(scenarios[0]), whatif_text.results_by_target(scenarios))
    return Survey(scales, _X_TICKS, table)


def _curve(scenario: Row, rows: list[Row], top_pct: float) -> Curve:
    target = cut(scenario["target"], _LONGEST_LABEL)
    points = {row["factor"]: _point(target, row, top_pct) for row in rows}
    factor = scenario["enough_factor"]
    if not factor:
        ending = "Keeps paying"
    elif factor == 1:
        ending = "Gains nothing"
    else:
        ending = f"Stops paying at {factor:.3g}x ({format_change(-scenario['pct_enough'])})"
    if scenario["reason"]:
        ending = f"{ending if factor else 'Gains little'}: {cut(scenario['reason'], 200)}"
    colour = colour_of(_COLOUR_NAMES.get(target, target.removeprefix("category:")))
    if factor == 1:
        return Curve(target, colour, [], None, ending)
    return Curve(target, colour, list(points.values()), points.get(factor) if factor else None, ending)


def _point(target: str, row: Row, top_pct: float) -> Point:
    change = f"{row['factor']:.3g}x as fast" if row["factor"] else "removed"
    tip = f"{target} {change}\n{format_time(row['new_us'])} ({format_change(-row['pct_saved'])})"
    return Point(row["pct_removed"] / 100, max(row["pct_saved"], 0) / top_pct, tip)
