"""Draw charts as stacked bars, and write them whole or not at all."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from tracelens_core.toolkit.cells import printable
from tracelens_core.toolkit.files import OutputFile, begins_with, writing_to
from tracelens_vllm.plot.charts import Chart
from tracelens_vllm.plot.colours import Colour, colours_of

# Names come from the input, so `$` must not start a formula, whatever the user's matplotlibrc says.
_STYLE = {"text.parse_math": False, "text.usetex": False, "axes.spines.top": False, "axes.spines.right": False}
_LONGEST_LEGEND = 48
_LONGEST_TITLE = 80
_LEGEND_ROWS = 28
_MAX_LABELLED_BARS = 16
_MAX_TICKS = 16
_MAX_SPACED_BARS = 100
_THINNEST_LABELLED = 0.028
"""Of the tallest bar. A figure does not fit into less."""
_VISIBLE_OVERLAP = 0.01
"""Of a bar."""
_LUMA, _BRIGHT = (0.3, 0.59, 0.11), 0.55
"""How bright red, green and blue look, and from what brightness on black text reads better than white."""
_PARAMETERS = re.compile(r"\((?:\w+=\w+\[([\d, ]*)\])[^()]*\)")
_OUR_PLOT = rb"\x89PNG.{16}\0\0\x03\x4d.{0,40}Software\0Matplotlib.{0,80}pHYs\0\0\x13\xfe"
"""Matplotlib's, 845 pixels high at 130 dpi. vLLM's own script writes files of the same names, at 100 dpi."""


def write_charts(charts: Sequence[Chart], folder: Path, source: Path, force: bool = False) -> list[Path]:
    targets = [folder / chart.file_name for chart in charts]
    files = [OutputFile(target, [source], force, begins_with(_OUR_PLOT)) for target in targets]
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as staging, style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for chart, file in zip(charts, files, strict=True):
            draw(chart).savefig(staging.enter_context(file.staged()), format="png", dpi=130)
    return targets


def draw(chart: Chart) -> Figure:
    bars = chart.bars
    names = list(map(str, bars.columns))
    shown = [name for name in names if bars[name].any()]
    legend_columns = math.ceil(len(shown) / _LEGEND_ROWS)
    axes_inches = min(max(2 + 0.8 * len(bars), 6), 14)
    figure = Figure((axes_inches + 3.5 * legend_columns, 6.5), layout="constrained")
    axes = figure.subplots()

    tops = bars.cumsum(axis=1)
    bottoms = tops - bars
    totals = tops.iloc[:, -1].to_numpy()
    colours = colours_of(names, chart.modules)
    labels = dict(zip(names, legend_labels(names), strict=True))
    legend: dict[str, Artist] = {}
    for name in shown:
        spans = list(zip(bottoms[name], tops[name], strict=True))
        legend[labels[name]] = _draw_segments(axes, spans, colours[name], totals.max())
    if chart.elapsed and (totals > (1 + _VISIBLE_OVERLAP) * np.array(chart.elapsed)).any():
        legend["step time (kernels overlap)"] = _draw_elapsed(axes, chart.elapsed)
        _label_bars(axes, totals, chart.elapsed, "step ")
    else:
        _label_bars(axes, totals, chart.elapsed or totals.tolist())
    _draw_axes(axes, chart, totals.max())
    _draw_legend(figure, legend, legend_columns)
    return figure


def _draw_segments(axes: Axes, spans: list[tuple[float, float]], colour: Colour, highest: float) -> PolyCollection:
    """One name's part of every bar, as one artist: a thousand steps draw as quickly as ten."""
    half = 0.4 if len(spans) <= _MAX_SPACED_BARS else 0.5
    boxes = [
        [(x - half, low), (x - half, high), (x + half, high), (x + half, low)] for x, (low, high) in enumerate(spans)
    ]
    segments = PolyCollection(boxes, facecolors=[colour], linewidths=0, antialiaseds=False)
    axes.add_collection(segments)
    if len(spans) <= _MAX_LABELLED_BARS:
        ink = "black" if np.dot(colour, _LUMA) > _BRIGHT else "white"
        for x, (low, high) in enumerate(spans):
            if high - low >= _THINNEST_LABELLED * highest:
                axes.text(x, (low + high) / 2, _number(high - low), ha="center", va="center", size=8, color=ink)
    return segments


def _draw_elapsed(axes: Axes, elapsed: list[float]) -> Artist:
    middles = np.arange(len(elapsed))
    return axes.hlines(elapsed, middles - 0.45, middles + 0.45, colors="black", linewidths=1, linestyles="dashed")


def _label_bars(axes: Axes, heights: np.ndarray, values: list[float], prefix: str = "") -> None:
    if len(heights) > _MAX_LABELLED_BARS:
        return
    gap = heights.max() / 150
    for x, (height, value) in enumerate(zip(heights, values, strict=True)):
        axes.text(x, height + gap, prefix + _number(value), ha="center", va="bottom", weight="bold", size=9)


def _draw_axes(axes: Axes, chart: Chart, highest: float) -> None:
    count = len(chart.bars)
    ticks = range(0, count, math.ceil(count / _MAX_TICKS))
    axes.set_xticks(ticks, [chart.bars.index[tick] for tick in ticks], size=8)
    margin = max(0.6, (4 - count) / 2)  # so that one or two bars do not fill the width
    axes.set(xlim=(-margin, count - 1 + margin), ylim=(0, 1.05 * highest), ylabel=chart.axis, xlabel="Step")
    axes.set_title("\n".join(_cut(printable(line), _LONGEST_TITLE) for line in chart.title.split("\n", 1)), size=10)


def _draw_legend(figure: Figure, entries: dict[str, Artist], columns: int) -> None:
    """From the top of a bar to its bottom."""
    labels = list(entries)[::-1]
    handles = list(entries.values())[::-1]
    legend = figure.legend(handles, ["-"] * len(labels), loc="outside right center", ncols=columns, fontsize=9)
    # Set afterwards, because a legend leaves out the labels that begin with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    legend.set_frame_on(False)


def legend_labels(names: Iterable[str]) -> list[str]:
    """Short, and still distinct. A module keeps the shape of its first parameter."""
    seen: Counter[str] = Counter()
    labels = []
    for name in names:
        short = _PARAMETERS.sub(lambda found: " " + found[1].replace(", ", "x"), printable(name[:1000]))
        if len(short) > _LONGEST_LEGEND:
            short = _cut(short.replace("ParallelLinear", "Linear"), _LONGEST_LEGEND)
        seen[short] += 1
        labels.append(short if seen[short] == 1 else f"{short} ({seen[short]})")
    return labels


def _cut(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[: size // 2]}…{text[-(size // 2 - 1) :]}"


def _number(value: float) -> str:
    return f"{value:,.2f}" if value >= 0.1 else f"{value:.2g}"
