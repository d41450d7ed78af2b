import numpy as np
import pandas as pd
import pytest

from tracelens_core.toolkit.totals import sum_by_name


@pytest.mark.parametrize("seed", range(20))
def test_sums_by_name_are_those_of_a_groupby(seed):
    random = np.random.default_rng(seed)
    categories = pd.Index([f"name {number}" for number in random.permutation(127)])  # the most for 8-bit codes
    names = pd.Categorical.from_codes(random.integers(-1, 127, 10 * seed), categories)
    values = random.integers(0, 3, len(names)) * 2**55 + 1
    expected = pd.Series(values).groupby(names, observed=True).sum()
    assert list(sum_by_name(names, values).items()) == list(expected.items())
