"""Each op's rate against its arithmetic intensity, under the device's roofs."""

from collections import defaultdict
from typing import NamedTuple

from tracelens_builtin.html.figures.layout import LogAxis, Tick, cut, spread
from tracelens_builtin.html.figures.tables import on_roofline
from tracelens_core import GpuSpec, Report
from tracelens_core.toolkit.cells import format_cell, heading
from tracelens_core.toolkit.headline import Row, table_rows
from tracelens_core.toolkit.text import counted, format_share

_MIN_MATRIX_INTENSITY = 4
"""FLOPs per byte. An op with less is far from any matrix roof, so its precision's need not be drawn."""
_SMALLEST_RADIUS = 3
_LARGEST_RADIUS = 16
_LABEL_GAP = 0.06
_LONGEST_LINE = 80


class Point(NamedTuple):
    row: int
    """Of the table `ops`."""
    x: float
    y: float
    radius: float
    category: str
    tip: str


class Label(NamedTuple):
    number: int
    """Its op's place among the top ops."""
    text: str
    point: Point
    y: float


class Roof(NamedTuple):
    text: str
    corners: list[tuple[float, float]]


class Roofline(NamedTuple):
    points: list[Point]
    """The costliest first."""
    labels: list[Label]
    roofs: list[Roof]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    categories: list[str]
    caption: str


def roofline(report: Report, top_ops: list[Row]) -> Roofline | None:
    if not (drawn := on_roofline(report)):
        return None
    gpu = report.subject.gpu
    time = report.subject.time_column
    peaks = _peaks(list(drawn.values()), gpu) if gpu else {}
    tb_per_s = gpu.memory_gb_per_s / 1000 if gpu else 1
    x = LogAxis([op["flops_per_byte"] for op in drawn.values()] + [2 * peak / tb_per_s for peak in peaks])
    y = LogAxis([op["tflops_per_s"] for op in drawn.values()] + [1.3 * peak for peak in peaks])

    longest = max(op[time] for op in drawn.values()) or 1
    points = {
        row: Point(
            row=row,
            x=x(op["flops_per_byte"]),
            y=y(op["tflops_per_s"]),
            radius=round(_SMALLEST_RADIUS + (_LARGEST_RADIUS - _SMALLEST_RADIUS) * (op[time] / longest) ** 0.5, 1),
            category=op["category"],
            tip=_tip(op, time),
        )
        for row, op in drawn.items()
    }
    start = max(10.0**x.low, 10.0**y.low / tb_per_s)
    roofs = [
        Roof(
            f"{'/'.join(names)} {peak:,.0f}",
            [(x(start), y(start * tb_per_s)), (x(peak / tb_per_s), y(peak)), (1.0, y(peak))],
        )
        for peak, names in peaks.items()
    ]
    share = format_share(sum(op[time] for op in drawn.values()), sum(op[time] for op in table_rows(report, "ops")))
    return Roofline(
        points=list(points.values()),
        labels=_labels(top_ops, points),
        roofs=roofs,
        x_ticks=x.ticks(),
        y_ticks=y.ticks(),
        categories=list(dict.fromkeys(op["category"] for op in drawn.values())),
        caption=f"Drawn: {counted(len(drawn), 'row')} of the ops, with {share} of the time. Ops with no FLOPs are not.",
    )


def _peaks(ops: list[Row], gpu: GpuSpec) -> dict[float, list[str]]:
    used = {op["precision"] for op in ops if op["flops_per_byte"] > _MIN_MATRIX_INTENSITY}
    peaks: defaultdict[float, list[str]] = defaultdict(list)
    for precision, rate in gpu.matrix_tflops.items():
        if precision in used:
            peaks[rate].append(precision)
    if rate := gpu.vector_tflops.get("fp32", 0):
        peaks[rate].append("vector fp32")
    return peaks


def _labels(top_ops: list[Row], points: dict[int, Point]) -> list[Label]:
    labelled = [(number, op) for number, op in enumerate(top_ops, 1) if op["row"] in points]
    # Rounded, so that the labels of points that lie on each other come in the order of their numbers.
    heights = spread([round(points[op["row"]].y, 2) for _, op in labelled], _LABEL_GAP)
    return [
        Label(number, _name(op).removeprefix("aten::"), points[op["row"]], height)
        for (number, op), height in zip(labelled, heights, strict=True)
    ]


def _name(op: Row) -> str:
    return cut(f"{format_cell('name', op)} {format_cell('shape', op)}".strip(), _LONGEST_LINE)


def _tip(op: Row, time: str) -> str:
    columns = ("pass", "count", time, "tflops_per_s", "tb_per_s", "bound", "pct_roofline", "note")
    details = [f"{heading(column)}: {text}" for column in columns if (text := format_cell(column, op))]
    return "\n".join([_name(op), *(cut(line, _LONGEST_LINE) for line in details)])
