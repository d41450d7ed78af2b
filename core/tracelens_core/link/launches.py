"""From each GPU event to the runtime call that launched it."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tracelens_core.link.names import NamedEvents
from tracelens_core.link.nesting import NONE, Ids, enclosing
from tracelens_core.store.store import Store
from tracelens_core.toolkit.grouping import order_by
from tracelens_core.toolkit.searching import count_up_to

_LAUNCHES_WORK = re.compile(r"Launch|Memcpy|Memset|Enqueue|runFunction", re.IGNORECASE)
_KERNEL_LAUNCH = re.compile(r"Launch(?:Cooperative)?Kernel|GraphLaunch")
_COPY = re.compile(r"Memcpy")
_CAPTURE = re.compile(r"Stream(?:Begin|End)Capture")
_BEGINS = re.compile(r"Begin")
_CLOCK_SKEW_NS = 1_000_000
"""An event can seem to start this long before its own launch."""
_MOSTLY_BARE = 0.9
"""A few copies move nothing, or stay on the host. Only if this share has no GPU event were they lost."""


class Calls:
    """The runtime calls that have a correlation. One of 0 means that the profiler did not know."""

    def __init__(self, store: Store, runtime_calls: Ids) -> None:
        self._store = store
        self._calls = NamedEvents(store, runtime_calls.compress(store.intervals.link[runtime_calls] != 0))

    def behind(self, events: Ids) -> Ids:
        """For each event on a device, the call with its correlation within its process, or NONE."""
        lane, process = self._store.intervals.lane, self._store.process_numbers()
        calls, is_launch = self._calls.ids, self._calls.passing(_LAUNCHES_WORK.search)
        if not process.any() and calls.size:
            return _by_correlation(self._store, calls, is_launch, events)
        of_calls, of_events = process[lane[calls]], process[lane[events]]
        found = np.full(len(events), NONE)
        for number in np.unique(process):
            if (own := of_calls == number).any() and (rows := of_events == number).any():
                found[rows] = _by_correlation(self._store, calls[own], is_launch[own], events[rows])
        return found

    def bare(self, launches: Ids) -> Ids:
        """Calls that should be among the GPU events' `launches` and are not."""
        columns, calls, found = self._store.intervals, self._calls, launches[launches != NONE]
        runs = ~self._are_captured()
        is_bare = runs & ~np.isin(calls.ids, found, kind="table")
        is_lost, is_copy = is_bare & calls.passing(_KERNEL_LAUNCH.search), runs & calls.passing(_COPY.search)
        if np.count_nonzero(is_bare & is_copy) > max(np.count_nonzero(is_copy) * _MOSTLY_BARE, 2):
            is_lost |= is_bare & is_copy
        bare = calls.ids[is_lost]
        if not bare.size:
            return bare

        # The runtime's call and the driver's inside it can both be recorded, for one kernel.
        is_inside_a_launch = enclosing(columns, bare, np.sort(found)) != NONE
        holds_a_launch = np.isin(bare, enclosing(columns, found, bare))
        return np.asarray(bare[~is_inside_a_launch & ~holds_a_launch])

    def _are_captured(self) -> NDArray[np.bool_]:
        """A launch that is being recorded into a graph runs nothing."""
        start, edges = self._store.intervals.start, self._calls.those(_CAPTURE.search)
        if not edges.size:
            return np.zeros(len(self._calls.ids), bool)
        edges = edges[np.argsort(start[edges])]
        is_open = np.append(NamedEvents(self._store, edges).passing(_BEGINS.search), False)
        return is_open[np.searchsorted(start[edges], start[self._calls.ids]) - 1]


def _by_correlation(store: Store, calls: Ids, is_launch: NDArray[np.bool_], events: Ids) -> Ids:
    offered, wanted = store.intervals.link[calls], store.intervals.link[events]
    # Where calls share an id, the last in this order wins: one that is named like a launch.
    order = order_by(offered, is_launch)
    calls, is_launch, offered = calls[order], is_launch[order], offered[order]
    last = count_up_to(offered, wanted) - 1
    found = np.where(offered[last] == wanted, calls[last], NONE)

    follows_rival = np.append(False, (offered[:-1] == offered[1:]) & is_launch[:-1])
    if (has_rival := (found != NONE) & follows_rival[last]).any():
        found[has_rival] = _latest_before(store, calls[is_launch], events[has_rival], found[has_rival])
    return found


def _latest_before(store: Store, launches: Ids, events: Ids, otherwise: Ids) -> Ids:
    """Two recordings in one file use the same correlations."""
    link, start = store.intervals.link, store.intervals.start
    wanted = pd.DataFrame({"link": link[events], "time": start[events] + _CLOCK_SKEW_NS, "row": np.arange(len(events))})
    offered = pd.DataFrame({"link": link[launches], "time": start[launches], "launch": launches})
    wanted, offered = wanted.sort_values("time", kind="stable"), offered.sort_values("time", kind="stable")
    launch = pd.merge_asof(wanted, offered, on="time", by="link").sort_values("row")["launch"]
    return np.where(launch.isna(), otherwise, launch).astype(np.intp)
