"""The critical path: the chain of host work, launches and GPU events that sets the run's length."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from tracelens_core.simulate.edges import HOST, ORIGIN, Dependencies, Indices
from tracelens_core.simulate.points import Points
from tracelens_core.simulate.stream_rules import LONGEST_LATENCY_NS

PARTS = ("host", "compute", "communication", "copy", "launch", "unexplained")
_PART_OF_ACTIVITY = {"compute": "compute", "comm": "communication", "memcpy": "copy"}
_LONGEST_EXPLAINED_NS = 2 * LONGEST_LATENCY_NS
"""A longer delay between a cause and its effect is no mere latency."""


def critical_path(dependencies: Dependencies, points: Points, binding: Indices) -> pd.DataFrame:
    """A row per piece, in time order: `start_ns end_ns ns part row lane`. `ns` sums to the run.

    `row` is a GPU piece's row of `Analysis.work`, and `lane` a host piece's thread. Both are -1 elsewhere.
    """
    edges, run = dependencies.edges, dependencies.run
    path = _binding_edges(dependencies, binding)
    # Where the two clocks disagree, an effect can seem to come before its cause. The cause is then cut short.
    ends = np.minimum.accumulate(points.times[edges.target[path]][::-1])[::-1]
    starts = np.append(points.times[ORIGIN], ends[:-1])

    # Each edge is a delay, its work, and another delay. Any of them may be empty.
    has_work = edges.work_to[path] > edges.work_from[path]
    work_from = np.where(has_work, edges.work_from[path].clip(starts, ends), ends)
    work_to = np.where(has_work, edges.work_to[path].clip(starts, ends), ends)
    bounds = np.append(np.column_stack([starts, work_from, work_to]), ends[-1:])
    pieces = np.flatnonzero(bounds[1:] > bounds[:-1])
    pieces = pieces[run.within(bounds[pieces], bounds[pieces + 1]) > 0]
    starts, ends, edge, is_work = bounds[pieces], bounds[pieces + 1], path[pieces // 3], pieces % 3 == 1

    row = np.where(is_work, edges.row[edge], -1)
    is_host = is_work & (row == HOST)
    lane = np.full(len(pieces), -1, np.int32)
    lane[is_host] = _threads(dependencies, points, edge[is_host])
    part = np.where(ends - starts > _LONGEST_EXPLAINED_NS, PARTS.index("unexplained"), PARTS.index("launch"))
    part[is_work] = _part_of_work(points)[row[is_work]]
    columns = {
        "start_ns": starts.clip(run.begin_ns, run.end_ns),
        "end_ns": ends.clip(run.begin_ns, run.end_ns),
        "ns": run.within(starts, ends),
        "part": pd.Categorical.from_codes(part, pd.Index(PARTS)),
        "row": row,
        "lane": lane,
    }
    return pd.DataFrame(columns, copy=False)


def _part_of_work(points: Points) -> Indices:
    """A place in `PARTS` for each row of the work, and at the end one for HOST."""
    by_activity = points.work["activity"].map(lambda activity: PARTS.index(_PART_OF_ACTIVITY[activity]))
    return np.append(by_activity.to_numpy(np.intp), PARTS.index("host"))


def _binding_edges(dependencies: Dependencies, binding: Indices) -> Indices:
    """From the origin to the end of the run."""
    cause = dependencies.edges.source[binding]
    cause[ORIGIN], count = ORIGIN, len(cause)
    # Each point leads to one cause, so a search from the end walks the path, and stops at a cycle of skewed clocks.
    leads_to = csr_array((np.ones(count), cause, np.arange(count + 1, dtype=np.int32)), shape=(count, count))
    visited = breadth_first_order(leads_to, count - 1, return_predecessors=False)[::-1]
    return np.asarray(binding[visited[visited != ORIGIN]])


def _threads(dependencies: Dependencies, points: Points, host_edges: Indices) -> Indices:
    """That of the call at the edge's end; or for a launch, at its start."""
    source, target = dependencies.edges.source[host_edges], dependencies.edges.target[host_edges]
    on_chain = len(points.host.times)
    point = np.where(target <= on_chain, target, np.where(source <= on_chain, source, ORIGIN))
    return np.append(-1, points.host.lanes)[point]
