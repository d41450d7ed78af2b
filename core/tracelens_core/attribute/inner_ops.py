"""The ops directly inside those whose models ask to see them."""

import numpy as np
import pandas as pd

from tracelens_core.link.graph import Graph
from tracelens_core.link.nesting import Ids
from tracelens_core.schema.kinds import Kind
from tracelens_core.toolkit.grouping import group_numbers
from tracelens_core.toolkit.searching import positions


class InnerOps:
    def __init__(self, graph: Graph, outer_names: set[str]) -> None:
        ops = graph.named_of_kind(Kind.OP)
        self._outer = ops.those(outer_names.__contains__)
        inner = ops.ids[np.isin(graph.recorded_parent[ops.ids], self._outer, kind="table")]
        self._inner = inner[np.argsort(graph.recorded_parent[inner], kind="stable")]
        self._parents, self._columns = graph.recorded_parent[self._inner].astype(np.intp), graph.columns

    def of(self, op: int) -> list[int]:
        """In time order."""
        first, stop = np.searchsorted(self._parents, [op, op + 1])
        return list(self._inner[first:stop].tolist())

    def digests(self, events: Ids) -> np.ndarray:
        """For each event, a number that stands for the names and inputs of its inner ops."""
        alike = group_numbers(self._columns.name[self._inner], self._columns.inputs[self._inner])
        hashes = np.zeros(len(self._outer) + 1, np.uint64)  # the last is for all other events
        np.add.at(hashes, positions(self._outer, self._parents), pd.util.hash_array(alike + 1))
        return np.asarray(group_numbers(hashes)[positions(self._outer, events)])
