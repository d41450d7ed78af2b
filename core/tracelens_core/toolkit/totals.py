"""Add times up by group, without the fixed cost of a `groupby`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tracelens_core.util.grouping import codes_of, first_rows, group_numbers, sum_by


def totals(frame: pd.DataFrame, keys: list[str], column: str, also_summed: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each distinct value of some categorical or integer keys, in their order. Missing values come last.

    It has the keys; `count sum min max row_of_max` of an integer column; and the sums of others, by their own names.
    """
    group = group_numbers(*(codes_of(frame[key]) for key in keys))
    first = first_rows(group)
    values = frame[column].to_numpy(np.int64)
    least = values[first]
    most = values[first]
    np.minimum.at(least, group, values)
    np.maximum.at(most, group, values)
    at_most = np.flatnonzero(values == most[group])
    row_of_max = np.full(len(first), len(group))
    np.minimum.at(row_of_max, group[at_most], at_most)
    columns = {
        **{key: frame[key].array[first] for key in keys},
        "count": np.bincount(group),
        "sum": sum_by(group, values, len(first)),
        "min": least,
        "max": most,
        "row_of_max": row_of_max,
        **{other: sum_by(group, frame[other], len(first)) for other in also_summed},
    }
    return pd.DataFrame(columns).sort_values(keys, ignore_index=True)


def sum_by_name(names: pd.Categorical, values: ArrayLike) -> pd.Series:
    """For each name that occurs, in the order of the categories. Rows without a name are left out."""
    slots = names.codes.astype(np.intp) + 1
    occurs = np.bincount(slots, minlength=len(names.categories) + 1)[1:] > 0
    return pd.Series(sum_by(slots, values, len(occurs) + 1)[1:][occurs], names.categories[occurs])
