"""Which step each piece of work was launched in."""

from itertools import pairwise

import numpy as np
import pandas as pd

from tracelens_core.errors import StepError
from tracelens_core.link.nesting import NONE, Ids
from tracelens_core.schema.events import Step
from tracelens_core.toolkit.searching import count_up_to

_MOST_LISTED = 8


def in_order(steps: list[Step]) -> list[Step]:
    """Of two steps that overlap, the earlier ends where the later begins."""
    steps = sorted(steps, key=lambda step: step.start_ns)
    return [*(a.model_copy(update={"end_ns": min(a.end_ns, b.start_ns)}) for a, b in pairwise(steps)), *steps[-1:]]


def step_indices(steps: list[Step], work: pd.DataFrame) -> Ids:
    """By time alone, since the backward pass is launched from another thread."""
    if not steps:
        return np.full(len(work), NONE)
    launched = work["launch_ns"].to_numpy()
    index = count_up_to([step.start_ns for step in steps], launched) - 1
    inside = (launched < np.array([step.end_ns for step in steps])[index]) & (work["launch"].to_numpy() != NONE)
    return np.where(inside, index, NONE)


def index_of_step(steps: list[Step], number: int, how_to_get_steps: str) -> int:
    numbers = [step.number for step in steps]
    if number in numbers:
        return numbers.index(number)
    if not steps:
        raise StepError(f"--step {number}: the trace has no steps. {how_to_get_steps}".strip())
    listed = ", ".join(map(str, numbers)) if len(numbers) <= _MOST_LISTED else f"{min(numbers)} to {max(numbers)}"
    raise StepError(f"--step {number}: the trace's steps are {listed}")
