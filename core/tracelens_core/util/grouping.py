"""Group the rows of long columns without a Python loop over them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

Numbers = NDArray[np.intp]

_WIDEST_COLUMN, _WIDEST_KEY = 2**30, 2**62
"""Columns are joined into one integer, as digits are, for as long as that cannot overflow."""
_TABLE_PER_ROW = 8
_MOSTLY_IN_ORDER = 20


def group_numbers(*columns: ArrayLike) -> Numbers:
    """A number per row, equal for rows that agree in every integer column. Groups are numbered as they first occur."""
    key = np.zeros(np.shape(columns[0]), np.intp)
    keys = 1
    for column in map(np.asarray, columns if key.size else ()):
        least = int(column.min())
        if (values := int(column.max()) - least + 1) == 1:
            continue
        if values > _WIDEST_COLUMN or column.dtype == np.uint64:
            column, found = pd.factorize(column)
            least = 0
            values = len(found)
        if keys * values > _WIDEST_KEY:
            key, keys = _as_they_occur(key, keys), len(key)
        key *= values
        key -= least
        key += column
        keys *= values
    return _as_they_occur(key, keys)


def _as_they_occur(key: Numbers, keys: int) -> Numbers:
    """A table of all possible keys is much quicker than hashing, where it is small enough."""
    if keys > _TABLE_PER_ROW * len(key):
        return _without_table(key)
    rows = np.arange(len(key), dtype=np.int32)
    first = np.full(keys, len(key), np.int32)
    np.minimum.at(first, key, rows)
    is_first = np.zeros(len(key) + 1, bool)
    is_first[first] = True
    in_order = key.compress(is_first[:-1])
    number = np.empty(keys, np.intp)
    number[in_order] = np.arange(len(in_order))
    return number.take(key)


def _without_table(key: Numbers) -> Numbers:
    """Keys such as the ids of calls are nearly in order, which makes sorting them quicker than hashing."""
    if _MOSTLY_IN_ORDER * np.count_nonzero(key[1:] < key[:-1]) >= len(key):
        return pd.factorize(key)[0]
    order = np.argsort(key, kind="stable")
    ordered = key[order]
    rank = np.zeros(len(key), np.intp)
    rank[order[1:]] = (ordered[1:] != ordered[:-1]).cumsum()
    return _as_they_occur(rank, len(key))


def first_rows(numbers: Numbers) -> Numbers:
    """The first row of each group that `group_numbers` found."""
    highest = np.maximum.accumulate(numbers)
    return np.flatnonzero(np.append(highest[:1] >= 0, highest[1:] != highest[:-1]))


def distinct(integers: ArrayLike) -> NDArray[Any]:
    """`np.unique`, but several times as fast where the values repeat."""
    return np.sort(pd.unique(np.asarray(integers)))


def codes_of(column: pd.Series) -> NDArray[Any]:
    """A column of integers as it is, and a categorical one as integers."""
    return np.asarray(column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column)


def rows_by_group(keys: ArrayLike) -> list[Numbers]:
    """The rows that share each key, in the order of the keys."""
    column = np.asarray(keys)
    if not column.size:
        return []
    if column.dtype.kind == "i" and -(2**15) <= column.min() <= column.max() < 2**15:
        column = column.astype(np.int16, copy=False)  # numpy radix-sorts narrow integers
    order = np.argsort(column, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(column[order]) != 0) + 1)


def sum_by(numbers: ArrayLike, values: ArrayLike, groups: int) -> NDArray[np.int64]:
    """Each group's exact sum, which `bincount` would not give, since it adds floats."""
    total = np.zeros(groups, np.int64)
    np.add.at(total, np.asarray(numbers), np.asarray(values, np.int64))
    return total


def per_name(names: pd.Series, answer: Callable[[str], Any], dtype: type = bool) -> NDArray[Any]:
    """`answer` for each row of a categorical column, asked once per distinct name."""
    return np.array([answer(name) for name in names.cat.categories], dtype)[names.cat.codes.to_numpy()]
