"""Steps from the order of the kernels alone.

A model's layers repeat too, and may each wait for the GPU or upload weights. What sets a step apart is that it holds
a loss or a backward pass; or else many layers or a graph, and that nothing follows the last one, as a head follows
the last layer.
"""

import re

import numpy as np
import pandas as pd

from tracelens_core import Kind, Role, Tree
from tracelens_core.toolkit.grouping import codes_of
from tracelens_core.toolkit.intervals import Times

_LOSS_KERNEL = re.compile(r"(?i)(?:nll|l1|ctc)_loss|cross_?entropy|xentropy|mse_")
_MIN_REPEATS = 3
_MAX_NAMES_TRIED = 64
_MIN_EVENTS = 10
_MIN_NS = 10_000_000
"""What repeats with fewer GPU events and in less time is a loop over an op, and no step."""
_MIN_LAYERS = 8
_MAX_SHARE_OF_A_THREAD = 0.8
_SIZE_TOLERANCE = 0.02
"""Other shapes, or logging, add a few kernels to a step."""
_MIN_REGULAR_SHARE = 0.75
_MIN_SHARE_OF_WORK = 0.5


def edges_of_repeats(tree: Tree, work: pd.DataFrame) -> Times:
    """Where the steps begin and end, or nothing. `work` has the GPU events that have a launch, in its order."""
    names = codes_of(work["name"])
    counts = np.bincount(names)
    # A kernel that runs once in a step is rarer than any of a layer.
    rarest = [name for name in np.argsort(counts, kind="stable") if counts[name] >= _MIN_REPEATS]
    for name in rarest[:_MAX_NAMES_TRIED]:
        rows = np.flatnonzero(names == name)
        # If it is a layer's, it runs at even distances except from one step to the next.
        in_first_layers = rows[np.append(True, ~_usual_size(rows)[1])]
        for marks in (rows, in_first_layers):
            if len(marks) >= _MIN_REPEATS and _is_once_a_step(tree, work, marks):
                return _edges(tree, work, _first_rows(work, marks))
    return np.zeros(0, np.int64)


def _is_once_a_step(tree: Tree, work: pd.DataFrame, rows: np.ndarray) -> bool:
    size, is_regular = _usual_size(rows)
    is_large = size >= _MIN_EVENTS or np.median(np.diff(work["start_ns"].to_numpy()[rows])) >= _MIN_NS
    if not is_large or is_regular.mean() < _MIN_REGULAR_SHARE:
        return False
    usual = work.iloc[rows[:-1][is_regular][-1] :].iloc[:size]
    if usual["duration_ns"].sum() * (is_regular.sum() + 1) < _MIN_SHARE_OF_WORK * work["duration_ns"].sum():
        return False
    counts = usual["name"].value_counts()
    counts = counts[counts > 0]
    if any(map(_LOSS_KERNEL.search, counts.index)) or _has_backward_pass(tree, usual):
        return True
    is_whole_model = counts.median() >= _MIN_LAYERS or usual["replayed"].any()
    return bool(is_whole_model and _is_more_of_the_same(work.iloc[rows[-1] :], usual))


def _has_backward_pass(tree: Tree, work: pd.DataFrame) -> bool:
    """Autograd launches it from a thread of its own, in a few long turns."""
    lanes = tree.column(work["launch"], "lane")
    turns = np.count_nonzero(np.diff(lanes))
    return bool(np.bincount(lanes).max() <= _MAX_SHARE_OF_A_THREAD * len(work) and turns <= len(work) / _MIN_EVENTS)


def _is_more_of_the_same(rest: pd.DataFrame, usual: pd.DataFrame) -> bool:
    kernels = rest["name"][rest["kind"] == Kind.KERNEL]
    return bool(len(kernels) <= (1 + _SIZE_TOLERANCE) * len(usual) and kernels.isin(usual["name"]).all())


def _usual_size(rows: np.ndarray) -> tuple[int, np.ndarray]:
    """The events from one of the rows to the next, and for each but the last whether it has about that many."""
    sizes = np.diff(rows)
    size = int(np.quantile(sizes, 0.5, method="lower"))
    return size, np.abs(sizes - size) <= _SIZE_TOLERANCE * size


def _first_rows(work: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """Each step's first row, and one more after the last."""
    size, _ = _usual_size(rows)
    if rows[0] + len(work) - rows[-1] == size:
        return np.append(rows - rows[0], len(work))
    # The recording is not whole steps alone. A step then begins after the host's longest pause.
    pauses = np.diff(work["launch_ns"].to_numpy())
    usual = rows[:-1][np.diff(rows) == size]
    offset = 1 + int(np.median(pauses[usual[:, None] + np.arange(size)], axis=0).argmax())
    firsts = np.append(rows[0] - size, rows) + offset
    return np.asarray(firsts[(firsts >= 0) & (firsts <= len(work))])


def _edges(tree: Tree, work: pd.DataFrame, firsts: np.ndarray) -> Times:
    """A step ends with its last launch, or with the synchronisation that follows that."""
    syncs = tree.table(tree.ids(Role.SYNCHRONIZE, Kind.RUNTIME), "start_ns", "end_ns")
    launched_ns = np.append(work["launch_ns"], np.iinfo(np.int64).max)
    returned_ns = tree.column(work["launch"].to_numpy()[firsts - 1], "end_ns")
    following = np.searchsorted(syncs["start_ns"], returned_ns)
    synced_ns = np.append(syncs["end_ns"], launched_ns[-1])[following]
    edges = np.where(synced_ns < launched_ns[firsts], synced_ns, returned_ns)
    return np.unique(np.minimum(edges, launched_ns[firsts]))
