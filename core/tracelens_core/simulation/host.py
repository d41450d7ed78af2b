"""The host as one chain of calls, with host work between them.

The main thread and the autograd thread take turns, and nothing marks the hand-over. On one chain each follows the other
by itself. Ops and Python frames are not on it, so faulty nesting cannot make a cycle.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.simulation.edges import ORIGIN, Indices
from tracelens_core.simulation.threads import Threads, launch_returns
from tracelens_core.simulation.waits import WAITS_BETWEEN_CALLS, HostWaits
from tracelens_core.util.intervals import Times
from tracelens_core.util.searching import positions


@dataclass(frozen=True)
class HostChain:
    """Its nodes are numbered from 1, in time order."""

    times: Times
    lanes: NDArray[np.int32]
    """The thread that works its way to each node."""
    launch_nodes: Indices
    """For each row of the work, where its launch leaves the chain; ORIGIN if it has none."""
    launch_returns: Times
    """When that launch returned."""
    blocking: pd.DataFrame
    """`Simulation.blocking_calls`, each with the `awaited` row of the work, the `resumed_ns` from which it does its
    own work, and the `node` at which it begins. The next node is its end."""


def find_chain(analysis: Analysis, threads: Threads, waits: list[HostWaits]) -> HostChain:
    work = analysis.on_device.work
    launch = work["launch"].to_numpy()
    launches = threads.launches
    blocking = _blocking(analysis, threads, waits)

    # A helper thread's launch during a wait leaves the chain where that wait begins.
    waits_itself = np.isin(launches["id"], blocking["id"][~blocking["reason"].isin(WAITS_BETWEEN_CALLS)])
    plain = launches.loc[~_inside(launches["start_ns"].to_numpy(), blocking) & ~waits_itself, ["lane", "start_ns"]]
    # At one moment, a wait ends before anything else happens, and the next begins after it.
    times = np.concatenate([blocking["end_ns"], threads.marks, plain["start_ns"], blocking["start_ns"]])
    main_lane = np.full(len(threads.marks), threads.leading[0])
    lanes = np.concatenate([blocking["lane"], main_lane, plain["lane"], blocking["lane"]])
    order = np.argsort(times, kind="stable")
    node = np.empty(len(order), np.intp)
    node[order] = np.arange(1, len(order) + 1)
    blocking = blocking.assign(node=node[len(node) - len(blocking) :])

    launch_nodes = np.searchsorted(times[order], work["launch_ns"], side="right")
    at_queue = blocking[blocking["reason"] == "queue"]
    blocked = positions(at_queue["id"], launch)
    launch_nodes[blocked >= 0] = at_queue["node"].to_numpy()[blocked[blocked >= 0]] + 1
    return HostChain(
        times=times[order].astype(np.int64, copy=False),
        lanes=lanes[order].astype(np.int32),
        launch_nodes=np.where(launch >= 0, launch_nodes, ORIGIN),
        launch_returns=launch_returns(analysis),
        blocking=blocking,
    )


def _blocking(analysis: Analysis, threads: Threads, found: list[HostWaits]) -> pd.DataFrame:
    """The waits of the leading threads during which the host did nothing else. They do not overlap."""
    waits = pd.concat([pd.DataFrame(each._asdict()) for each in found], ignore_index=True)
    waits = waits[waits["lane"].isin(threads.leading)]
    waits = waits.assign(
        name=analysis.tree.column(waits["id"], "name"), duration_ns=waits["end_ns"] - waits["start_ns"]
    )
    if threads.launches.empty:
        return waits.iloc[:0]
    if analysis.only_step is not None:
        waits = waits[(waits["start_ns"] >= threads.marks[0]) & (waits["start_ns"] < threads.marks[-1])]

    leading = threads.launches["start_ns"][threads.launches["lane"].isin(threads.leading)]
    goes_on = np.sort(np.concatenate([leading, threads.marks]), kind="stable")
    meanwhile = np.searchsorted(goes_on, waits["end_ns"]) - np.searchsorted(goes_on, waits["start_ns"], side="right")
    waits = waits[(meanwhile == 0) & (waits["duration_ns"] > 0)]
    waits = waits.sort_values("start_ns", kind="stable")
    is_first = waits["start_ns"] >= waits["end_ns"].cummax().shift(fill_value=np.iinfo(np.int64).min)
    return pd.DataFrame(waits[is_first]).reset_index(drop=True)


def _inside(moments: Times, calls: pd.DataFrame) -> np.ndarray:
    latest = np.searchsorted(calls["start_ns"], moments, side="right") - 1
    return np.asarray((latest >= 0) & (moments < np.append(calls["end_ns"], 0)[latest]))
