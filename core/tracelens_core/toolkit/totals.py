"""Add times up by group."""

from collections.abc import Sequence

import pandas as pd

from tracelens_core.util.grouping import codes_of, first_rows, group_numbers


def totals(frame: pd.DataFrame, keys: list[str], column: str, also_summed: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each distinct value of some categorical or integer keys, in their order. Missing values come last.

    It has the keys; `count sum min max row_of_max` of an integer column; and the sums of others, by their own names.
    """
    numbers = group_numbers(*(codes_of(frame[key]) for key in keys))
    found = frame[keys].iloc[first_rows(numbers)].reset_index(drop=True)
    group_of_row = pd.Series(pd.Categorical.from_codes(numbers, found.index))
    groups = frame.reset_index(drop=True).groupby(group_of_row, observed=False)
    figures = groups[column].agg(["count", "sum", "min", "max", "idxmax"]).rename(columns={"idxmax": "row_of_max"})
    figures = figures.assign(**{other: groups[other].sum() for other in also_summed})
    return found.join(figures.reset_index(drop=True)).sort_values(keys, ignore_index=True)
