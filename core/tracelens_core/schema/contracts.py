"""What renderers, jobs and `tl diff` rely on in a table. A plugin may replace any table, but must keep to this."""

import datetime
import os
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from enum import Enum

import numpy as np
import pandas as pd

from tracelens_core.schema.tables import Table

_SPAN = "span_us compute_us exposed_comm_us exposed_memcpy_us idle_us"
_RELIED_ON = {
    "run": "run_us steps step_us base_time_ns recorded_from_ns",
    "timeline": f"device {_SPAN}",
    "categories": "category gpu_time_us pct_time",
    "ops": "name origin category pass count gpu_time_us shape input_dims precision note bound flops_per_byte "
    "tflops_per_s tb_per_s pct_roofline",
    "kernels": "name count gpu_time_us",
    "steps": "step label elapsed_us tflops_per_s pct_mfu pct_modelled",
    "modules": "module gpu_time_us own_us pct_time",
    "per_step": "label level name input_dims steps calls mean_us std_us",
    "findings": "kind title saving_us pct_span where evidence advice",
    "critical_path": "part time_us",
    "collectives": "name bytes group group_size sequence source destination step start_ns time_us exposed_us",
}
RELIED_ON = {table: tuple(columns.split()) for table, columns in _RELIED_ON.items()}
"""The columns that a table of each name must have."""

_NEVER_EMPTY = {
    "run": ("run_us", "steps", "base_time_ns", "recorded_from_ns"),
    "timeline": tuple(_SPAN.split()),
    "categories": ("category", "gpu_time_us"),
    "ops": ("name", "category", "count", "gpu_time_us"),
    "steps": ("step", "elapsed_us"),
    "modules": ("module", "gpu_time_us", "own_us"),
    "per_step": ("label", "level", "name", "steps", "mean_us"),
    "findings": ("kind", "title", "saving_us"),
    "critical_path": ("part", "time_us"),
    "collectives": ("name", "start_ns", "time_us"),
}
_TEXT = ("name", "category", "module", "label", "level", "kind", "title", "part", "where", "evidence", "advice")
_COUNTS = ("step", "steps", "count", "calls", "bytes", "group_size", "sequence", "start_ns", "flops_per_byte")
_NUMBERS = ("integer", "floating", "mixed-integer-float", "empty")


def checked_table(table: Table) -> Table:
    """The table with plain values in its cells. Raises ValueError if it breaks the contract."""
    layout = table.layout
    relied_on = RELIED_ON.get(table.name, ())
    if table.name == "notices":
        raise ValueError("the name notices is taken")
    if missing := [column for column in relied_on if column not in layout.columns]:
        raise ValueError(f"table {table.name} lacks the column {missing[0]}, which tl relies on")
    if not isinstance(table.frame, pd.DataFrame) or not layout.columns:
        raise ValueError(f"table {table.name} needs a DataFrame, and a layout with columns")
    if "per_count" in layout.merge.values() and "count" not in layout.columns:
        raise ValueError(f"table {table.name} merges per_count, and so needs the column count")
    if table.frame.empty:
        return table
    if any(name in layout.columns for name in table.frame.columns[table.frame.columns.duplicated()]):
        raise ValueError(f"table {table.name} has two columns of one name")
    columns = {name: table.frame[name] for name in layout.columns}
    mended = {name: plain for name, own in columns.items() if (plain := _checked(table, name, own)) is not own}
    return replace(table, frame=table.frame.assign(**mended)) if mended else table


def _checked(table: Table, name: str, column: pd.Series) -> pd.Series:
    place = f"column {name} of table {table.name}"
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind not in (*_NUMBERS, "boolean", "string"):
        column = pd.Series([_plain(value, place) for value in column.astype(object)], column.index, dtype=object)
        kind = pd.api.types.infer_dtype(column, skipna=True)
    if _must_hold_numbers(table, name) and kind not in _NUMBERS and column.notna().any():
        raise ValueError(f"{place} must hold numbers")
    if name in RELIED_ON.get(table.name, ()) and name in _TEXT and kind != "string" and column.notna().any():
        raise ValueError(f"{place} must hold text")
    if name in _NEVER_EMPTY.get(table.name, ()) and (column.hasnans or _has_infinity(column, kind)):
        raise ValueError(f"{place} must have a value in every row")
    return column


def _has_infinity(column: pd.Series, kind: str) -> bool:
    return kind in _NUMBERS and bool(np.isinf(column.to_numpy(float)).any())


def _must_hold_numbers(table: Table, column: str) -> bool:
    layout = table.layout
    is_added_up = layout.merge.get(column, "any") != "any" or column == next(iter(layout.merge), None)
    is_plotted = layout.plot is not None and column in layout.plot.values
    has_unit = column in _COUNTS or column.endswith(("_us", "_per_s")) or column.startswith("pct_")
    return is_added_up or is_plotted or (has_unit and column in RELIED_ON.get(table.name, ()))


def _plain(value: object, place: str) -> object:
    """As JSON can hold it."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item, place) for item in value]
    if value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, Enum):
        return _plain(value.value, place)
    if isinstance(
        value, str | datetime.date | datetime.time | datetime.timedelta | os.PathLike | Decimal | pd.Interval
    ):
        return str(value)
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind not in "cSV":
        return _plain(value.tolist(), place)
    if isinstance(value, Mapping):
        return {str(key): _plain(item, place) for key, item in value.items()}
    raise ValueError(f"{place} holds a {type(value).__name__}, which no report can")
