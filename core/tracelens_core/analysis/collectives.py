"""What one rank knows of each of its collectives."""

import numpy as np
import pandas as pd

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.analysis.describing import Plugins
from tracelens_core.schema.collectives import TRANSFERS, Collective
from tracelens_core.schema.kinds import Kind
from tracelens_core.schema.roles import Role
from tracelens_core.tree.tree import Tree
from tracelens_core.util.grouping import distinct, per_name
from tracelens_core.util.intervals import Times, exposed_communication, union

_WHOLE_NUMBERS = ["group_size", "sequence", "bytes", "source", "destination", "group_rank"]
_MIN_ALIKE = 3
_START_UP_FACTOR, _MIN_START_UP_NS = 10, 1_000_000
"""A recording's first collective waited for a profiler if it is slower than every later one by both."""


def find_collectives(analysis: Analysis, plugins: Plugins) -> pd.DataFrame:
    """`Analysis.collectives`."""
    events = _host_calls(analysis) if analysis.on_host else _gpu_events(analysis)
    if events.empty:
        return events
    described = plugins.describe_collectives(analysis.tree, events["id"])
    calls = pd.DataFrame(described, events.index, Collective._fields, object).astype(
        dict.fromkeys(_WHOLE_NUMBERS, "Int64")
    )
    numbers = pd.array([*(step.number for step in analysis.steps), None], "Int64")
    calls = calls.join(events[["id", "lane", "start_ns", "duration_ns", "exposed_ns", "blocked_ns"]])
    calls = calls.assign(step=numbers[events["step"].to_numpy()])
    calls = _with_groups_filled(calls, events["has_own_stream"], analysis.tree.recording.world_size)
    return calls.assign(is_start_up=_waited_for_a_profiler(calls, len(analysis.steps)))


def _gpu_events(analysis: Analysis) -> pd.DataFrame:
    work = analysis.work
    events = work.loc[work["activity"] == "comm", ["id", "name", "lane", "step", "start_ns", "duration_ns"]]
    # Since PyTorch 2.8 a synchronous collective runs on the current stream, whichever its group.
    is_shared = events["lane"].isin(
        distinct(work["lane"][(work["activity"] == "compute") & (work["kind"] == Kind.KERNEL)])
    )
    is_communicator = per_name(events["name"], analysis.tree.roles[Role.COMMUNICATOR_KERNEL])
    return events.assign(
        exposed_ns=exposed_communication(work),
        blocked_ns=events["duration_ns"],
        has_own_stream=is_communicator & ~is_shared,
    )


def _host_calls(analysis: Analysis) -> pd.DataFrame:
    tree = analysis.tree
    events = tree.table(tree.ids(Role.HOST_COLLECTIVE, Kind.ANNOTATION)).assign(step=-1, lane=0, has_own_stream=True)
    for index, step in enumerate(analysis.steps):
        events.loc[events["start_ns"].between(step.start_ns, step.end_ns, "left"), "step"] = index
    events = events if analysis.only_step is None else events[events["step"] == 0]
    if events.empty:
        return events
    blocked_from, ends = _host_waits(analysis.work, tree, events)
    blocked_ns = ends - blocked_from
    return events.assign(duration_ns=ends - events["start_ns"], exposed_ns=blocked_ns, blocked_ns=blocked_ns)


def _host_waits(work: pd.DataFrame, tree: Tree, ranges: pd.DataFrame) -> tuple[Times, Times]:
    """From when the program only waited for each, and when that was done. A range also covers the work meanwhile.

    The thread of a range can close it well after it has woken the program, whose going on then marks the end.
    """
    ops = tree.table(work["id"], "lane", "start_ns", "end_ns")
    asking = ops[(work["category"] == "communication").to_numpy()]
    asked_ns = np.sort(asking["start_ns"])
    # An op that communicates is not at work throughout, and nor are the library's own threads the program.
    communicates = np.searchsorted(asked_ns, ops["start_ns"]) < np.searchsorted(asked_ns, ops["end_ns"])
    busy = ops[~communicates & (ops["lane"].isin(asking["lane"]) | asking.empty)]
    busy_starts, busy_ends = union(busy["start_ns"], busy["end_ns"])

    starts = ranges["start_ns"].to_numpy()
    ends = starts + ranges["duration_ns"].to_numpy()
    edges = np.sort(np.append(starts, ends))
    alone_from = np.maximum(edges[(np.searchsorted(edges, ends) - 1).clip(0)], starts)

    def idle_around(moments: Times) -> tuple[Times, Times]:
        following = np.searchsorted(busy_starts, moments)
        first, last = np.append(0, busy_ends)[following], np.append(busy_starts, ends.max())[following]
        return first.clip(alone_from, ends), last.clip(alone_from, ends)

    first, last = idle_around((alone_from + ends) // 2)
    is_mostly_idle = 2 * (last - first) > ends - alone_from
    return np.where(is_mostly_idle, first, idle_around(ends)[0]), np.where(is_mostly_idle, last, ends)


def _with_groups_filled(calls: pd.DataFrame, has_own_stream: pd.Series, world_size: int | None) -> pd.DataFrame:
    """A stream that only communicates is one communicator's, so a kernel without metadata is of its only group."""
    by_stream = calls.groupby("lane")
    is_sure = has_own_stream & (by_stream["group"].transform("nunique") == 1)
    filled = {
        column: calls[column].mask(calls[column].isna() & is_sure, by_stream[column].transform("first"))
        for column in ("group", "group_size")
    }
    has_one_group = bool(world_size) and bool(calls["group"].isna().all()) and calls["lane"].nunique() == 1
    is_assumed = filled["group_size"].isna() & has_own_stream & has_one_group
    filled["group_size"] = filled["group_size"].mask(is_assumed, world_size or 0)
    return calls.assign(**filled, is_assumed=is_assumed)


def _waited_for_a_profiler(calls: pd.DataFrame, steps: int) -> pd.Series:
    """Ranks begin to record at different times, and the first collective of each group waits for the last of them."""
    is_first = ~calls["group"].duplicated()
    if steps < 2:  # a pipeline's first transfer waits that long in every step
        is_first &= ~calls["name"].isin(TRANSFERS)
    later = calls["duration_ns"].mask(is_first).groupby([calls["name"], calls["group"], calls["bytes"]], dropna=False)
    longest_later = later.transform("max").astype(float)
    alike = later.transform("count")
    is_far_slower = calls["duration_ns"] > np.maximum(
        _START_UP_FACTOR * longest_later, longest_later + _MIN_START_UP_NS
    )
    return is_first & (alike >= _MIN_ALIKE) & is_far_slower
