"""Work that is launched between two steps' ranges. It is as much a part of the loop as the work inside them."""

from collections import Counter

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tracelens_core import Analysis
from tracelens_core.toolkit.intervals import split_within

_MIN_GAP = 0.05
"""Of the median step. Ranges that are meant to touch lie apart by the profiler's own work between them."""


class BetweenSteps:
    """Numbers the periods: first the steps, and then the gap before each. A gap counts for the step after it.

    N steps have only N - 1 gaps between them, so the first step is given a copy of the typical one.
    Otherwise work would seem to shrink by moving into the gaps.
    """

    def __init__(self, analysis: Analysis, working_steps: list[int]) -> None:
        self._analysis = analysis
        self._starts = np.array([step.start_ns for step in analysis.steps])
        self._ends = np.array([step.end_ns for step in analysis.steps])
        count = len(analysis.steps)
        next_working = np.searchsorted(working_steps, np.arange(count)).clip(max=len(working_steps) - 1)
        self._step_of_period = np.tile(np.take(working_steps, next_working), 2)
        self._typical = self._typical_gap() if count > 1 else None

    def _typical_gap(self) -> int | None:
        """The period of the median gap, unless that is short and empty."""
        gaps_ns = self._analysis.run.within(self._ends[:-1], self._starts[1:])
        median = int(np.argsort(gaps_ns)[(len(gaps_ns) - 1) // 2])
        period = len(self._starts) + 1 + median
        is_long = gaps_ns[median] > _MIN_GAP * np.median(self._ends - self._starts)
        return period if is_long or (self.periods(self._analysis.calls) == period).any() else None

    def periods(self, work: pd.DataFrame) -> np.ndarray:
        """For each row of the work or of the calls; -1 before the first step and after the last."""
        following = np.searchsorted(self._starts, work["launch_ns"], side="right")
        is_between = (work["step"] < 0) & (work["launch"] >= 0) & (following > 0) & (following < len(self._starts))
        return np.where(is_between, len(self._starts) + following, work["step"])

    def steps_of(self, periods: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The rows that count, those of the typical gap twice; and the step that each counts for."""
        period = np.asarray(periods, int)
        typical = -2 if self._typical is None else self._typical  # comparing with None would go row by row
        once, again = np.flatnonzero(period >= 0), np.flatnonzero(period == typical)
        steps = np.append(self._step_of_period[period[once]], np.full(len(again), self._step_of_period[0]))
        return np.append(once, again), steps

    def lead_in_ns(self) -> dict[str, int]:
        """How the typical gap's part of its step's elapsed time divides, on the mean device."""
        if self._typical is None:
            return {}
        run = self._analysis.run
        step = self._typical - len(self._starts)
        work = self._analysis.on_device.work
        begin = run.step_begins_ns[step]
        end = work["end_ns"].to_numpy()[self.periods(work) == self._typical].max(initial=max(begin, self._starts[step]))
        span = int(run.within([begin], [end])[0])
        by_device = [split_within(own, [begin], [end])[0] for _, own in work.groupby("device", observed=True)]
        parts: Counter[str] = Counter()
        for split in by_device:
            parts.update(split._replace(idle=span - split.busy)._asdict())
        return {part: ns // len(by_device) for part, ns in parts.items()} | {"span": span}

    def outside_ns(self) -> int:
        """What was launched before or after all steps, apart from start-up steps and the first step's own gap."""
        work = self._analysis.work
        periods = self.periods(work)
        is_outside = (periods < 0) & (work["launch"] >= 0)
        if start_up := self._analysis.start_up_steps:
            is_outside &= ~work["launch_ns"].between(start_up[0].start_ns, self._starts[0])
        durations = work["duration_ns"]
        return max(int(durations[is_outside].sum() - durations[periods == self._typical].sum()), 0)
