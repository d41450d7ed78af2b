"""A program's own ranges: the GPU time in each, and module paths from them where there are no `nn.Module` calls."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.schema.kinds import Kind
from tracelens_core.schema.roles import Role
from tracelens_core.toolkit.places import call_ranges, users_ranges
from tracelens_core.toolkit.totals import totals
from tracelens_core.tree.tree import Tree
from tracelens_core.util.grouping import per_name

_DEEPEST_PATH = 64
"""A range deeper than this counts as the one around it, which keeps the paths' size linear."""


def gpu_ns_by_range(analysis: Analysis, steps: ArrayLike | None = None) -> pd.DataFrame:
    """`name step ns`: the GPU time in each step that lies in a range of that name, at any depth.

    `steps` has an integer for each row of `Analysis.calls`, to divide them otherwise than by their own steps.
    """
    tree = analysis.tree
    ids = analysis.once(users_ranges)
    calls = analysis.calls[["step", "duration_ns"]].assign(range=analysis.once(call_ranges))
    if steps is not None:
        calls = calls.assign(step=np.asarray(steps))
    calls = calls[calls["range"] >= 0]

    # Ranges with the same names around them are alike, which leaves few to go through.
    names = tree.table(ids)["name"].tolist()
    outer = np.searchsorted(ids, tree.enclosing(ids, ids), side="right") - 1
    sets: dict[frozenset[str], int] = {frozenset(): 0}
    listed: list[frozenset[str]] = [frozenset()]
    set_of_range = [0] * (len(ids) + 1)
    for row, (name, above) in enumerate(zip(names, outer.tolist(), strict=True)):
        around = listed[set_of_range[above]] | {name}
        if around not in sets:
            sets[around] = len(listed)
            listed.append(around)
        set_of_range[row] = sets[around]

    times: Counter[tuple[str, int]] = Counter()
    of_call = np.array(set_of_range)[np.searchsorted(ids, calls["range"])]
    by_set = totals(calls.assign(set=of_call), ["set", "step"], "duration_ns")
    for number, step, ns in by_set[["set", "step", "sum"]].to_numpy().tolist():
        times.update(dict.fromkeys(((name, step) for name in sorted(listed[number])), ns))
    return pd.DataFrame([(*key, ns) for key, ns in times.items()], columns=["name", "step", "ns"])


def label_modules(tree: Tree, pattern: re.Pattern[str], module_name: Callable[[str], str]) -> None:
    """Make a module of each annotation whose name holds the pattern. Backward work goes to its forward op's module."""
    ranges = np.sort(tree.ids(pattern, Kind.ANNOTATION, ordered=False))
    if not ranges.size or tree.ids(kind=Kind.MODULE, ordered=False).size:
        return
    names = per_name(tree.table(ranges)["name"], module_name, object)
    paths: dict[int, str] = {}
    # An outer range has the lower id, so its path is there by the time that an inner one needs it.
    for own, outer, name in zip(ranges.tolist(), tree.enclosing(ranges, ranges).tolist(), names, strict=True):
        if outer < 0:
            paths[own] = name
        else:
            paths[own] = f"{paths[outer]}/{name}" if paths[outer].count("/") < _DEEPEST_PATH else paths[outer]
        tree.label(own, module=paths[own])

    nodes = tree.ids(Role.BACKWARD_WRAPPER, ordered=False)
    for node, home in zip(nodes.tolist(), tree.enclosing(tree.forward_ids(nodes), ranges).tolist(), strict=True):
        if home >= 0:
            tree.label(node, module=paths[home])
