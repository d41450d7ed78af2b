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


def group_numbers(*columns: ArrayLike) -> Numbers:
    """A number per row, equal for rows that agree in every integer column. Groups are numbered as they first occur."""
    key, keys = np.zeros(np.shape(columns[0]), np.intp), 1
    for column in map(np.asarray, columns if key.size else ()):
        least = int(column.min())
        if (values := int(column.max()) - least + 1) == 1:
            continue
        if values > _WIDEST_COLUMN or column.dtype == np.uint64:
            column, distinct = pd.factorize(column)
            least, values = 0, len(distinct)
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
        return pd.factorize(key)[0]
    rows, first = np.arange(len(key), dtype=np.int32), np.full(keys, len(key), np.int32)
    np.minimum.at(first, key, rows)
    firsts = np.flatnonzero(first.take(key) == rows)
    first[key[firsts]] = rows[: len(firsts)]
    return first.take(key).astype(np.intp)


def positions(ids: ArrayLike, wanted: ArrayLike) -> Numbers:
    """Where in some distinct event ids each wanted one is, or -1."""
    own, asked = np.asarray(ids, np.intp), np.asarray(wanted, np.intp)
    if not own.size or not asked.size:
        return np.full(len(asked), -1)
    # The first and the last slot stand for all that lies outside.
    before = own.min() - 1
    table = np.full(own.max() - before + 2, -1, np.int32)
    table[own - before] = np.arange(len(own), dtype=np.int32)
    return table.take(asked - before, mode="clip").astype(np.intp)


def first_rows(numbers: Numbers) -> Numbers:
    """The first row of each group that `group_numbers` found."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))


def rows_by_group(keys: ArrayLike) -> list[Numbers]:
    """The rows that share each key, in the order of the keys."""
    column = np.asarray(keys)
    order = np.argsort(column, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(column[order])) + 1) if column.size else []


def sum_by(numbers: ArrayLike, values: ArrayLike, groups: int) -> NDArray[np.int64]:
    """Each group's exact sum, which `bincount` would not give, since it adds floats."""
    total = np.zeros(groups, np.int64)
    np.add.at(total, np.asarray(numbers), np.asarray(values, np.int64))
    return total


def per_name(names: pd.Series, answer: Callable[[str], Any], dtype: type = bool) -> NDArray[Any]:
    """`answer` for each row of a categorical column, asked once per distinct name."""
    return np.array([answer(name) for name in names.cat.categories], dtype)[names.cat.codes.to_numpy()]
