"""What is different in a replay of one trace, and how much shorter that makes each edge."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from tracelens_core.attribute.run import Run
from tracelens_core.schema.findings import Change
from tracelens_core.simulate.edges import HOST, Dependencies, Indices
from tracelens_core.simulate.junctions import Floats
from tracelens_core.toolkit.grouping import positions
from tracelens_core.toolkit.intervals import Times, overlap, union


def _nothing() -> Times:
    return np.zeros(0, np.int64)


class HostWork(NamedTuple):
    """The host's work on some edges, cut to a window. Nothing outside the window changes."""

    edges: Indices
    starts: Times
    ends: Times
    ns: Times

    @classmethod
    def of(cls, dependencies: Dependencies, window: Run, among: slice = slice(0, None)) -> "HostWork":
        edges = dependencies.edges
        own = among.start + np.flatnonzero(((edges.row == HOST) & (edges.work_to > edges.work_from))[among])
        starts, ends = (times[own].clip(window.begin_ns, window.end_ns) for times in (edges.work_from, edges.work_to))
        return cls(own, starts, ends, window.within(starts, ends))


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
    host_starts: Times = field(default_factory=_nothing)
    """Of the host work that is gone."""
    host_ends: Times = field(default_factory=_nothing)
    lifted_waits: Times = field(default_factory=_nothing)
    is_punctual: bool = False
    """In a job, no other rank waits for this one."""

    def with_change(self, dependencies: Dependencies, change: Change) -> Self:
        """Of two changes to one event the greater holds, so no time is saved twice."""
        most_ns = self.most_ns
        if np.size(change.events):
            rows = rows_of_events(dependencies, np.asarray(change.events, np.intp))
            durations = np.broadcast_to(np.asarray(change.durations_ns, float), rows.shape).clip(0)
            most_ns = np.full(len(dependencies.durations), np.inf) if most_ns is None else most_ns.copy()
            np.fmin.at(most_ns, rows[rows >= 0], durations[rows >= 0])
        host_starts, host_ends = self.host_starts, self.host_ends
        if np.size(change.host_starts_ns):
            host_starts, host_ends = union(
                np.append(host_starts, np.asarray(change.host_starts_ns, np.int64)),
                np.append(host_ends, np.asarray(change.host_ends_ns, np.int64)),
            )
        lifted = np.append(self.lifted_waits, np.asarray(change.waits, np.int64))
        return replace(self, most_ns=most_ns, host_starts=host_starts, host_ends=host_ends, lifted_waits=lifted)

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
        return float(on_gpu + (self.host_ends - self.host_starts).sum())

    def host_ns_removed(self, work: HostWork) -> Floats:
        """From each stretch."""
        left_ns = work.ns - np.minimum(overlap(work.starts, work.ends, self.host_starts, self.host_ends), work.ns)
        return np.asarray(work.ns - left_ns * self.host_factor, float)

    def ns_removed(self, dependencies: Dependencies, window: Run, host_work: HostWork) -> Floats:
        """From each edge. It is negative where the edge gets longer, and infinite where it is lifted."""
        edges, recorded = dependencies.edges, dependencies.durations
        removed = np.zeros(len(edges))
        new_ns = self.new_durations(recorded)
        if len(changed := np.flatnonzero(new_ns != recorded)):
            share_removed = np.zeros(len(recorded) + 1)  # the last stands for HOST
            share_removed[changed] = 1 - new_ns[changed] / recorded[changed].clip(1)
            own = np.flatnonzero(share_removed.astype(bool)[edges.row])
            removed[own] = window.within(edges.work_from[own], edges.work_to[own]) * share_removed[edges.row[own]]
        if self.host_factor != 1 or self.host_starts.size:
            removed[host_work.edges] = self.host_ns_removed(host_work)
        if self.lifted_waits.size:
            waits = np.flatnonzero(edges.wait >= 0)
            is_lifted = np.isin(edges.wait[waits], self.lifted_waits) & (edges.work_to[waits] > window.begin_ns)
            removed[waits[is_lifted]] = np.inf
        return removed


def rows_of_events(dependencies: Dependencies, event_ids: Indices) -> Indices:
    """-1 for an id that is not among the work."""
    return positions(dependencies.event_ids, event_ids.ravel())
