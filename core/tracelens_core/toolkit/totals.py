"""Add times up by group. On a million rows this takes a fraction of what `groupby` does."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tracelens_core.toolkit.grouping import codes_of, first_rows, group_numbers, sum_by


def totals(frame: pd.DataFrame, keys: list[str], column: str, also_summed: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each distinct value of some categorical or integer keys, in their order. Missing values come last.

    It has the keys; `count sum min max row_of_max` of an integer column; and the sums of others, by their own names.
    """
    number = group_numbers(*(codes_of(frame[key]) for key in keys))
    first, values = first_rows(number), frame[column].to_numpy(np.int64)
    least, most, row_of_max = values[first], values[first], np.full(len(first), len(number))
    np.minimum.at(least, number, values)
    np.maximum.at(most, number, values)
    rows = np.flatnonzero(values == most[number])
    np.minimum.at(row_of_max, number[rows], rows)
    figures = {"count": np.bincount(number), "sum": sum_by(number, values, len(first)), "min": least, "max": most}
    sums = {other: sum_by(number, frame[other], len(first)) for other in also_summed}
    found = frame[keys].iloc[first].assign(**figures, row_of_max=row_of_max, **sums)
    return found.sort_values(keys).reset_index(drop=True)
