"""The edges into the host's chain: its own work, and from the GPU for the waits that plugins found."""

import numpy as np

from tracelens_core.schema.roles import Role
from tracelens_core.simulation.edges import Edges, Indices
from tracelens_core.simulation.nodes import Nodes
from tracelens_core.simulation.tracks import NONE
from tracelens_core.simulation.waits import CLOCK_TOLERANCE_NS
from tracelens_core.util.grouping import distinct, per_name


def host_work(nodes: Nodes) -> Edges:
    """Between two calls the host works. Within a wait it works only once the awaited work is over."""
    times = nodes.host.times
    calls = nodes.host.blocking
    work_from = times[:-1].copy()
    work_to = times[1:]
    work_from[calls["node"].to_numpy() - 1] = calls["resumed_ns"]
    chain = np.arange(1, len(times))
    return Edges.of(chain, chain + 1, work=(work_from, work_to))


def blocking_calls(nodes: Nodes) -> Edges:
    """A call returns after the work that it waited for, and after what it would have, had that been slower."""
    calls = nodes.host.blocking
    awaited = calls["awaited"].to_numpy()
    begun, returned = calls["start_ns"].to_numpy(), calls["end_ns"].to_numpy()
    own_work_from = calls["resumed_ns"].to_numpy()

    def edges(rows: Indices, applies: np.ndarray) -> Edges:
        chosen = applies & (rows != NONE)
        return Edges.of(
            nodes.end_of(rows[chosen]),
            calls["node"].to_numpy()[chosen] + 1,
            work=(own_work_from[chosen], returned[chosen]),
            wait=calls["id"].to_numpy()[chosen],
        )

    parts = [edges(awaited, np.ones(len(calls), bool))]
    ends = np.append(nodes.tracks.ends, 0)
    has_one_device = len(distinct(nodes.work["device"].cat.codes)) == 1
    for track in nodes.tracks.busiest:
        last = nodes.tracks.last_launched(track, begun)
        # With several devices, one that is still busy afterwards was not meant.
        was_meant = (ends[last] <= returned + CLOCK_TOLERANCE_NS) | has_one_device
        parts.append(edges(last, per_name(calls["name"], nodes.tree.roles[Role.WAITS_FOR_DEVICE]) & was_meant))

    last_of_all = np.searchsorted(nodes.work["launch_ns"], begun) - 1
    had_ended = ends[last_of_all] <= returned + CLOCK_TOLERANCE_NS
    parts.append(edges(last_of_all, per_name(calls["name"], nodes.tree.roles[Role.WAITS_FOR_STREAM]) & had_ended))
    return Edges.joined(parts)


def pauses(nodes: Nodes) -> Edges:
    """No work can hide in the time between two recordings: the second begins that long after the first has ended."""
    starts, ends = np.array(nodes.tree.recording.pauses, np.int64).reshape(-1, 2).T
    last_rows = nodes.tracks.last_ended(starts)
    next_nodes = np.searchsorted(nodes.host.times, ends) + 1
    applies = (last_rows != NONE) & (next_nodes <= len(nodes.host.times))
    return Edges.of(nodes.end_of(last_rows[applies]), next_nodes[applies], latency=(ends - starts)[applies])
