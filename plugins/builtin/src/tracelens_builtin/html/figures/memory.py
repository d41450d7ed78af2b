"""Memory over time, with its peak, its steps and its passes."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

from tracelens_builtin.html.figures.layout import Tick, cut, round_values
from tracelens_core import Report
from tracelens_core.toolkit.headline import Row, table_rows
from tracelens_core.toolkit.memory import CPU, format_bytes
from tracelens_core.toolkit.text import format_time

_MAX_DEVICES = 8
_MAX_POINTS = 2500
_KEYBOARD_STOPS = 60
_HEADROOM = 1.05
_MIN_HOST_BYTES = 100_000_000
_MIN_SWING = 0.1
"""Of its peak. A curve that moves less is flat."""


class Level(NamedTuple):
    """It holds from its moment until the next one's."""

    moment: float
    """Microseconds from the first record; or without times, its index."""
    allocated: int
    reserved: int | None


class Mark(NamedTuple):
    name: str
    left: float
    width: float


class Curve(NamedTuple):
    title: str
    allocated: list[tuple[float, float]]
    reserved: list[tuple[float, float]]
    peak: tuple[float, float]
    peak_text: str
    steps: list[Mark]
    passes: list[Mark]
    out_of_memory: list[float]
    x_ticks: list[Tick]
    x_title: str
    y_ticks: list[Tick]
    for_tips: dict[str, Any]


class Memory(NamedTuple):
    curves: list[Curve]
    left_out: int


def curves(report: Report) -> Memory | None:
    rows = _by_device(report, "memory_curve")
    by_device = {title: _levels(own) for title, own in rows.items()}
    peaks = {title: max(level.allocated for level in levels) for title, levels in by_device.items() if levels}
    fullest = sorted((title for title in peaks if peaks[title] > 0), key=lambda title: -peaks[title])
    of_host = {title for title in fullest if title.endswith((CPU, "host memory"))}
    wanted = [title for title in fullest if title not in of_host or peaks[title] >= _MIN_HOST_BYTES]
    if not wanted and report.subject.kind == "memory":
        wanted = fullest
    elif not wanted and report.subject.on_host:
        wanted = [title for title in fullest if _moves(by_device[title])]
    drawn = [_curve(report, title, by_device[title], bool(_moments_us(rows[title]))) for title in wanted[:_MAX_DEVICES]]
    return Memory(drawn, len(wanted[_MAX_DEVICES:])) if drawn else None


def _by_device(report: Report, table: str) -> defaultdict[str, list[Row]]:
    by_device: defaultdict[str, list[Row]] = defaultdict(list)
    for row in table_rows(report, table):
        whose = (f"{column} {row[column]}" for column in ("rank", "device") if row.get(column) is not None)
        by_device[cut(", ".join(whose), 60)].append(row)
    return by_device


def _levels(rows: list[Row]) -> list[Level]:
    rows = [row for row in rows if row.get("allocated_bytes") is not None]
    moments = _moments_us(rows) or range(len(rows))
    levels = [
        Level(moment, row["allocated_bytes"], row.get("reserved_bytes"))
        for moment, row in zip(moments, rows, strict=True)
    ]
    return sorted(levels, key=lambda level: level.moment)


def _moments_us(rows: list[Row]) -> list[float] | None:
    if all(row.get("at_us") is not None for row in rows):
        return [row["at_us"] for row in rows]
    if all(row.get("time_ns") is not None for row in rows):  # as earlier releases saved it
        first_ns = min(row["time_ns"] for row in rows)
        return [(row["time_ns"] - first_ns) / 1000 for row in rows]
    return None


def _moves(levels: list[Level]) -> bool:
    sizes = [level.allocated for level in levels]
    return max(sizes) - min(sizes) >= _MIN_SWING * max(sizes)


def _curve(report: Report, title: str, levels: list[Level], has_times: bool) -> Curve:
    length = levels[-1].moment or 1
    top = _HEADROOM * max(max(level.allocated, level.reserved or 0) for level in levels)
    peak = max(levels, key=lambda level: level.allocated)
    if len(levels) > _MAX_POINTS:
        levels = _highest_of_parts(levels, length, _MAX_POINTS)
    steps, passes = _marks(_by_device(report, "memory_marks")[title], length)
    errors_us = [row.get("at_us") for row in _by_device(report, "memory_oom")[title]]
    stops = list(dict.fromkeys([*_highest_of_parts(levels, length, _KEYBOARD_STOPS), levels[-1]]))
    return Curve(
        title=title,
        allocated=_corners([(level.moment, level.allocated) for level in levels], length, top),
        reserved=_corners([(level.moment, level.reserved) for level in levels], length, top),
        peak=(peak.moment / length, peak.allocated / top),
        peak_text=_describe_peak(peak, has_times, _by_device(report, "memory")[title]),
        steps=steps,
        passes=passes,
        out_of_memory=[us / length for us in errors_us if us is not None],
        x_ticks=[
            Tick(moment / length, format_time(moment) if has_times else f"{moment:,.0f}")
            for moment in round_values(length)
            if has_times or moment % 1 == 0
        ],
        x_title="time from the first record" if has_times else "in order; no times were recorded",
        y_ticks=[Tick(size / top, format_bytes(round(size))) for size in round_values(top)],
        for_tips={"levels": levels, "stops": stops, "length": length, "top": top, "hasTimes": has_times},
    )


def _describe_peak(peak: Level, has_times: bool, overviews: list[Row]) -> str:
    parts = [f"Peak {format_bytes(peak.allocated)}" + (f" at {format_time(peak.moment)}" if has_times else "")]
    for overview in overviews[:1]:
        parts += [] if overview.get("step") is None else [f"step {overview['step']}"]
        parts += filter(None, [overview.get("pass")])
    return cut(", ".join(parts), 100)


def _marks(rows: list[Row], length: float) -> tuple[list[Mark], list[Mark]]:
    """The steps, and the passes."""
    steps: list[Mark] = []
    passes: list[Mark] = []
    for row in rows:
        name = cut(row["pass"] or f"step {row['step']}", 32)
        mark = Mark(name, row["start_us"] / length, (row["end_us"] - row["start_us"]) / length)
        (passes if row["pass"] else steps).append(mark)
    return steps, passes


def _highest_of_parts(levels: list[Level], length: float, parts: int) -> list[Level]:
    highest: dict[int, Level] = {}
    for level in levels:
        part = math.floor(level.moment / length * parts)
        if part not in highest or level.allocated > highest[part].allocated:
            highest[part] = level
    return list(highest.values())


def _corners(sizes: list[tuple[float, int | None]], length: float, top: float) -> list[tuple[float, float]]:
    """Each size holds until the next, so only the moments at which it changes are needed."""
    points: list[tuple[float, float]] = []
    for moment, size in sizes:
        if size is not None and (not points or size / top != points[-1][1]):
            points.append((moment / length, size / top))
    return points
