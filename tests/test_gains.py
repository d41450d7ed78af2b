"""The search over junctions, against relaxing every edge of the whole graph until nothing changes."""

import numpy as np
import pytest

from tracelens_core.simulate import shortest_ways
from tracelens_core.simulate.gains import GainSolver

POINTS = 60


def random_graph(dice, *, has_cycles):
    """Chains of consecutive points, two of which begin at an origin, with edges across. Some edges are parallel."""
    times = np.concatenate([np.sort(dice.random(POINTS // 4)) for _ in range(4)])
    origins, heads = [0, POINTS // 2], [POINTS // 4, 3 * POINTS // 4]
    times[origins] = -1
    edges = [(point - 1, point) for point in range(POINTS) if point not in origins + heads]
    edges += [*zip(origins, heads, strict=True), *dice.choice(edges, 3).tolist()]
    across = dice.integers(0, POINTS, (dice.integers(0, 80), 2)).tolist()
    edges += [(a, b) for a, b in across if b not in origins and (has_cycles or times[a] < times[b])]
    source, target = dice.permutation(edges).astype(np.int32).T
    return source, target, np.array(origins, np.int32)


def relaxed(source, target, room, origins):
    gains = np.where(np.isin(np.arange(POINTS), origins), 0, np.inf)
    for _ in range(POINTS):
        np.minimum.at(gains, target, gains[source] + room)
    return np.where(np.isinf(gains), 0, gains)


@pytest.mark.parametrize("most_without_scipy", [0, 1000])
@pytest.mark.parametrize("change", ["shorter", "longer", "lifted", "cycles"])
def test_gains_are_the_shortest_ways(change, most_without_scipy, monkeypatch):
    monkeypatch.setattr(shortest_ways, "MOST_EDGES_WITHOUT_SCIPY", most_without_scipy)
    for dice in map(np.random.default_rng, range(40)):
        source, target, origins = random_graph(dice, has_cycles=change == "cycles")
        room = dice.integers(-20 if change == "longer" else 0, 30, len(source)).astype(float)
        if change == "lifted":
            room[(source + 1 != target) & (dice.random(len(room)) < 0.3)] = np.inf
        asked = dice.choice(POINTS, 4).astype(np.int32)
        found = GainSolver(source, target, origins, asked, POINTS).gains(room)
        assert found.tolist() == relaxed(source, target, room, origins)[asked].tolist()
