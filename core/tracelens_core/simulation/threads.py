"""The host's threads: those that lead the run, and the helpers beside them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.tree.tree import Tree
from tracelens_core.util.grouping import first_rows, group_numbers
from tracelens_core.util.intervals import Times

_LEADING_SHARE = 0.1
"""A thread with fewer of the launches is a helper, such as a prefetcher."""


@dataclass(frozen=True)
class Threads:
    launches: pd.DataFrame
    """Of all threads, as `calls_in_order` gives them."""
    leading: np.ndarray
    """The lanes of the leading threads, the first to launch first."""
    marks: Times
    """The moments that the host must reach: the edges of the steps, or of a run that is all its own.

    There they include the edges of its collectives, at which the ranks of a job are joined."""


def find_threads(analysis: Analysis) -> Threads:
    launch = analysis.on_device.work["launch"].to_numpy()
    launch = launch[launch >= 0]
    launches = calls_in_order(analysis.tree, launch[first_rows(group_numbers(launch))])
    lane = launches["lane"].to_numpy()
    leading = pd.unique(lane[(np.bincount(lane, minlength=1) >= _LEADING_SHARE * len(lane))[lane]])

    edges = [edge for step in analysis.steps for edge in (step.start_ns, step.end_ns)]
    if not edges and analysis.on_host:
        edges = [analysis.run.begin_ns, analysis.run.end_ns]
    if analysis.on_host and len(calls := analysis.collectives):
        ends = calls["start_ns"] + calls["duration_ns"]
        moments = np.concatenate([calls["start_ns"], ends - calls["blocked_ns"], ends])
        edges += moments.clip(min(edges), max(edges)).tolist()
    return Threads(launches, leading if leading.size else _busiest(analysis), np.unique(np.array(edges, np.int64)))


def calls_in_order(tree: Tree, ids: np.ndarray) -> pd.DataFrame:
    """In time order, the outermost first."""
    order = np.lexsort((-tree.column(ids, "duration_ns"), tree.column(ids, "start_ns")))
    return tree.table(ids[order], "id", "name", "lane", "start_ns", "duration_ns", "end_ns")


def launch_returns(analysis: Analysis) -> Times:
    """For each GPU event, when its launch returned; without one, its own end."""
    work = analysis.on_device.work
    return np.asarray(analysis.tree.column(np.where(work["launch"] >= 0, work["launch"], work["id"]), "end_ns"))


def _busiest(analysis: Analysis) -> np.ndarray:
    by_thread = analysis.work.groupby("lane")["duration_ns"].sum()
    return np.array([by_thread.idxmax() if len(by_thread) else 0])
