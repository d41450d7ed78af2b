"""Pair the sends and receives whose peers are not recorded.

The two sides of a transfer end together, and neighbours stay neighbours. So two streams are neighbours if one shift
of a clock, with a slow drift, lays many of their ends on each other, and if only one of the two waits at a time.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracelens_core.toolkit.arrivals import JITTER_NS, MAX_DRIFT, USUAL_DRIFT, ends_together_ns
from tracelens_core.toolkit.intervals import Times
from tracelens_core.toolkit.searching import Indices

_MAX_RANKS_ALL_COMPARED = 8
_MAX_STREAMS_PER_RANK = 6
_ANCHORS = 8
_MAX_SKIPPED = 2
"""Calls with the other neighbour, before the first and after the last with this one: for a shape, and for data."""
_STRIDES = 4
"""A neighbour has a twin in every replica, and to try all their strides would take quadratic time."""
_MIN_SHARE, _FULL_SHARE = 0.3, 0.45
"""Of the busier stream's calls. A stage has half of them with each neighbour, and a third where a ring closes."""
_MIN_NEW_SHARE = 0.1
"""Of their pairs. With fewer that no better neighbour has claimed, it is a neighbour's twin in another replica."""
_FIRST_FIT_NS = 50_000_000
_MAX_CLOCK_ERROR_NS = 1_000_000
"""Besides drift, for clocks that collectives have set."""


class Calls(NamedTuple):
    """A stream's transfers, in the order of their ends."""

    rank: int
    rows: Indices
    ends: Times
    durations: Times
    steps: Times


class Neighbours(NamedTuple):
    stride: int
    """How many ranks apart they are."""
    rows: tuple[Indices, Indices]
    durations: tuple[Times, Times]
    """Of the calls that end together, on each side."""
    is_nested: bool
    """They include both the first and the last call of one side, as a stage's with the one before it do.

    In even stages, ranks that are no neighbours can end more calls together than neighbours, but not these.
    """
    score: float
    """Their share of the calls, as far as a neighbour's goes, times how exactly they end together."""


def pair_transfers(transfers: pd.DataFrame, leads: Mapping[int, int]) -> pd.Series:
    """A batch with both neighbours has one side on each of them, and names the better one's."""
    partners = np.full(transfers.index.max() + 1, -1)
    for own, theirs in reversed([found.rows for found in _find_neighbours(transfers, leads)]):
        partners[own] = theirs
        partners[theirs] = own
    return pd.Series(partners[transfers.index], transfers.index)


def _find_neighbours(transfers: pd.DataFrame, leads: Mapping[int, int]) -> Iterator[Neighbours]:
    """Best first."""
    for _, of_group in transfers.groupby("group", dropna=False):
        streams: defaultdict[int, list[Calls]] = defaultdict(list)
        for (rank, _), own in of_group.sort_values("end").groupby(["rank", "lane"]):
            times = (own[column].to_numpy(np.int64, na_value=-1) for column in ("end", "duration_ns", "step"))
            calls = Calls(int(str(rank)), own.index.to_numpy(), *times)
            streams[calls.rank].append(calls)
        yield from _within_group({rank: _busiest(own) for rank, own in streams.items()}, leads)


def _busiest(streams: list[Calls]) -> list[Calls]:
    return sorted(streams, key=lambda own: -len(own.rows))[:_MAX_STREAMS_PER_RANK]


def _within_group(streams: Mapping[int, list[Calls]], leads: Mapping[int, int]) -> list[Neighbours]:
    """Of many ranks, only the lowest is compared with all. The others have their neighbours as many ranks away."""

    def compared(ranks: Iterator[tuple[int, int]]) -> list[Neighbours]:
        pairs = (pair for one, other in ranks for pair in product(streams[one], streams.get(other, ())))
        found = filter(None, (_compare(*pair, leads) for pair in pairs))
        return sorted(found, key=lambda own: (not own.is_nested, -own.score))

    if len(streams) <= _MAX_RANKS_ALL_COMPARED:
        return _unclaimed(compared(combinations(streams, 2)))
    lowest, *others = streams
    of_lowest = compared((lowest, other) for other in others)
    strides = {found.stride for found in [*_unclaimed(of_lowest)[:_STRIDES], *of_lowest[:_STRIDES]]}
    return _unclaimed(compared((rank, rank + stride) for stride in sorted(strides) for rank in streams))


def _unclaimed(candidates: list[Neighbours]) -> list[Neighbours]:
    """Those that pair calls which no better one has. Then those that end a wait, since a batch can go both ways."""
    claimed: set[int] = set()
    accepted = []
    for is_needed in (_pairs_new_calls, _ends_new_wait):
        for found in candidates:
            if is_needed(found, claimed):
                claimed.update(*(rows.tolist() for rows in found.rows))
                accepted.append(found)
    return accepted


def _pairs_new_calls(found: Neighbours, claimed: set[int]) -> bool:
    own, theirs = (rows.tolist() for rows in found.rows)
    return sum(map(claimed.isdisjoint, zip(own, theirs, strict=True))) > _MIN_NEW_SHARE * len(own)


def _ends_new_wait(found: Neighbours, claimed: set[int]) -> bool:
    own, theirs = found.durations
    return not claimed.issuperset(np.append(found.rows[0][own > 2 * theirs], found.rows[1][theirs > 2 * own]).tolist())


def _compare(first: Calls, second: Calls, leads: Mapping[int, int]) -> Neighbours | None:
    """A line says, for each call of the first, how far the second's clock is ahead then. The best line makes the pairs.

    The clocks are nearly as given; or else, unless collectives have set them, the first and last calls show how.
    """
    if np.isin(first.steps, second.steps).any():
        first, second = _in_steps_of(first, second), _in_steps_of(second, first)
    most = max(len(first.rows), len(second.rows))
    least = max(_MIN_SHARE * most, 2)
    lines = _near_given_clocks(first, second, leads.get(second.rank, 0) - leads.get(first.rank, 0), least)
    if not (first.rank in leads and second.rank in leads):
        lines += _from_first_to_last(first, second)
    if not lines:
        return None
    nearest, closeness = _nearest(first, second, np.array(lines))
    scores = closeness.sum(axis=1) / np.maximum(most, np.count_nonzero(closeness, axis=1) / _FULL_SHARE)
    best = (scores + (closeness * _explained_waits(first, second, nearest)).sum(axis=1)).argmax()

    nearest, closeness = nearest[best], closeness[best]
    best_first = np.argsort(-closeness, kind="stable")[: np.count_nonzero(closeness)]
    theirs, first_use = np.unique(nearest[best_first], return_index=True)
    own = best_first[first_use]
    durations = first.durations[own], second.durations[theirs]
    if len(own) < least or _wait_together(*durations):
        return None
    rows = first.rows[own], second.rows[theirs]
    is_nested = any(
        np.isin(calls.rows[[0, -1]], paired).all() for calls, paired in zip((first, second), rows, strict=True)
    )
    return Neighbours(second.rank - first.rank, rows, durations, is_nested, scores[best].round(3))


def _in_steps_of(calls: Calls, other: Calls) -> Calls:
    is_shared = np.isin(calls.steps, other.steps)
    return Calls(calls.rank, *(column[is_shared] for column in calls[1:]))


def _near_given_clocks(first: Calls, second: Calls, given_ns: int, least: float) -> list[np.ndarray]:
    """The shifts, if any, from the best of the longest calls as an anchor: a line that is fitted ever further out."""
    longest = np.argsort(-first.durations)[:_ANCHORS]
    offsets = second.ends[_nearest(first, second, given_ns)[0][longest]] - first.ends[longest]
    times = (first.ends - first.ends[longest, None]).astype(float)
    scores = _nearest(first, second, offsets[:, None], USUAL_DRIFT * np.abs(times))[1].sum(axis=1)
    scores[np.abs(offsets - given_ns) > _MAX_CLOCK_ERROR_NS + USUAL_DRIFT * np.ptp(first.ends)] = 0
    if scores.max() < least / 2:
        return []
    since = times[scores.argmax()]
    shifts = np.full(len(since), float(offsets[scores.argmax()]))
    for doublings in range(int(np.abs(since).max() / _FIRST_FIT_NS).bit_length() + 1):
        nearest, closeness = _nearest(first, second, shifts)
        if (used := (closeness > 0) & (np.abs(since) <= _FIRST_FIT_NS * 2**doublings)).any():
            errors = (second.ends[nearest] - first.ends - shifts)[used]
            centred = since - since[used].mean()
            # The last term keeps pairs that lie close together from setting the slope.
            slope = centred[used] @ errors / (centred[used] @ centred[used] + _FIRST_FIT_NS**2)
            shifts += errors.mean() + slope * centred
    return [shifts]


def _from_first_to_last(first: Calls, second: Calls) -> list[np.ndarray]:
    """The later of two stages begins and ends with a transfer between them, and those two give a line of shifts."""
    skipped = list(product(range(min(_MAX_SKIPPED + 1, len(first.rows), len(second.rows))), repeat=2))
    lines = []
    for own, theirs in [*(((0, 0), skips) for skips in skipped), *((skips, (0, 0)) for skips in skipped[1:])]:
        moments = first.ends[[own[0], -1 - own[1]]]
        shifts = second.ends[[theirs[0], -1 - theirs[1]]] - moments
        if (span := moments[1] - moments[0]) > 0 and abs(
            drift := shifts[1] - shifts[0]
        ) <= MAX_DRIFT * span + JITTER_NS:
            lines.append(shifts[0] + drift / span * (first.ends - moments[0]))
    return lines


def _nearest(
    first: Calls, second: Calls, shifts: np.ndarray | int, doubt_ns: np.ndarray | int = 0
) -> tuple[Indices, np.ndarray]:
    """For each call of the first, the second's that ends nearest; and how near, from 1 down to 0 for too far."""
    ends = first.ends + shifts
    nearest = np.searchsorted((second.ends[1:] + second.ends[:-1]) // 2, ends)
    allowed = ends_together_ns(np.minimum(first.durations, second.durations[nearest])) + doubt_ns
    off = np.abs(second.ends[nearest] - ends) / allowed
    return nearest, np.where(off <= 1, 1 - off / 2, 0)


def _explained_waits(first: Calls, second: Calls, nearest: Indices) -> np.ndarray:
    """How much longer one side of each pair waits, less what both wait; as a share of all the time in the calls.

    Even stages fit at any whole period of their exchanges, but only one of those explains their waits.
    """
    own, theirs = first.durations, second.durations[nearest]
    together = np.minimum(own, theirs) - min(own.min(), second.durations.min())
    return np.asarray((np.abs(own - theirs) - together) / max(own.sum() + second.durations.sum(), 1))


def _wait_together(own: Times, theirs: Times) -> bool:
    """As ranks of one stage do. Of two neighbours, one ends the other's long waits by coming."""
    longer, shorter = np.maximum(own, theirs), np.minimum(own, theirs)
    longest = np.argsort(-longer)[:3]
    return bool(2 * shorter[longest].sum() > longer[longest].sum())
