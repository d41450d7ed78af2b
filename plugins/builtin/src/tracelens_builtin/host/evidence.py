"""Where some of the host's work is, how much there is of it, and which instance shows it."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracelens_builtin.host.intervals import lengths_ns, on_critical_path, shortened, total_ns
from tracelens_builtin.host.profile import HostProfile, Hottest
from tracelens_builtin.host.recurrence import steps_with
from tracelens_core import Analysis, Finding
from tracelens_core.toolkit.intervals import union
from tracelens_core.toolkit.places import describe_place
from tracelens_core.toolkit.targets import Assumed
from tracelens_core.toolkit.text import counted, cut_at_word, format_ns, format_share

_MIN_SHARE = 0.002
"""Of the run. Less host time than this is not worth describing."""
_MIN_HOT_SHARE = 0.1
"""Of a finding's time. A function with less is not worth naming."""
_LAUNCHES_SHOWN = 50
_MAX_NAME_LENGTH = 80


class Described(NamedTuple):
    finding: Finding
    """It has no advice yet."""
    dominant: str | None
    """The function or op that has most of the time, if one has."""


def is_worth_describing(analysis: Analysis, intervals: pd.DataFrame) -> bool:
    return len(intervals) > 0 and total_ns(intervals) >= _MIN_SHARE * analysis.run.ns


def describe(
    analysis: Analysis, intervals: pd.DataFrame, kind: str, title: str, shares: Assumed | None = None
) -> Described:
    """A finding in which those `shares` of the intervals go, or else all of them."""
    critical = on_critical_path(analysis, intervals)
    # What is not on the path now may be once the findings above it are made.
    described = critical if is_worth_describing(analysis, critical) else intervals
    hottest, where = analysis.once(HostProfile).describe(described)
    hot_share = hottest.ns / total_ns(described) if hottest else 0

    is_launching = kind == "launch_bound"
    # An interval can be cut in two by another cause, or by a step's edge.
    count = intervals["between"].nunique()
    count = count if is_launching else min(count, len(union(intervals["start_ns"], intervals["end_ns"])[0]))
    evidence = f"{format_ns(total_ns(intervals))} of host time"
    evidence += f" for {counted(count, 'launch')}" if is_launching else _when(analysis, intervals, count)
    if not analysis.on_host:
        evidence += f", {format_share(total_ns(critical), total_ns(intervals))} of it on the critical path"
    if hottest and hot_share >= _MIN_HOT_SHARE and not _is_the_place(hottest, where):
        evidence += f". {hot_share:.0%} is in {_named(hottest)}"

    in_run = described[described["end_ns"] > analysis.run.begin_ns]
    start_ns, end_ns = (_run_of_launches if is_launching else _longest)(in_run if len(in_run) else described)
    change, least, most = (
        shares.changes(partial(shortened, intervals)) if shares else (shortened(intervals), None, None)
    )
    finding = Finding(
        kind=kind,
        title=title,
        where=where,
        evidence=f"{evidence}.",
        advice="",
        change=change,
        least=least,
        most=most,
        start_ns=start_ns,
        end_ns=end_ns,
    )
    return Described(finding, _named(hottest) if hottest and 2 * hot_share >= 1 else None)


def _named(hottest: Hottest) -> str:
    return cut_at_word(describe_place(None, hottest.name) or hottest.name, _MAX_NAME_LENGTH)


def _is_the_place(hottest: Hottest, where: str) -> bool:
    return where == _named(hottest) or f'"{hottest.name}"' in where


def _when(analysis: Analysis, intervals: pd.DataFrame, count: int) -> str:
    times = f" in {counted(count, 'interval')}"
    if len(analysis.steps) < 2:
        return times
    steps = steps_with(analysis, intervals)
    if len(steps) == len(analysis.steps):
        return f"{times}, in every step"
    return f"{times}, mostly in step {steps[0]}" if len(steps) == 1 else f"{times}, in {len(steps)} steps"


def _longest(intervals: pd.DataFrame) -> tuple[int, int]:
    row = int(lengths_ns(intervals).argmax())
    return int(intervals["start_ns"].iloc[row]), int(intervals["end_ns"].iloc[row])


def _run_of_launches(intervals: pd.DataFrame) -> tuple[int, int]:
    """Slow launching shows only over many intervals. Of the runs that nothing else interrupts, this is the longest."""
    starts, ends = intervals["start_ns"].to_numpy(), intervals["end_ns"].to_numpy()
    lengths = lengths_ns(intervals)
    usual_ns = np.median(lengths)
    run = np.append(0, starts[1:] - ends[:-1] > usual_ns).cumsum()
    # A single slow launch has a reason of its own, so it counts no more than an ordinary one.
    rows = np.flatnonzero(run == np.bincount(run, lengths.clip(max=2 * usual_ns)).argmax())
    first = max(len(rows) - _LAUNCHES_SHOWN, 0) // 2
    shown = rows[first : first + _LAUNCHES_SHOWN]
    return int(starts[shown[0]]), int(ends[shown[-1]])
