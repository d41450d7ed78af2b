"""With no scenario given: what each target gains as it gets faster, where that stops, and why."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

from tracelens_builtin.whatif.basis import Basis
from tracelens_builtin.whatif.targets import ACTIVITIES, HOST, Targets
from tracelens_core.toolkit.text import format_share

_TOP_CATEGORIES = 3
_MIN_GAIN = 0.005
"""Of the run. Less counts as nothing."""
_MIN_PAIR_GAIN = 0.1
"""Of the run, beyond what its two targets gain one at a time."""
_CURVE_ERROR = 0.01
"""Of a target's whole gain: how far its curve may lie from the straight line between two simulated points."""
_FINEST_SHARE = 1 / 256
_MIN_SLOPE = 0.25
"""A target has stopped paying once more of it gains less than this share of what the first part did."""
_MAX_USEFUL_FACTOR = 10
_PACE = {
    HOST: "the host sets the pace",
    "kernels": "kernels set the pace",
    "communication": "communication sets the pace",
    "copies": "copies set the pace",
}


class Curve(NamedTuple):
    target: str
    gains_ns: dict[float, int]
    """By factor, in rising order."""
    enough_factor: float | None
    pct_enough: float | None
    reason: str | None


def survey(targets: Targets, basis: Basis) -> list[Curve]:
    """The greatest gain at twice the speed comes first."""
    search = _Search(targets, basis)
    all_ops = ["op:*"] if targets.job.on_host else []
    curves = map(
        search.curve, [*search.activities, *search.best_pair(), *all_ops, *_largest_categories(targets, basis)]
    )
    return sorted(curves, key=lambda curve: (-curve.gains_ns[2], -curve.gains_ns[math.inf]))


def _largest_categories(targets: Targets, basis: Basis) -> Iterator[str]:
    names = {name for work in targets.work.values() for name in work["category"].unique()}
    categories = [f"category:{name}" for name in sorted(names - {"communication", "memcpy"})]
    times = Counter({target: targets.ns(target, basis.replay) for target in categories})
    return (target for target, ns in times.most_common(_TOP_CATEGORIES) if ns)


def _factor(share_removed: float) -> float:
    return 1 / (1 - share_removed) if share_removed < 1 else math.inf


class _Search:
    def __init__(self, targets: Targets, basis: Basis) -> None:
        self._targets = targets
        self._replay = basis.replay
        self._basis = basis
        self._run_ns = basis.ns
        self._known: dict[frozenset[tuple[str, float]], int] = {}
        self.activities = [HOST, *(one for one in ACTIVITIES if self._mean_ns(one) > _MIN_GAIN * self._run_ns)]

    def _mean_ns(self, target: str) -> float:
        return self._targets.ns(target, self._replay) / len(self._targets.work)

    def _gain_ns(self, speedups: Mapping[str, float]) -> int:
        if (key := frozenset(speedups.items())) not in self._known:
            self._known[key] = self._basis.gain_ns(self._targets.sped_up(speedups, {}))
        return self._known[key]

    def best_pair(self) -> list[str]:
        """None, unless two targets hide each other."""
        gains = {"+".join(pair): self._gain_ns({"+".join(pair): 2}) for pair in combinations(self.activities, 2)}
        for pair in sorted(gains, key=lambda pair: -gains[pair]):
            if gains[pair] - sum(self._gain_ns({one: 2}) for one in pair.split("+")) >= _MIN_PAIR_GAIN * self._run_ns:
                return [pair]
        return []

    def curve(self, target: str) -> Curve:
        """Against the share of the target's time that is removed, a gain only ever bends downwards.

        So where the middle of two points is on the line between them, all between is; and elsewhere it is searched.
        """
        gains = {0.0: 0, 1.0: self._gain_ns({target: math.inf})}
        max_error_ns = _CURVE_ERROR * max(gains[1], _MIN_GAIN * self._run_ns)
        unsearched = [(0.0, 1.0)]
        while unsearched:
            low, high = unsearched.pop()
            middle = (low + high) / 2
            gains[middle] = self._gain_ns({target: _factor(middle)})
            if gains[middle] - (gains[low] + gains[high]) / 2 > max_error_ns and middle - low > _FINEST_SHARE:
                unsearched += [(low, middle), (middle, high)]

        shares = sorted(gains)
        min_slope = _MIN_SLOPE * gains[shares[1]] / shares[1]
        enough = _factor(max(shares, key=lambda share: gains[share] - min_slope * share))
        enough = enough if gains[1] >= _MIN_GAIN * self._run_ns else 1
        stops = enough < _MAX_USEFUL_FACTOR
        is_hidden = target in self.activities and gains[1] < _MIN_SLOPE * self._mean_ns(target)
        reason = self._waiting(target) or (self._pace_without(target) if stops or is_hidden else None)
        by_factor = {_factor(share): gains[share] for share in shares}
        if not stops:
            return Curve(target, by_factor, None, None, reason)
        return Curve(target, by_factor, enough, self._basis.percent(by_factor[enough]), reason)

    def _waiting(self, target: str) -> str | None:
        if target != "communication":
            return None
        whole_ns = transfer_ns = 0
        for rank in self._targets.work:
            rows = self._targets.rows(rank, target)
            whole_ns += self._replay.ranks[rank].durations[rows].sum()
            transfer_ns += self._replay.durations_without_waiting(rank)[rows].sum()
        if 2 * transfer_ns > whole_ns:
            return None
        share = format_share(whole_ns - transfer_ns, whole_ns)
        return f"{share} of it is waiting for other ranks, which faster links do not shorten"

    def _pace_without(self, target: str) -> str | None:
        """What gains most once the target is gone."""
        others = [other for other in self.activities if other not in target.split("+")]
        gains = {other: self._gain_ns({target: math.inf, other: 2}) for other in others}
        if not gains or max(gains.values()) - self._gain_ns({target: math.inf}) < _MIN_GAIN * self._run_ns:
            return "other ranks set the pace" if len(self._targets.work) < len(self._replay.ranks) else None
        return _PACE[max(gains, key=gains.__getitem__)]
