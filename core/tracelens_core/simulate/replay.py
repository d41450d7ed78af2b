"""Replay one trace, or the ranks of a job together, under a scenario."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from itertools import accumulate
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tracelens_core.attribute.run import Run
from tracelens_core.schema.findings import Change
from tracelens_core.simulate.edges import ORIGIN, Dependencies, Indices
from tracelens_core.simulate.gains import GainSolver
from tracelens_core.simulate.junctions import Floats
from tracelens_core.simulate.scenario import HostWork, Scenario
from tracelens_core.toolkit.intervals import Times

Scenarios = Mapping[int, Scenario]
"""By rank. A rank that has none is unchanged."""
Window = Callable[[Dependencies], Run]
"""The time within which a scenario changes things."""
_THE_RUN, _THE_SPAN = attrgetter("run"), attrgetter("span")


class Meetings(NamedTuple):
    """One rank's part in the collectives that were matched with other ranks'."""

    rows: Indices
    """Its events."""
    numbers: Indices
    """The collectives', counted from 0 over the whole job."""
    waits: Times
    """From its arrival until the last rank's."""
    is_avoidable: NDArray[np.bool_]
    """False where the wait is only for a rank that began recording late."""


class Replay:
    """Ranks are joined through a point for each collective, which is when the last of them arrives.

    Only differences in time count, so their clocks need not agree.
    """

    def __init__(self, ranks: Mapping[int, Dependencies], meetings: Mapping[int, Meetings] | None = None) -> None:
        self.ranks, self._meetings = ranks, meetings or {}
        self._gains_of_stalls: dict[Window, dict[int, Floats]] = {}
        self._host_work = cache(lambda rank, window_of: HostWork(ranks[rank].edges, window_of(ranks[rank])))
        self._work_in_steps = cache(lambda rank: _work_in_steps(ranks[rank]))

    def prepared(self) -> Self:
        """With the work done that every scenario needs. Otherwise the first one does it."""
        _ = self._solver, [self._host_work(rank, _THE_RUN) for rank in self.ranks]
        return self

    @cached_property
    def _solver(self) -> GainSolver:
        ranks = self.ranks
        firsts = [0, *accumulate(own.points for own in ranks.values())]
        sources, targets, asked = [], [], []
        for first, (rank, own) in zip(firsts, ranks.items(), strict=False):
            sources.append(own.edges.source + first if first else own.edges.source)
            targets.append(own.edges.target + first if self._meetings or first else own.edges.target)
            asked.append(np.append(own.span_ends, np.int32(own.points - 1)) + first)
            if met := self._meetings.get(rank):
                # The way through the last arrival takes the place of the event's own edge.
                last_arrival, ends = (firsts[-1] + met.numbers).astype(np.int32), targets[-1][met.rows]
                targets[-1][met.rows] = last_arrival
                sources.append(last_arrival)
                targets.append(ends)
        points = firsts[-1] + max((int(met.numbers.max(initial=-1)) + 1 for met in self._meetings.values()), default=0)
        origins = np.array(firsts[:-1], np.int32) + ORIGIN
        return GainSolver(_joined(sources), _joined(targets), origins, _joined(asked), points)

    def runs_ns(self, scenarios: Scenarios) -> dict[int, int]:
        """How long each rank's run would be."""
        runs = {}
        for rank, gains in self._gains(scenarios, _THE_RUN).items():
            own = self.ranks[rank]
            runs[rank] = round(max(own.run.ns - gains[-1], self._least_run_ns(rank, scenarios.get(rank, Scenario()))))
        return runs

    def spans_ns(self, scenarios: Scenarios) -> dict[int, int]:
        """How long each rank would take from its first GPU event to its last."""
        spans = {}
        for rank, gains in self._gains(scenarios, _THE_SPAN).items():
            own = self.ranks[rank]
            sooner = (own.span.end_ns - own.span_ends_ns + gains[:-1]).min() if own.span_ends.size else gains[-1]
            spans[rank] = round(max(own.span.ns - sooner, 0))
        return spans

    def _least_run_ns(self, rank: int, scenario: Scenario) -> float:
        """A host that was ahead when the run began can use that lead only once. In the long run its own work counts."""
        if (work := self._work_in_steps(rank)) is None:
            return 0
        return float(min(work.ns.sum() - scenario.host_ns_removed(work).sum(), self.ranks[rank].run.ns))

    def _gains(self, scenarios: Scenarios, window_of: Window) -> dict[int, Floats]:
        """Of each of a rank's `span_ends`, and then of its run's end.

        Gains count from the run as it would be without the profiler's stalls. Hiding those is no gain.
        """
        gains = self._gains_without_stalls(scenarios, window_of)
        if not any(own.stalls[0].size for own in self.ranks.values()):
            return gains
        if window_of not in self._gains_of_stalls:
            self._gains_of_stalls[window_of] = self._gains_without_stalls({}, window_of)
        return {rank: gains[rank] - self._gains_of_stalls[window_of][rank] for rank in gains}

    def _gains_without_stalls(self, scenarios: Scenarios, window_of: Window) -> dict[int, Floats]:
        room = []
        for rank, own in self.ranks.items():
            scenario = scenarios.get(rank, Scenario())
            if own.stalls[0].size:
                scenario = scenario.with_change(own, Change(host_starts_ns=own.stalls[0], host_ends_ns=own.stalls[1]))
            room.append(scenario.room(own, self._host_work(rank, window_of)))
            if met := self._meetings.get(rank):
                room[-1][met.rows], from_last_arrival = _room_in_collectives(own, met, scenario, window_of(own))
                room.append(from_last_arrival)
        gains = self._solver.gains(_joined(room))
        lasts = list(accumulate(len(own.span_ends) + 1 for own in self.ranks.values()))
        return dict(zip(self.ranks, np.split(gains, lasts[:-1]), strict=True))


def _joined(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]


def _room_in_collectives(own: Dependencies, met: Meetings, scenario: Scenario, window: Run) -> list[Floats]:
    """From the rank's arrival to the last one's; and from there to its end."""
    to_last_arrival = np.where(met.is_avoidable & scenario.is_punctual, np.inf, met.waits)
    transfer = own.durations[met.rows] - met.waits
    end = own.edges.work_to[met.rows]
    share_in_window = window.within(end - transfer, end) / np.maximum(transfer, 1)
    return [to_last_arrival, (transfer - scenario.new_durations(transfer, met.rows)) * share_in_window]


def _work_in_steps(own: Dependencies) -> HostWork | None:
    """All the host's work on the steps, if it had begun them before the run did."""
    first, last = own.steps_span
    if first >= own.run.begin_ns:
        return None
    return HostWork(own.edges, replace(own.run, begin_ns=first, end_ns=last), own.chain)
