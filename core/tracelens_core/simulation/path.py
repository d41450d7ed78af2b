"""The critical path: the chain of host work, launches and GPU events that sets the run's length."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tracelens_core.simulation.building import Built
from tracelens_core.simulation.edges import HOST, ORIGIN, Dependencies
from tracelens_core.simulation.junctions import Numbers
from tracelens_core.simulation.waits import LONGEST_LATENCY_NS
from tracelens_core.util.intervals import Times
from tracelens_core.util.searching import batches

PARTS = ("host", "compute", "communication", "copy", "launch", "unexplained")
_PART_OF_ACTIVITY = {"compute": "compute", "comm": "communication", "memcpy": "copy"}
_LONGEST_EXPLAINED_NS = 2 * LONGEST_LATENCY_NS
"""A longer delay between a cause and its effect is no mere latency."""


def critical_path(built: Built, work: pd.DataFrame) -> pd.DataFrame:
    """A row per piece, in time order: `start_ns end_ns ns part row lane`. `ns` sums to the run.

    `row` is a GPU piece's row of `Analysis.work`, and `lane` a host piece's thread. Both are -1 elsewhere.
    """
    dependencies = built.dependencies
    edges = built.dependencies.edges
    run = built.dependencies.run
    path = _binding_edges(dependencies, built.binding)
    # Where the two clocks disagree, an effect can seem to come before its cause. The cause is then cut short.
    moments = np.append(built.times[ORIGIN], np.minimum.accumulate(built.times[edges.target[path]][::-1])[::-1])
    found = (_pieces(dependencies, path[own], moments[:-1][own], moments[1:][own]) for own in batches(len(path)))
    starts, ends, ns, edge, is_work = map(np.concatenate, zip(*found, strict=True))

    row = np.where(is_work, edges.row[edge], -1)
    is_host = is_work & (row == HOST)
    lane = np.full(len(edge), -1, np.int32)
    lane[is_host] = _threads(dependencies, built.host_lanes, edge[is_host])
    part = np.full(len(edge), PARTS.index("launch"), np.int8)
    part[ends - starts > _LONGEST_EXPLAINED_NS] = PARTS.index("unexplained")
    part[is_work] = _part_of_work(work)[row[is_work]]
    columns = {
        "start_ns": starts.clip(run.begin_ns, run.end_ns, out=starts),
        "end_ns": ends.clip(run.begin_ns, run.end_ns, out=ends),
        "ns": ns,
        "part": pd.Categorical.from_codes(part, pd.Index(PARTS)),
        "row": row,
        "lane": lane,
    }
    return pd.DataFrame(columns, copy=False)


def _pieces(dependencies: Dependencies, path: Numbers, starts: Times, ends: Times) -> tuple[np.ndarray, ...]:
    """Each edge is a delay, its work, and another delay. Of those that have time in the run: the start, the end,
    that time, the edge, and whether it is the work."""
    work_from, work_to = dependencies.edges.work_from[path], dependencies.edges.work_to[path]
    work = (np.where(work_to > work_from, edge.clip(starts, ends), ends) for edge in (work_from, work_to))
    bounds = np.append(np.column_stack([starts, *work]), ends[-1:])
    pieces = np.flatnonzero(bounds[1:] > bounds[:-1])
    ns = dependencies.run.within(bounds[pieces], bounds[pieces + 1])
    pieces, ns = pieces[ns > 0], ns[ns > 0]
    return bounds[pieces], bounds[pieces + 1], ns, path[pieces // 3], pieces % 3 == 1


def _part_of_work(work: pd.DataFrame) -> NDArray[np.int8]:
    """A place in `PARTS` for each row of the work, and at the end one for HOST."""
    by_activity = work["activity"].map(lambda activity: PARTS.index(_PART_OF_ACTIVITY[activity]))
    return np.append(by_activity.to_numpy(np.int8), np.int8(PARTS.index("host")))


def _binding_edges(dependencies: Dependencies, binding: Numbers) -> Numbers:
    """From the origin to the end of the run."""
    cause = dependencies.edges.source[binding]
    # Most nodes follow the one before them, so the path back goes an interval of such nodes at a time.
    is_head = cause != np.arange(-1, len(cause) - 1, dtype=np.int32)
    is_head[ORIGIN + 1] = True
    heads = np.flatnonzero(is_head)
    intervals = []
    node = len(cause) - 1
    walked_up_to = dict[int, int]()
    while node != ORIGIN:
        head = heads.item(heads.searchsorted(node, "right") - 1)
        if head in walked_up_to:  # skewed clocks have made a cycle
            intervals.append(binding[walked_up_to[head] + 1 : node + 1])
            break
        intervals.append(binding[head : node + 1])
        walked_up_to[head] = node
        node = cause.item(head)
    return np.concatenate(intervals[::-1])


def _threads(dependencies: Dependencies, lanes: Numbers, host_edges: Numbers) -> Numbers:
    """That of the call at the edge's end; or for a launch, at its start."""
    source, target = dependencies.edges.source[host_edges], dependencies.edges.target[host_edges]
    on_chain = len(lanes)
    node = np.where(target <= on_chain, target, np.where(source <= on_chain, source, ORIGIN))
    return np.append(np.int32(-1), lanes)[node]
