"""The rows that time is counted over: GPU events, or in a trace without any, the self time of ops."""

import numpy as np
import pandas as pd

from tracelens_core.link.graph import Graph
from tracelens_core.link.nesting import NONE
from tracelens_core.link.tree import Tree
from tracelens_core.schema.kinds import Kind
from tracelens_core.toolkit.compiled import compilations
from tracelens_core.toolkit.work import launched_work


def find_work(graph: Graph, tree: Tree) -> pd.DataFrame:
    return launched_work(tree) if graph.gpu.size else _host_work(graph, tree)


def _host_work(graph: Graph, tree: Tree) -> pd.DataFrame:
    """The ops that the compiler runs while it traces are not the program's, so their time stays with the compiler."""
    columns, ops = graph.columns, graph.of_kind(Kind.OP)
    ops = ops[tree.enclosing(ops, compilations(tree)) == NONE]
    above = tree.nearest(graph.recorded_parent[ops], ops)
    inner, outer = ops[above != NONE], above[above != NONE]
    end, own = columns.start + columns.duration, columns.duration.copy()
    np.subtract.at(own, outer, np.minimum(end[inner], end[outer]) - columns.start[inner])

    ops = ops[np.argsort(columns.start[ops], kind="stable")]
    start, duration = columns.start[ops], own[ops].clip(0)
    return tree.table(ops, "id", "name", "kind", "start_ns", "duration_ns", "lane", "details").assign(
        duration_ns=duration,
        end_ns=start + duration,
        device=pd.Categorical(["host"] * len(ops)),
        launch=ops,
        launch_ns=start,
        replayed=False,
    )
