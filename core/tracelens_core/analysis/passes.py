"""Forward, backward, recompute or optimizer."""

import numpy as np
import pandas as pd

from tracelens_core.schema.events import PASSES
from tracelens_core.schema.kinds import Kind
from tracelens_core.schema.roles import Role
from tracelens_core.tree.graph import Graph
from tracelens_core.tree.nesting import NONE, Ids, nearest_marked
from tracelens_core.tree.tree import Tree

_FORWARD, _BACKWARD, _RECOMPUTE, _OPTIMIZER = range(4)


class Surroundings:
    """The backward node and the `nn.Module` call around each launch, or NONE."""

    def __init__(self, graph: Graph, tree: Tree, launch: Ids) -> None:
        self.is_node = (graph.columns.forward_thread > 0) & (graph.columns.kind == int(Kind.OP))
        """A mask over all events."""
        self.is_node[graph.named_of_kind(Kind.OP).those(graph.roles[Role.BACKWARD_NODE])] = True
        self.node = nearest_marked(graph.recorded_parent, self.is_node, launch)
        self.module_call = tree.enclosing(launch, graph.of_kind(Kind.MODULE))


def find_passes(graph: Graph, tree: Tree, work: pd.DataFrame, around: Surroundings) -> pd.Categorical:
    """Missing for work that has no op to tell by."""
    launch = work["launch"].to_numpy()
    node = around.node
    in_backward = node != NONE
    number = np.where(in_backward, _BACKWARD, np.where(work["owner"] == NONE, NONE, _FORWARD))
    if in_backward.any():
        number[in_backward & _is_recomputed(graph, tree, launch, around)] = _RECOMPUTE
    updates = _in_optimizer(graph, tree, launch, around.is_node)
    number[updates[~in_backward[updates]]] = _OPTIMIZER

    if graph.pass_labels.ids.size:
        labelled = tree.nearest(work["id"], graph.pass_labels.ids)
        # A label covers a backward node that it is on, but not one that runs inside it.
        applies = (labelled != NONE) & ((labelled >= node) | (labelled == tree.parent_ids(node)))
        number[applies] = graph.pass_labels.of(labelled[applies]).set_categories(PASSES).codes
    return pd.Categorical.from_codes(number, pd.Index(PASSES, dtype=object))


def _is_recomputed(graph: Graph, tree: Tree, launch: Ids, around: Surroundings) -> np.ndarray:
    """For launches in a backward node. Of two events around a launch, the one with the higher id is the inner."""
    node = around.node
    is_replay = _replayed_forward(graph, around.is_node)
    is_replay[tree.recorded_ids(Role.FORWARD_ONLY_OP)] = True

    in_replayed_op = is_replay.any() and nearest_marked(graph.recorded_parent, is_replay, launch) > node
    in_modules_forward = around.module_call > node
    return np.asarray(graph.named(node, Role.CHECKPOINT_NODE) | in_modules_forward | in_replayed_op)


def _in_optimizer(graph: Graph, tree: Tree, launch: Ids, is_node: np.ndarray) -> Ids:
    """Its rows. Given a closure, as by Lightning, `step` runs the model too, and updates after its last node."""
    columns = graph.columns
    span = tree.enclosing(launch, tree.ids(Role.OPTIMIZER_STEP, Kind.ANNOTATION))
    inside = np.flatnonzero(span != NONE)
    span = span[inside]
    nodes = np.sort(columns.start.compress(is_node), kind="stable")
    span_end = columns.start[span] + columns.duration[span]
    nodes_left = np.searchsorted(nodes, span_end) - np.searchsorted(nodes, columns.start[launch[inside]])
    return inside[nodes_left <= 0]


def _replayed_forward(graph: Graph, is_node: np.ndarray) -> np.ndarray:
    """Forward ops that a checkpoint runs inside a backward node of any name.

    A framework's op has a sequence number only while a graph is being recorded. In a double backward that is so to the
    node's end, but a checkpoint stops recording before the node computes its gradients.
    """
    columns = graph.columns
    parents = graph.recorded_parent
    all_ops = graph.of_kind(Kind.OP)
    ops = all_ops[(columns.link[all_ops] >= 0) & ~is_node[all_ops]]
    records_graph = np.zeros(graph.recorded, bool)
    records_graph[ops] = True
    node = nearest_marked(parents, is_node, ops)
    ops, node = ops[node != NONE], node[node != NONE]
    # An autograd function has a number even while no graph is being recorded, so it proves nothing.
    candidates = np.unique(node[graph.named(ops, Role.FRAMEWORK_OP)])
    marked = np.zeros(graph.recorded, bool)
    if candidates.size:
        children = all_ops[np.isin(parents[all_ops], candidates, kind="table")]
        last_child = pd.Series(children).groupby(parents[children]).max()
        marked[ops[np.isin(node, last_child.index[~records_graph[last_child]])]] = True
    return marked
