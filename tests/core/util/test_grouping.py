"""The quick ways to search, group and add up, against the plain ones of numpy, pandas and Python."""

import numpy as np
import pandas as pd
import pytest

from tracelens_core.toolkit.totals import totals
from tracelens_core.util import grouping, intervals, searching

ROWS = 5000


@pytest.fixture(params=range(3))
def dice(request, monkeypatch):
    monkeypatch.setattr(searching, "BATCH_ROWS", 700)
    return np.random.default_rng(request.param)


def test_positions_are_those_of_a_list(dice):
    ids, wanted = dice.permutation(np.arange(10, 90))[:30].tolist(), [-1, *range(100), 2**62]
    assert searching.positions(ids, wanted).tolist() == [ids.index(each) if each in ids else -1 for each in wanted]


COLUMNS = {
    "flags": lambda dice: dice.random(ROWS) < 0.5,
    "codes": lambda dice: dice.integers(-1, 120, ROWS).astype(np.int8),
    "constant": lambda dice: np.full(ROWS, 7),
    "rising ids": lambda dice: np.sort(dice.integers(0, 2**29, ROWS // 2)).repeat(2),
    "scattered ids": lambda dice: dice.choice(dice.integers(0, 2**29, 40), ROWS),
    "extremes": lambda dice: dice.choice([-(2**63), 0, 2**63 - 1], ROWS),
    "late times": lambda dice: 2**63 - dice.integers(2, 9, ROWS, np.uint64),
}


@pytest.mark.parametrize("names", [*([name] for name in COLUMNS), list(COLUMNS), ["scattered ids"] * 4])
def test_groups_are_numbered_as_a_dictionary_would(dice, names):
    columns, seen = [COLUMNS[name](dice) for name in names], {}
    expected = [seen.setdefault(row, len(seen)) for row in zip(*(column.tolist() for column in columns), strict=True)]
    numbers = grouping.group_numbers(*columns)
    assert numbers.tolist() == expected
    assert grouping.first_rows(numbers).tolist() == np.unique(expected, return_index=True)[1].tolist()


def test_totals_are_exact_and_keep_missing_keys():
    name = pd.Categorical(["b", None, "b", "a"], ["b", "a", "unused"])
    frame = pd.DataFrame({"name": name, "ns": [3, 5, 4, 1], "big": [2**60, 0, 1, 0]}, index=[9, 8, 7, 6])
    found = totals(frame, ["name"], "ns", also_summed=["big"])
    assert found.iloc[:, 1:].to_numpy().tolist() == [[2, 7, 3, 4, 2, 2**60 + 1], [1, 1, 1, 1, 3, 0], [1, 5, 5, 5, 1, 0]]


@pytest.mark.parametrize(("others", "asked"), [(3, ROWS), (ROWS, ROWS), (ROWS, 3)])
@pytest.mark.parametrize("arranged", [np.sort, np.array])
def test_an_overlap_equals_a_count_of_nanoseconds(dice, others, asked, arranged):
    other_starts, starts = (arranged(dice.integers(0, 100_000, count)) for count in (others, asked))
    other_ends, ends = other_starts + dice.integers(0, 30, others), starts + dice.integers(0, 300, asked)
    is_covered = np.zeros(101_000, bool)
    for start, end in zip(other_starts, other_ends, strict=True):
        is_covered[start:end] = True
    found = intervals.overlap(*(2**60 + times for times in (starts, ends, other_starts, other_ends)))
    assert found.tolist() == [is_covered[start:end].sum() for start, end in zip(starts, ends, strict=True)]


@pytest.mark.parametrize("seed", range(10))
def test_distinct_values_come_in_order(seed):
    values = np.random.default_rng(seed).integers(-5, 20, 7 * seed, np.int8)
    assert grouping.distinct(values).tolist() == sorted(set(values.tolist()))
