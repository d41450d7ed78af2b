"""Steps: the ranges of `StepTraceAnnotation`, or else the runs of the program that recurs."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tracelens_core import Kind, Step, Tree
from tracelens_core.toolkit.steps import count_start_up
from tracelens_core.toolkit.text import counted

HOW_TO_GET_STEPS = "Put jax.profiler.StepTraceAnnotation('train', step_num=n) around each."
INFERRED = "steps"
"""The thread on which the reader puts the steps that it found itself."""

_MIN_SHARE_IN_STEPS = 0.8
"""Of all work. With less, the program that recurs is only a part of what was recorded."""


class Recurring(NamedTuple):
    module: int
    """The number of its name."""
    starts: np.ndarray
    ends: np.ndarray


def marked_steps(tree: Tree) -> list[Step] | None:
    """The reader gives every step's range the detail `step`."""
    ranges = tree.table(tree.ids(kind=Kind.ANNOTATION), "id", "name", "start_ns", "end_ns", "details")
    examples = ranges.drop_duplicates("details")
    numbers = {
        key: tree.details(event).get("step") for event, key in zip(examples["id"], examples["details"], strict=True)
    }
    steps = ranges.assign(number=ranges["details"].map(numbers)).dropna(subset="number")
    if steps.empty:
        return None
    if steps["number"].duplicated().any():
        tree.notice("steps_renumbered", "Step numbers repeat, so the steps are numbered from 0 in time order.")
        steps["number"] = np.arange(len(steps))
    has_sorts = steps["name"].nunique() > 1
    skipped = 0
    if tree.event(steps["id"].iloc[0]).tid == INFERRED:
        # The last step ends with its own launches, so it is no measure of the others.
        skipped = count_start_up(steps["start_ns"].iloc[:-1], steps["end_ns"].iloc[:-1])
        left_out = f" Left out as start-up: {counted(skipped, 'step')}." if skipped else ""
        program = steps["name"].iloc[0][:60]
        tree.notice("recurring_steps", f"No range marks the steps, so each is one call of {program}.{left_out}")
    return [
        Step(
            number=row["number"],
            start_ns=row["start_ns"],
            end_ns=row["end_ns"],
            label=row["name"] if has_sorts else "",
            is_start_up=index < skipped,
        )
        for index, row in enumerate(steps.to_dict("records"))
    ]


def recurring_steps(calls: pd.DataFrame, dispatches: pd.DataFrame, allocator_ns: pd.Series) -> Recurring | None:
    """From each run of the program that takes the most time to the next one's.

    `calls` has a row for each call of an op, in the order of their launches:
    `hlo_module program_id hlo_op start end device_ns`.
    `dispatches` are the ranges of the jitted functions' calls, in time order, and `allocator_ns` the moments of its
    allocations and frees.
    """
    if calls.empty:
        return None
    program = calls.groupby("program_id")["device_ns"].sum().idxmax()
    own = calls[calls["program_id"] == program]
    starts = _starts_of_runs(own, dispatches)
    if len(starts) < 2:
        return None
    # The last step has no next one to end it. It takes what follows within the usual period, such as an update,
    # or the freeing of its arrays.
    next_start = starts[-1] + np.median(np.diff(starts))
    ends = calls.loc[(calls["start"] < next_start) | (calls["program_id"] == program), "end"]
    end = int(np.append(ends, allocator_ns[allocator_ns < next_start]).max()) + 1
    inside = calls["start"].between(starts[0], end)
    if calls.loc[inside, "device_ns"].sum() < _MIN_SHARE_IN_STEPS * calls["device_ns"].sum():
        return None
    return Recurring(int(own["hlo_module"].iloc[0]), starts, np.append(starts[1:], end))


def _starts_of_runs(calls: pd.DataFrame, dispatches: pd.DataFrame) -> np.ndarray:
    around = np.searchsorted(dispatches["start"], calls["start"], side="right") - 1
    if (calls["start"] < np.append(dispatches["end"], 0)[around]).all():
        return np.unique(dispatches["start"].to_numpy()[around])
    # The instructions outside any loop are the rarest, and the first of those marks a run's start.
    counts = calls.groupby("hlo_op", sort=False).size()
    return np.unique(calls.loc[calls["hlo_op"] == counts.idxmin(), "start"])
