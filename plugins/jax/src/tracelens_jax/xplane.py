"""A profile's planes, with their events as columns."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tracelens_core import Interner, TraceError
from tracelens_jax.schema import text
from tracelens_jax.wire import Fields, Integers, Messages

Columns = dict[str, Integers]

MISSING = -1
"""The value of a stat that an event lacks."""

MAX_NAMES = 1 << 22
_BATCH_EVENTS = 16_384


class _Event(IntEnum):
    """The numbers of its fields."""

    METADATA_ID = 1
    OFFSET_PS = 2
    DURATION_PS = 3
    STATS = 4


class _Stat(IntEnum):
    METADATA_ID = 1
    UNSIGNED = 3
    SIGNED = 4
    TEXT = 5
    REFERENCE = 7
    """The id of a stat's metadata, whose name is the text."""


class Plane:
    """A device, the host, or a place for facts. Its texts become numbers in `texts`, which all planes share."""

    def __init__(self, message: Any, texts: Interner[str]) -> None:
        self.name = text(message.name)
        self.lines = message.lines
        self.event_metadata = message.event_metadata
        self._message = message
        self._texts = texts

    def own_stats(self, names: Sequence[str]) -> dict[str, int]:
        """Those that the plane itself has, as in `events`."""
        _, columns, values = self._decoded(Messages.of(self._message.stats[:]), self._columns_of(names))
        return {names[column]: value for column, value in zip(columns.tolist(), values.tolist(), strict=True)}

    def events(self, line: Any, stats: Mapping[str, str]) -> Iterable[Columns]:
        """In batches: `name start end` in nanoseconds, and for each stat an integer, a text's number or MISSING.

        `stats` gives the stat that each column is to hold.
        """
        wanted = self._columns_of(list(stats.values()))
        for first in range(0, len(line.events), _BATCH_EVENTS):
            fields = Fields(Messages.of(line.events[first : first + _BATCH_EVENTS]))
            start = line.timestamp_ns + fields.integer_or_zero(_Event.OFFSET_PS) // 1000
            batch = {
                "name": _looked_up(self._event_names, fields.integer_or_zero(_Event.METADATA_ID)),
                "start": start,
                "end": start + fields.integer_or_zero(_Event.DURATION_PS) // 1000,
            }
            events, recorded = fields.delimited(_Event.STATS)
            rows, columns, values = self._decoded(recorded, wanted)
            table = np.full((len(stats), len(start)), MISSING)
            table[columns, events[rows]] = values
            yield batch | dict(zip(stats, table, strict=True))

    def _columns_of(self, names: Sequence[str]) -> Integers:
        """By a stat's id, its index among some names."""
        return pd.Index(self._texts.numbers(names)).get_indexer(pd.Index(self._stat_names))

    def _decoded(self, stats: Messages, wanted: Integers) -> tuple[NDArray[np.intp], Integers, Integers]:
        """The rows of the stats that are wanted; and the column and the value of each."""
        fields = Fields(stats)
        columns = _looked_up(wanted, fields.integer_or_zero(_Stat.METADATA_ID))
        values = np.full(len(columns), MISSING)
        for number in (_Stat.UNSIGNED, _Stat.SIGNED):
            rows, integers = fields.integers(number)
            values[rows] = integers
        rows, references = fields.integers(_Stat.REFERENCE)
        values[rows] = _looked_up(self._stat_names, references)
        rows, texts = fields.delimited(_Stat.TEXT)
        kept = np.flatnonzero(columns[rows] != MISSING)
        values[rows[kept]] = self._texts.numbers(map(text, texts.take(kept).contents()))
        rows = np.flatnonzero(columns != MISSING)
        return rows, columns[rows], values[rows]

    @cached_property
    def _event_names(self) -> Integers:
        return self._by_id(self._message.event_metadata)

    @cached_property
    def _stat_names(self) -> Integers:
        return self._by_id(self._message.stat_metadata)

    def _by_id(self, entries: Iterable[Any]) -> Integers:
        """A table of the numbers of the names, for `_looked_up`. XLA counts its ids from 1."""
        names = {entry.key: self._texts[text(entry.value.name)] for entry in entries}
        if not 0 <= min(names, default=0) <= max(names, default=0) <= MAX_NAMES:
            raise TraceError(f"its plane {self.name[:60]} has more than the limit of {MAX_NAMES:,} names")
        table = np.full(max(names, default=0) + 2, MISSING)
        table[list(names)] = list(names.values())
        return table


def _looked_up(table: Integers, ids: Integers) -> Integers:
    """The table's last place stands for all ids beyond it."""
    return table.take(ids, mode="clip")


def stacked(batches: Iterable[Columns], names: Sequence[str]) -> pd.DataFrame:
    """Some columns of the batches, as one frame."""
    parts: dict[str, list[NDArray[Any]]] = {name: [_narrowed(name, np.zeros(0, np.int64))] for name in names}
    for batch in batches:
        for name in names:
            parts[name].append(_narrowed(name, batch[name]))
    return pd.DataFrame({name: np.concatenate(parts.pop(name)) for name in names}, copy=False)


def _narrowed(name: str, column: Integers) -> NDArray[Any]:
    """Most columns hold small numbers. Times stay wide, since they are added and subtracted."""
    if name in ("start", "end"):
        return column
    lowest = min(int(column.min(initial=0)), -1 - int(column.max(initial=0)))
    return column.astype(np.min_scalar_type(lowest))
