"""The mean step and its spread, which is what `tl diff` compares."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tracelens_builtin.tables.between_steps import BetweenSteps
from tracelens_builtin.tables.common import input_dims
from tracelens_builtin.tables.splits import step_splits
from tracelens_core import Analysis, Layout, Table
from tracelens_core.toolkit.grouping import distinct, first_rows, group_numbers, rows_by_group, sum_by
from tracelens_core.toolkit.ranges import gpu_ns_by_range

LAYOUT = Layout(
    title="The mean step",
    columns={
        "label": "The sort of step. Steps with no work are left out.",
        "level": "What the row is: the total, a part of the timeline, a category, an op, a kernel, a module's "
        "own time, or an annotation. `lead_in` is the time between two steps that the first one's elapsed time lacks, "
        "and `outside` the work before the first step and after the last.",
        "name": "Its name.",
        "input_dims": "An op's argument shapes.",
        "steps": "Steps of this label.",
        "calls": "An op's or a kernel's mean calls per step.",
        "mean_us": "Mean time per step. Work that is launched between two steps counts for the later one.",
        "std_us": "Its standard deviation over the steps.",
    },
    brief=("label", "level", "name", "steps", "calls", "mean_us", "std_us"),
    merge={"mean_us": "sum", "calls": "sum", "std_us": "sum", "steps": "min"},
)


class _Level(NamedTuple):
    """A time for each row, with its name and its period, as `BetweenSteps` numbers them."""

    names: "pd.Categorical[str]"
    periods: ArrayLike
    ns: ArrayLike


def table(analysis: Analysis) -> Table:
    working_steps = [step for step in distinct(analysis.calls["step"]).tolist() if step >= 0]
    if not working_steps:
        return Table("per_step", LAYOUT, pd.DataFrame())
    labels = pd.Categorical([step.label for step in analysis.steps])
    steps_of = Counter(labels[working_steps])
    between = BetweenSteps(analysis, working_steps)
    rows = [
        row | _named(level, row["name"], row["calls"])
        for level, times in _levels(analysis, working_steps, between)
        for row in _means(times, between, labels, steps_of)
    ]
    frame = pd.DataFrame(rows, columns=list(LAYOUT.columns))
    return Table("per_step", LAYOUT, frame.astype({"calls": float, "std_us": float}))


def _named(level: str, key: str, calls: float) -> dict[str, Any]:
    name, dims = json.loads(key) if level == "op" else (key, None)
    return {"level": level, "name": name, "input_dims": dims, "calls": calls if level in ("op", "kernel") else None}


def _levels(analysis: Analysis, working_steps: list[int], between: BetweenSteps) -> Iterator[tuple[str, _Level]]:
    calls = analysis.calls
    work = analysis.on_device.work
    ops = pd.Categorical([json.dumps([group.op.name, input_dims(group.op)]) for group in analysis.groups])
    names: dict[str, Any] = {
        "total": pd.Categorical(["total"]).repeat(len(calls)),
        "op": ops[calls["group"].to_numpy()],
        "category": calls["category"],
        "module": calls["module"],
    }
    of_calls = between.periods(calls)
    for level, own in names.items():
        yield level, _Level(pd.Categorical(own), of_calls, calls["duration_ns"])
    yield "kernel", _Level(pd.Categorical(work["name"]), between.periods(work), work["duration_ns"])

    splits = analysis.once(step_splits)
    first = working_steps[0]
    listed = {
        "timeline": [
            (part, step, ns) for step in working_steps if splits for part, ns in splits[step]._asdict().items()
        ],
        "annotation": [] if analysis.on_host else gpu_ns_by_range(analysis, of_calls),
        "lead_in": [(part, first, ns) for part, ns in between.lead_in_ns().items()],
        "outside": [("total", first, between.outside_ns())],
    }
    for level, rows in listed.items():
        times = pd.DataFrame(rows, columns=["name", "step", "ns"])
        yield level, _Level(pd.Categorical(times["name"]), times["step"], times["ns"])


def _means(
    times: _Level, between: BetweenSteps, labels: "pd.Categorical[str]", steps_of: Counter[str]
) -> Iterator[dict[str, Any]]:
    """A step in which a name does not occur counts as 0 for it."""
    counted, step = between.steps_of(times.periods)
    name = times.names.codes[counted]
    name_in_step = group_numbers(name, step)
    firsts = first_rows(name_in_step)
    counts = name[firsts] >= 0
    calls_in_step = np.bincount(name_in_step)[counts]
    ns_in_step = sum_by(name_in_step, np.asarray(times.ns)[counted], len(firsts))[counts]
    name = name[firsts[counts]]
    label = labels.codes[step[firsts[counts]]]
    for rows in rows_by_group(group_numbers(label, name)):
        own_label = labels.categories[label[rows[0]]]
        steps = steps_of[own_label]
        mean_ns = ns_in_step[rows].sum() / steps
        squares = ((ns_in_step[rows] - mean_ns) ** 2).sum() + (steps - len(rows)) * mean_ns**2
        yield {
            "label": own_label,
            "name": times.names.categories[name[rows[0]]],
            "steps": steps,
            "calls": float(calls_in_step[rows].sum() / steps),
            "mean_us": float(mean_ns / 1000),
            "std_us": round((squares / (steps - 1)) ** 0.5) / 1000 if steps > 1 else None,
        }
