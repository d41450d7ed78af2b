"""Add times up by group. On a million rows this takes a fraction of what `groupby` does."""

import numpy as np
import pandas as pd

from tracelens_core.toolkit.grouping import first_rows, group_numbers, sum_by


def totals(frame: pd.DataFrame, keys: list[str], column: str) -> pd.DataFrame:
    """A row for each distinct value of some categorical or integer keys, in their order. Missing values come last.

    It has the keys, and the `count sum min max` of an integer column.
    """
    number = group_numbers(*(frame[key].cat.codes if frame[key].dtype == "category" else frame[key] for key in keys))
    first, values = first_rows(number), frame[column].to_numpy(np.int64)
    least, most = values[first], values[first]
    np.minimum.at(least, number, values)
    np.maximum.at(most, number, values)
    figures = {"count": np.bincount(number), "sum": sum_by(number, values, len(first)), "min": least, "max": most}
    return frame[keys].iloc[first].assign(**figures).sort_values(keys).reset_index(drop=True)
