"""The `nn.Module` that each piece of work was done for. Backward work goes to its forward op's."""

from collections import defaultdict

import numpy as np
import pandas as pd

from tracelens_core.analysis.passes import Surroundings
from tracelens_core.schema.kinds import Kind
from tracelens_core.tree.graph import Graph
from tracelens_core.tree.nesting import NONE, Ids
from tracelens_core.tree.tree import Tree

_DEEPEST_PATH = 64
"""Modules deeper than this count as their ancestor at this depth, which keeps the paths' size linear."""


def find_modules(graph: Graph, tree: Tree, work: pd.DataFrame, around: Surroundings) -> pd.Categorical:
    """Paths such as `ResNet_0/Sequential_1/Conv2d_5`; missing outside any module."""
    calls = graph.of_kind(Kind.MODULE)
    paths: dict[str, int] = {}
    number = np.full(len(work), NONE)
    if calls.size:
        forward_call = tree.enclosing(tree.forward_ids(around.node), calls)
        is_backward = (around.node > around.module_call) & (forward_call != NONE)
        call = np.where(is_backward, forward_call, around.module_call)
        path_of_call = _paths(graph, tree, calls, paths)
        number = np.where(call == NONE, NONE, path_of_call[np.searchsorted(calls, call)])
    if (labelled := graph.module_labels.ids).size:
        codes, given = pd.factorize(graph.module_labels.of(tree.nearest(work["id"], labelled)))
        numbers = np.array([paths.setdefault(path, len(paths)) for path in given], np.intp)
        number[codes != NONE] = numbers[codes[codes != NONE]]
    return pd.Categorical.from_codes(number, pd.Index(list(paths), dtype=object))


def _paths(graph: Graph, tree: Tree, calls: Ids, paths: dict[str, int]) -> Ids:
    """Each call's number in `paths`, which this fills."""
    above = tree.enclosing(calls, calls)
    parents = np.where(above == NONE, NONE, np.searchsorted(calls, above))
    places: dict[tuple[int, int], int] = {}
    place_of = [NONE] * (len(calls) + 1)
    for row, (parent, name) in enumerate(zip(parents.tolist(), graph.columns.name[calls].tolist(), strict=True)):
        place_of[row] = places.setdefault((place_of[parent], name), len(places))

    chains: list[tuple[str, ...]] = []
    for parent, name in places:
        chains.append(((chains[parent] if parent != NONE else ()) + (graph.store.names[name],))[:_DEEPEST_PATH])
    numbers = [paths.setdefault("/".join(chain), len(paths)) for chain in _rehomed(chains)]
    return np.array(numbers)[place_of[:-1]]


def _rehomed(chains: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """A checkpoint reruns a block outside its parents. A block that otherwise has one place is put back there."""
    nested = {chain[-1] for chain in chains if len(chain) > 1}
    homes: defaultdict[str, list[tuple[str, ...]]] = defaultdict(list)
    for chain in chains:
        if chain[0] not in nested:
            homes[chain[-1]].append(chain)
    return [homes[chain[0]][0] + chain[1:] if len(homes[chain[0]]) == 1 else chain for chain in chains]
