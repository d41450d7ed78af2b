"""Which frames and ops the host was in during some intervals of time."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracelens_builtin.host.intervals import lengths_ns, outside, total_ns
from tracelens_core import Analysis, Interner, Kind
from tracelens_core.toolkit.causes import LONG_INTERVAL_NS
from tracelens_core.toolkit.grouping import group_numbers, per_name, rows_by_group, sum_by
from tracelens_core.toolkit.intervals import overlap
from tracelens_core.toolkit.places import (
    describe_place,
    describe_range,
    is_users_frame,
    launching_threads,
    main_places,
    places_at,
    step_ranges,
    users_ranges,
)
from tracelens_core.toolkit.totals import sum_by_name, totals

_KINDS = (Kind.ANNOTATION, Kind.FRAME, Kind.OP, Kind.RUNTIME)
_NEARLY_ALL = 0.9
_MAX_EVENTS = 100_000
"""Of a larger trace only the longest are looked at, so a short call's time counts as its caller's."""


class Hottest(NamedTuple):
    name: str
    ns: int


class HostProfile:
    """Ask through `analysis.once`. Intervals are frames with `start_ns`, `end_ns` and `lane`."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        tree = analysis.tree
        events = tree.table(tree.longest(_KINDS, _MAX_EVENTS), "id", "name", "kind", "lane", "start_ns", "end_ns")
        is_step = events["id"].isin(analysis.once(step_ranges))
        events = events[np.isin(events["lane"], analysis.once(launching_threads)) & ~is_step]
        self._events = events.reset_index(drop=True)
        self._slices = self._innermost_slices()

    def times(self, intervals: pd.DataFrame) -> pd.DataFrame:
        """A row per `name` and `kind`, with its `own_ns` and its `total_ns`, which counts recursion once."""
        events = self._events
        own_ns = sum_by(self._slices["row"], _within(self._slices, intervals), len(events))
        frame = events[["name", "kind"]].assign(own_ns=own_ns, total_ns=_within(self._outermost, intervals))
        times = totals(frame, ["name", "kind"], "own_ns", ["total_ns"]).rename(columns={"sum": "own_ns"})
        times = times[["name", "kind", "own_ns", "total_ns"]].astype({"name": object})
        return times[times["total_ns"] > 0].sort_values(["own_ns", "total_ns"], ascending=False, kind="stable")

    @cached_property
    def _outermost(self) -> pd.DataFrame:
        """The events, each without the time that an earlier one of its name covers on its thread."""
        events = self._events
        alike = group_numbers(events["name"].cat.codes, events["lane"])
        before = events["end_ns"].groupby(alike).cummax().groupby(alike).shift(fill_value=np.iinfo(np.int64).min)
        return events.assign(start_ns=np.minimum(np.maximum(events["start_ns"], before), events["end_ns"]))

    def describe(self, intervals: pd.DataFrame) -> tuple[Hottest | None, str]:
        """The frame, op or call with the most time of its own; and the narrowest place that holds most of the time."""
        slices = self._slices.assign(ns=_within(self._slices, intervals))
        slices = slices[slices["ns"] > 0]
        names = pd.Categorical(self._events["name"])[slices["row"].to_numpy()]
        by_name = sum_by_name(names, slices["ns"])
        hottest = Hottest(str(by_name.idxmax()), int(by_name.max())) if len(by_name) else None

        in_events = _ns_by_place(self._analysis, slices, names)
        silent = self._outside_events(intervals)
        times = pd.concat([in_events, _ns_by_place(self._analysis, silent, _positions(self._analysis, silent))])
        times = times.groupby(level=0).sum()
        if 2 * times.max() <= times.sum() and (around := self._around_most(intervals)):
            return hottest, around
        return hottest, main_places(times.index, times)

    def _outside_events(self, intervals: pd.DataFrame) -> pd.DataFrame:
        parts = [outside(own, self._slices[self._slices["lane"] == lane]) for lane, own in intervals.groupby("lane")]
        silent = pd.concat([intervals.iloc[:0], *parts])
        return silent.assign(ns=lengths_ns(silent))

    def _around_most(self, intervals: pd.DataFrame) -> str:
        """The innermost of the user's functions and ranges that holds over half of the time; or empty."""
        analysis = self._analysis
        events = self._events
        is_users = (events["kind"] == Kind.FRAME) & per_name(events["name"], partial(is_users_frame, analysis.tree))
        is_users |= events["id"].isin(analysis.once(users_ranges))
        durations = (events["end_ns"] - events["start_ns"])[is_users].groupby(events["name"], observed=True).sum()
        times = self.times(intervals)
        times = times[times["name"].isin(durations.index) & (2 * times["total_ns"] > total_ns(intervals))]
        if times.empty:
            return ""
        times = times.assign(duration_ns=durations[times["name"]].to_numpy())
        name, ns = times.sort_values(["total_ns", "duration_ns"])[["name", "total_ns"]].iloc[0]
        place = describe_place(None, name) or describe_range(name)
        return place if ns >= _NEARLY_ALL * total_ns(intervals) else f"{place} and elsewhere"

    def _innermost_slices(self) -> pd.DataFrame:
        """Each thread's time, cut wherever an event begins or ends. `row` is the innermost event's."""
        events = self._events
        parts = [pd.DataFrame(np.zeros((0, 4), np.int64), columns=["start_ns", "end_ns", "lane", "row"])]
        for lane, own in events.groupby("lane"):
            cuts = np.sort(np.concatenate([own["start_ns"], own["end_ns"]]), kind="stable")
            cuts = cuts[np.append(True, cuts[1:] != cuts[:-1])]
            innermost = self._analysis.tree.running_on(np.full(len(cuts) - 1, lane), cuts[:-1], own["id"])
            row = np.searchsorted(events["id"], innermost)
            parts.append(
                pd.DataFrame({"start_ns": cuts[:-1], "end_ns": cuts[1:], "lane": lane, "row": row})[innermost >= 0]
            )
        return pd.concat(parts, ignore_index=True)


def _ns_by_place(analysis: Analysis, pieces: pd.DataFrame, otherwise: pd.Categorical) -> pd.Series:
    """Nothing that was looked at begins or ends within a piece. `otherwise` names those that have no place."""
    pieces = pieces.assign(otherwise=otherwise, place=places_at(analysis, pieces["lane"], _middles(pieces)))
    times = totals(pieces, ["place", "otherwise"], "ns")
    return times["sum"].set_axis(
        [place or other for place, other in zip(times["place"], times["otherwise"], strict=True)]
    )


def _positions(analysis: Analysis, pieces: pd.DataFrame) -> pd.Categorical:
    """Words for time in which the host was in nothing that was recorded."""
    tree = analysis.tree
    words = Interner({f"the code between the {'ops' if tree.recorded_ids().size else 'launches'}": 0})
    codes = np.zeros(len(pieces), np.int32)

    ranges = tree.table(analysis.once(users_ranges), "name", "lane", "end_ns").sort_values("end_ns")
    ranges = ranges[np.isin(ranges["lane"], analysis.once(launching_threads))]
    long = np.flatnonzero(pieces["ns"] > LONG_INTERVAL_NS)
    starts = pieces["start_ns"].to_numpy()[long]
    last = np.searchsorted(ranges["end_ns"], starts, side="right") - 1
    follows = (last >= 0) & (starts - np.append(ranges["end_ns"], 0)[last] < LONG_INTERVAL_NS)
    before = ranges["name"].iloc[last[follows]]
    codes[long[follows]] = words.numbers(f"the gap after {describe_range(name)}" for name in before)

    step_edges = [edge for step in analysis.steps for edge in (step.start_ns, step.end_ns)]
    edges_before = np.searchsorted(step_edges, _middles(pieces))
    is_between_steps = (edges_before % 2 == 0) & (edges_before > 0) & (edges_before < len(step_edges))
    codes[is_between_steps] = words["the gap between the steps"]
    return pd.Categorical(np.array(list(words), object))[codes]


def _middles(pieces: pd.DataFrame) -> np.ndarray:
    return np.asarray(pieces["start_ns"].to_numpy() + lengths_ns(pieces) // 2)


def _within(events: pd.DataFrame, intervals: pd.DataFrame) -> np.ndarray:
    """How much of each event lies in the intervals of its own thread."""
    ns = np.zeros(len(events), np.int64)
    lanes = events["lane"].to_numpy()
    starts, ends = events["start_ns"].to_numpy(), events["end_ns"].to_numpy()
    for rows in rows_by_group(lanes):
        own = np.flatnonzero(intervals["lane"].to_numpy() == lanes[rows[0]])
        ns[rows] = overlap(
            starts[rows], ends[rows], *(intervals[edge].to_numpy()[own] for edge in ("start_ns", "end_ns"))
        )
    return ns
