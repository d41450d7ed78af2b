"""What is different in a replay of one trace, and how much shorter that makes each edge."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tracelens_core.analysis.run import Run
from tracelens_core.schema.findings import Change
from tracelens_core.simulation.edges import HOST, AllEdges, Dependencies, Indices
from tracelens_core.simulation.junctions import Floats
from tracelens_core.util.intervals import Cover, Times, union
from tracelens_core.util.searching import batches


def _nothing() -> Times:
    return np.zeros(0, np.int64)


class HostWork:
    """The host's work on some edges, within a window. Nothing outside the window changes."""

    def __init__(self, edges: AllEdges, window: Run, among: slice = slice(0, None)) -> None:
        self._all = edges
        self.window = window
        self.chain_start = int(np.argmax(edges.row == HOST))
        is_own = (edges.row == HOST) & (edges.work_to > edges.work_from)
        self.edges = np.flatnonzero(is_own[among]).astype(np.int32) + among.start

    @cached_property
    def ns(self) -> Times:
        return self._each(self.window.within)

    @cached_property
    def gpu_ns(self) -> Times:
        """Of the edges before the chain, which are the GPU events' own, the time within the window."""
        return self.window.within(self._all.work_from[: self.chain_start], self._all.work_to[: self.chain_start])

    def ns_under(self, starts: Times, ends: Times) -> Times:
        cover = Cover(*(moments.clip(self.window.begin_ns, self.window.end_ns) for moments in (starts, ends)))
        covered = self._each(cover.within)
        return np.minimum(covered, self.ns) if cover.within(*self.window.pauses.T).any() else covered

    def _each(self, measure: Callable[[Times, Times], Times]) -> Times:
        ns = np.empty(len(self.edges), np.int64)
        for batch in batches(len(ns)):
            own = self.edges[batch].astype(np.intp)
            ns[batch] = measure(self._all.work_from[own], self._all.work_to[own])
        return ns


class GoneFromHost:
    """Intervals of host work that are gone. Scenarios that differ only otherwise share one, and what it works out."""

    def __init__(self, starts: ArrayLike = (), ends: ArrayLike = ()) -> None:
        self.starts, self.ends = union(starts, ends)
        self._removed: dict[HostWork, Times] = {}

    def also(self, starts: ArrayLike, ends: ArrayLike) -> "GoneFromHost":
        if not np.size(starts):
            return self
        if not self.starts.size:
            return GoneFromHost(starts, ends)
        return GoneFromHost(
            np.append(self.starts, np.asarray(starts, np.int64)), np.append(self.ends, np.asarray(ends, np.int64))
        )

    def ns_from(self, work: HostWork) -> Times:
        if work not in self._removed:
            self._removed[work] = work.ns_under(self.starts, self.ends)
        return self._removed[work]


@dataclass(frozen=True)
class Scenario:
    """The arrays of floats have a value for each GPU event. They apply in this order."""

    borrowed_ns: Floats | None = None
    """Its duration in another trace, or NaN."""
    most_ns: Floats | None = None
    """The longest that it may take."""
    factors: Floats | None = None
    """What its duration is multiplied by."""
    host_factor: float = 1
    host_factors: Floats | None = None
    """For each edge of the host's chain, what its work is multiplied by as well."""
    gone_from_host: GoneFromHost = field(default_factory=GoneFromHost)
    removed_waits: Times = field(default_factory=_nothing)
    is_on_time: bool = False
    """In a job, no other rank waits for this one."""
    of_job: tuple[Change, ...] = ()
    """The changes with a `rescaling` or `head_starts`, which the joint replay applies."""

    def with_change(self, dependencies: Dependencies, change: Change) -> Self:
        """Of two changes to one event the greater holds, so no time is saved twice."""
        most_ns = self.most_ns
        if np.size(change.events):
            rows = rows_of_events(dependencies, np.asarray(change.events, np.intp))
            durations = np.broadcast_to(np.asarray(change.durations_ns, float), rows.shape).clip(0)
            most_ns = np.full(len(dependencies.durations), np.inf) if most_ns is None else most_ns.copy()
            np.fmin.at(most_ns, rows[rows >= 0], durations[rows >= 0])
        gone = self.gone_from_host.also(change.host_starts_ns, change.host_ends_ns)
        removed = np.append(self.removed_waits, np.asarray(change.waits, np.int64))
        of_job = (*self.of_job, change) if change.rescaling or change.head_starts else self.of_job
        return replace(self, most_ns=most_ns, gone_from_host=gone, removed_waits=removed, of_job=of_job)

    def without_profiler(self, dependencies: Dependencies) -> Self:
        starts, ends = dependencies.stalls
        gone = self.gone_from_host.also(starts, ends)
        return replace(self, gone_from_host=gone, host_factor=self.host_factor * dependencies.host_factor)

    def new_durations(self, recorded: Times, rows: Indices | slice = slice(None)) -> Floats:
        """Of some GPU events. `recorded` is what they took, or for collectives what they took apart from waiting."""
        durations = recorded.astype(float)
        if self.borrowed_ns is not None:
            durations = np.where(np.isnan(self.borrowed_ns[rows]), durations, self.borrowed_ns[rows])
        if self.most_ns is not None:
            durations = np.minimum(durations, self.most_ns[rows])
        return durations if self.factors is None else durations * self.factors[rows]

    def most_ns_removed(self, dependencies: Dependencies) -> float:
        """All the GPU time and host work that findings' changes take away."""
        on_gpu = (dependencies.durations - self.new_durations(dependencies.durations)).sum()
        return float(on_gpu + (self.gone_from_host.ends - self.gone_from_host.starts).sum())

    def host_ns_removed(self, work: HostWork) -> Floats | Times:
        """From each interval."""
        gone_ns = self.gone_from_host.ns_from(work)
        if self.host_factors is None:
            return gone_ns if self.host_factor == 1 else work.ns - (work.ns - gone_ns) * self.host_factor
        # A launch's own edge lies beside the chain, and keeps its time.
        on_chain = work.edges - work.chain_start
        factors = np.append(self.host_factors, 1)[np.minimum(on_chain, len(self.host_factors))]
        return np.asarray(work.ns - (work.ns - gone_ns) * self.host_factor * factors)

    def slack(self, dependencies: Dependencies, host_work: HostWork) -> Floats:
        """Each edge's slack and the time removed from it. That can be negative, and is infinite if it is removed."""
        edges = dependencies.edges
        recorded = dependencies.durations
        window = host_work.window
        changes_host = self.host_factor != 1 or self.host_factors is not None or self.gone_from_host.starts.size
        from_host = self.host_ns_removed(host_work) if changes_host else np.zeros(0)
        slack = dependencies.slack.astype(float)
        for batch in batches(len(from_host)):
            slack[host_work.edges[batch].astype(np.intp)] += from_host[batch]
        if (removed_ns := recorded - self.new_durations(recorded)).any():
            share_removed = removed_ns / np.maximum(recorded, 1)
            slack[: len(recorded)] += host_work.gpu_ns * share_removed
            parts = dependencies.parts_of_events
            slack[parts] += (
                window.within(edges.work_from[parts], edges.work_to[parts]) * share_removed[edges.row[parts]]
            )
        if self.removed_waits.size:
            over_ns = np.minimum(edges.work_to[edges.waits], window.end_ns)
            is_removed = np.isin(edges.waiting_calls, self.removed_waits) & (window.within(over_ns - 1, over_ns) > 0)
            slack[edges.waits[is_removed]] = np.inf
        return slack


def rows_of_events(dependencies: Dependencies, event_ids: Indices) -> Indices:
    """-1 for an id that is not among the work."""
    return dependencies.rows.of(event_ids.ravel())
