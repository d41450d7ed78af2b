"""Put findings in order, each with what the run gains once those before it are made. So their savings add up."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from statistics import fmean

import numpy as np

from tracelens_core import Change, Finding, Planned
from tracelens_core.toolkit.replay import Replay, Scenario, Scenarios, run_gain_ns, with_changes
from tracelens_core.toolkit.text import counted

_MIN_SHARE = 0.02
"""Of the run. A smaller gain would be lost in the noise between runs."""
_MIN_SHARE_FOR_STRAGGLER = 0.005
"""Only the ranks and collectives that were recorded show a straggler's cost, so less of it is enough."""
_MIN_SHARE_IF_OVERLAPPED = 0.01
"""Of what is left of the run, for a finding that is worth making alone. The user may prefer it to one above it."""
_MIN_SHARE_TO_LEAD = 0.04
"""Of the run. A finding that gains less alone, for its effort, is ranked by its gain after the larger ones."""
_MIN_SHARE_TO_JUMP = 0.1
"""Of what is left of the run, for a setting to go before a harder change that would hide its gain."""
_PRICE_OF_EFFORT = {"setting": 1, "edit": 1.3, "project": 2}
"""How many times a setting's gain a finding must bring, to come before that setting."""
_PRICE_OF_STRAGGLER = 0.75
"""It comes before the late rank's own finding, which gains as much but does not say that the others wait."""


@dataclass(eq=False)
class Candidate:
    finding: Finding
    by_rank: dict[int, Finding]
    """As each rank states it."""

    @cached_property
    def changes(self) -> dict[int, Change]:
        """Empty if the finding cannot be simulated."""
        return {rank: own.change for rank, own in self.by_rank.items() if own.change}

    @property
    def is_straggler(self) -> bool:
        return self.finding.kind == "straggler"

    @property
    def price(self) -> float:
        return _PRICE_OF_EFFORT[self.finding.effort] * (_PRICE_OF_STRAGGLER if self.is_straggler else 1)

    @property
    def least(self) -> dict[int, Change]:
        unstated = dict.fromkeys(self.changes, Change()) if self.finding.is_ceiling else self.changes
        return {rank: self.by_rank[rank].least or change for rank, change in unstated.items()}

    @property
    def most(self) -> dict[int, Change]:
        return {rank: self.by_rank[rank].most or change for rank, change in self.changes.items()}


def make_plan(replay: Replay, of_ranks: Mapping[int, Sequence[Finding]], of_job: Sequence[Finding]) -> list[Planned]:
    """Start-up is taken out first, so that no other finding is credited with it. It is listed last.

    A finding on the job replaces the ranks' own of the same kind and title.
    """
    candidates = [Candidate(finding, dict.fromkeys(of_ranks, finding)) for finding in of_job]
    stated = {(finding.kind, finding.title) for finding in of_job}
    candidates += [
        one for one in _on_all_ranks(replay, of_ranks) if (one.finding.kind, one.finding.title) not in stated
    ]
    planner = _Planner(replay)
    once = planner.add([candidate for candidate in candidates if candidate.finding.happens_once])
    recurring = planner.add([candidate for candidate in candidates if not candidate.finding.happens_once])
    return recurring + once


def _on_all_ranks(replay: Replay, of_ranks: Mapping[int, Sequence[Finding]]) -> Iterator[Candidate]:
    """The ranks run one program, so a change is made on them all. It is worded as on the rank where it removes most."""
    alike: defaultdict[tuple[str, str, int], dict[int, Finding]] = defaultdict(dict)
    for rank, findings in of_ranks.items():
        seen: Counter[tuple[str, str]] = Counter()
        for finding in findings:
            seen[finding.kind, finding.title] += 1
            alike[finding.kind, finding.title, seen[finding.kind, finding.title]][rank] = finding
    for by_rank in alike.values():
        finding = _for_job(replay, by_rank) if len(of_ranks) > 1 else next(iter(by_rank.values()))
        yield Candidate(finding, by_rank)


def _for_job(replay: Replay, by_rank: dict[int, Finding]) -> Finding:
    def ns_removed(rank: int) -> float:
        finding = by_rank[rank]
        own = replay.ranks[rank]
        if finding.change is None:
            return 1000 * finding.saving_us
        return Scenario().with_change(own, finding.change).most_ns_removed(own)

    worst = max(by_rank, key=ns_removed)
    return replace(
        by_rank[worst],
        evidence=f"On {counted(len(by_rank), 'rank')}; most on rank {worst}. {by_rank[worst].evidence}",
        saving_us=sum(finding.saving_us for finding in by_rank.values()) / len(replay.ranks),
        rank=worst,
    )


class _Planner:
    """Holds the run as it is after the findings made so far."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._left_ns = int(fmean(own.run.ns - own.profiler_ns for own in replay.ranks.values()))
        self._scenarios: Scenarios = {}
        self._simulated_gain_ns = 0
        self._alone_ns = cache(self._gain_alone_ns)
        self._now_ns = cache(self._gain_now_ns)

    def add(self, candidates: list[Candidate]) -> list[Planned]:
        """Those that gain much alone come first. The others are then ranked by what they gain after those.

        That is how better kernels come after a faster host, where the host sets the pace.
        """
        min_ns = {candidate: max(_min_share(candidate) * self._left_ns, 1) for candidate in candidates}
        waiting = [candidate for candidate in candidates if self._max_ns(candidate) >= min_ns[candidate]]
        plan: list[Planned] = []

        def try_each(some: list[Candidate], gain_ns: Callable[[Candidate], int]) -> None:
            for candidate in sorted(some, key=lambda one: -gain_ns(one) / one.price):
                for one in [*self._settings_hidden_by(candidate, waiting), candidate]:
                    if one in waiting and self._is_worth_making(one, min_ns[one]):
                        plan.append(self._make(one))
                        waiting.remove(one)

        leading = [one for one in waiting if self._alone_ns(one) / one.price >= _MIN_SHARE_TO_LEAD * self._left_ns]
        try_each(leading, self._alone_ns)
        while any(self._is_worth_making(candidate, min_ns[candidate]) for candidate in waiting):
            try_each(waiting, self._now_ns)
        return plan

    def _settings_hidden_by(self, harder: Candidate, others: list[Candidate]) -> list[Candidate]:
        """Those that gain much now, and little after it. They are the cheaper way to that gain, so they go first."""
        settings = [one for one in others if one.finding.effort == "setting" and one.changes]
        large = [one for one in settings if self._now_ns(one) >= _MIN_SHARE_TO_JUMP * self._left_ns]
        if not large or harder.finding.effort == "setting" or harder.is_straggler or not harder.changes:
            return []
        after = with_changes(self._replay, self._scenarios, [harder.changes])
        gain_ns = self._simulated_gain_ns + self._now_ns(harder)
        return [one for one in large if self._gain_ns(after, one.changes) - gain_ns < self._now_ns(one) / 4]

    def _is_worth_making(self, candidate: Candidate, min_ns: float) -> bool:
        if self._alone_ns(candidate) >= min_ns:
            min_ns = min(min_ns, max(_MIN_SHARE_IF_OVERLAPPED * self._left_ns, 1))
        return min(self._now_ns(candidate), self._left_ns) >= min_ns

    def _make(self, candidate: Candidate) -> Planned:
        saving_ns = min(self._now_ns(candidate), self._left_ns)
        if candidate.changes:
            self._simulated_gain_ns += self._now_ns(candidate)
            self._scenarios = with_changes(self._replay, self._scenarios, [candidate.changes])
            self._now_ns.cache_clear()
        self._left_ns -= saving_ns

        def gain_at(end: dict[int, Change]) -> int:
            is_the_change = all(end[rank] is change for rank, change in candidate.changes.items())
            return alone_ns if is_the_change else self._gain_ns({}, end)

        alone_ns = self._alone_ns(candidate)
        is_unsimulated_ceiling = candidate.finding.is_ceiling and not candidate.changes
        return Planned(
            finding=candidate.finding,
            saving_ns=saving_ns,
            alone_ns=alone_ns,
            alone_low_ns=0 if is_unsimulated_ceiling else min(gain_at(candidate.least), alone_ns),
            alone_high_ns=max(gain_at(candidate.most), alone_ns),
            changes=candidate.changes,
        )

    def _max_ns(self, candidate: Candidate) -> float:
        """No change gains more than the time that it removes. That spares most findings a simulation."""
        if not candidate.changes:
            return 1000 * candidate.finding.saving_us
        total = 0.0
        for rank, change in candidate.changes.items():
            own = self._replay.ranks[rank]
            if np.size(change.waits) or change.punctual_ranks or change.of_ranks:
                return np.inf
            total += Scenario().with_change(own, change).most_ns_removed(own)
        return total

    def _gain_alone_ns(self, candidate: Candidate) -> int:
        if not candidate.changes:
            return round(min(self._max_ns(candidate), fmean(own.run.ns for own in self._replay.ranks.values())))
        return self._gain_ns({}, candidate.changes)

    def _gain_now_ns(self, candidate: Candidate) -> int:
        if not candidate.changes or not self._scenarios:
            return self._alone_ns(candidate)
        return self._gain_ns(self._scenarios, candidate.changes) - self._simulated_gain_ns

    def _gain_ns(self, before: Scenarios, changes: dict[int, Change]) -> int:
        return run_gain_ns(self._replay, with_changes(self._replay, before, [changes]))


def _min_share(candidate: Candidate) -> float:
    return _MIN_SHARE_FOR_STRAGGLER if candidate.is_straggler else _MIN_SHARE
