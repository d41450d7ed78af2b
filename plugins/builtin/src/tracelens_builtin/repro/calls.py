"""Find an op's calls in a trace, and sort them by their inputs."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase

import numpy as np

from tracelens_core import Analysis, OpGroup, TracelensError
from tracelens_core.toolkit.cells import short_name

_MAX_NAMES_SUGGESTED = 3


@dataclass(frozen=True)
class Calls:
    """The calls of one op with the same inputs."""

    groups: list[OpGroup]
    """The costliest first. There are several if the calls lie in several passes, or launch several kinds of work."""
    owners: list[int]
    """The id of each call's op. Empty for kernels that have none."""
    total_ns: int


def find_calls(analysis: Analysis, pattern: str) -> list[Calls]:
    """The costliest first."""
    names = _matching_names(analysis, pattern)
    calls = analysis.calls[["group", "owner", "duration_ns"]]
    calls = calls[np.array([group.op.name in names for group in analysis.groups])[calls["group"]]]
    by_cost = calls.groupby("group")["duration_ns"].sum().sort_values(ascending=False, kind="stable")
    owners_of = calls.groupby("group")["owner"].unique()

    alike: defaultdict[Hashable, list[int]] = defaultdict(list)
    for number in by_cost.index:
        alike[_key(analysis.groups[number])].append(number)
    found = [
        Calls(
            groups=[analysis.groups[number] for number in numbers],
            owners=sorted({int(owner) for number in numbers for owner in owners_of[number] if owner >= 0}),
            total_ns=int(sum(by_cost[number] for number in numbers)),
        )
        for numbers in alike.values()
    ]
    return sorted(found, key=lambda each: -each.total_ns)


def _key(group: OpGroup) -> Hashable:
    op = group.op
    inputs = group.op.inputs
    if group.pass_name == "optimizer":  # its step sizes change with every step, and its work does not
        inputs = tuple(each.model_copy(update={"value": 0.0}) if _has_floats(each.value) else each for each in inputs)
    route = op.kernels if group.is_transfer and op.name == "aten::copy_" else None
    are_bools = tuple(isinstance(each.value, bool) for each in inputs)  # True equals 1, but takes another overload
    return op.name, inputs, are_bools, op.children, route


def _has_floats(value: object) -> bool:
    return any(isinstance(number, float) for number in (value if isinstance(value, tuple) else [value]))


def _matching_names(analysis: Analysis, pattern: str) -> set[str]:
    known = {group.op.name for group in analysis.groups}
    spellings = (pattern, f"aten::{pattern}")
    for spelling in spellings:
        if names := {name for name in known if fnmatchcase(name, spelling.replace("[", "[[]"))}:
            return names
    # A kernel, as the terminal shows it.
    if names := {name for name in known if fnmatchcase(short_name(name), pattern.replace("[", "[[]"))}:
        return names
    for spelling in spellings:
        if (ops := analysis.tree.ids(spelling, ordered=False)).size:
            raise TracelensError(_why_it_has_no_time(analysis, spelling, ops))
    close = get_close_matches(pattern, sorted(known), _MAX_NAMES_SUGGESTED, cutoff=0.5)
    suggestion = f"; did you mean {', '.join(map(short_name, close))}?" if close else ""
    raise TracelensError(f"{analysis.tree.recording.path} has no op {pattern}{suggestion}")


def _why_it_has_no_time(analysis: Analysis, name: str, ops: np.ndarray) -> str:
    work = analysis.work[analysis.tree.nearest(analysis.work["id"], ops) >= 0]
    if work.empty:
        return f"{name} has no GPU work in this trace, so there is nothing to time"
    by_cost = work.groupby("group")["duration_ns"].sum().sort_values(ascending=False, kind="stable")
    owners = list(dict.fromkeys(short_name(analysis.groups[number].op.name) for number in by_cost.index))
    return f"the time of {name} is counted at other ops; ask for {' or '.join(owners[:_MAX_NAMES_SUGGESTED])}"
