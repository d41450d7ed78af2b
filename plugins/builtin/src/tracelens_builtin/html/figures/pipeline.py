"""One step of a pipeline: a row per stage, and a block per pass of a microbatch. The gaps are the bubble."""

from collections import defaultdict
from typing import NamedTuple

from tracelens_builtin.html.figures.layout import Tick, round_values
from tracelens_core import Report
from tracelens_core.toolkit.headline import Row, table_rows
from tracelens_core.toolkit.text import format_ns

_MAX_BLOCKS = 4000
_MAX_STAGES = 64
_COLOURS = {"forward": "#3f7fd6", "backward": "#2f8f63", "weights": "#b4a2e8", "work": "#6d7686"}
_OF_ODD_CHUNKS = {"forward": "#9cc3f5", "backward": "#93d9b5"}
"""Lighter, so that a rank's parts of the model can be told apart."""


class Block(NamedTuple):
    left: float
    width: float
    colour: str
    text: str
    tip: str


class Picture(NamedTuple):
    step: int | None
    stages: dict[str, list[Block]]
    ticks: list[Tick]
    legend: dict[str, str]
    is_cut: bool


def picture(report: Report) -> Picture | None:
    if not table_rows(report, "pipeline"):
        return None
    rows = [row for row in table_rows(report, "microbatches") if row["pass"] in _COLOURS]
    if not rows:
        return None
    step = rows[-1]["step"]
    rows = sorted((row for row in rows if row["step"] == step), key=lambda row: row["start_ns"])
    stages = sorted({row["stage"] or 0 for row in rows})[:_MAX_STAGES]
    drawn = [row for row in rows if (row["stage"] or 0) <= stages[-1]][:_MAX_BLOCKS]
    begin_ns = drawn[0]["start_ns"]
    span_ns = max(max(row["end_ns"] for row in drawn) - begin_ns, 1)

    by_stage: defaultdict[int | None, list[Row]] = defaultdict(list)
    for row in sorted(drawn, key=lambda row: row["stage"] or 0):
        by_stage[row["stage"]].append(row)
    blocks = {_label(stage): _blocks(own, begin_ns, span_ns) for stage, own in by_stage.items()}
    used = {block.colour for own in blocks.values() for block in own}
    names = _COLOURS | {f"{name}, next chunk": colour for name, colour in _OF_ODD_CHUNKS.items()}
    return Picture(
        step=step,
        stages=blocks,
        ticks=[Tick(ns / span_ns, format_ns(ns)) for ns in round_values(span_ns)],
        legend={name: colour for name, colour in names.items() if colour in used},
        is_cut=len(drawn) < len(rows),
    )


def _label(stage: int | None) -> str:
    return "this stage" if stage is None else f"stage {stage}"


def _blocks(rows: list[Row], begin_ns: int, span_ns: int) -> list[Block]:
    odd_chunks = sorted({row["chunk"] for row in rows} - {None})[1::2]
    blocks = []
    for row in rows:
        name = row["pass"]
        ns = row["end_ns"] - row["start_ns"]
        number = "" if row["microbatch"] is None else str(row["microbatch"])
        parts = [
            f"{_label(row['stage'])}: {name}" + (f" of microbatch {number}" if number else ""),
            "" if row["chunk"] is None else f"chunk {row['chunk']}",
            format_ns(ns),
        ]
        colour = (row["chunk"] in odd_chunks and _OF_ODD_CHUNKS.get(name)) or _COLOURS[name]
        tip = " · ".join(filter(None, parts))
        blocks.append(Block((row["start_ns"] - begin_ns) / span_ns, ns / span_ns, colour, number, tip))
    return blocks
