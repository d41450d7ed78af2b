"""An export's tables, as columns. Nothing in the file is trusted, and nothing in it is changed."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from tracelens_core import Coded, TraceError
from tracelens_core.toolkit.databases import Database, integers, open_database

MISSING = -1
"""Stands for NULL in a column of numbers, and fills an optional column that the table lacks."""
_TEXTS = msgspec.json.Decoder(list[str])


class NotAnExport(Exception):
    """The database is sound, and some other program's."""


class Export:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._strings: dict[int, str] = {}
        self._tables = database.tables
        self.unread_tables: set[str] = set()
        """Those that look like another version of one that was asked for."""
        if "StringIds" not in self._tables:
            if any(str(name).startswith(("CUPTI_ACTIVITY_KIND_", "NVTX_EVENTS")) for name in self._tables):
                raise TraceError("it has no table StringIds for its events' names; export it with all tables")
            raise NotAnExport
        self._require("StringIds", ["id", "value"])

    def batches(
        self, table: str, numbers: Sequence[str], optional: Sequence[str] = (), text: str | None = None
    ) -> Iterator[pd.DataFrame]:
        """Some columns of a table, many rows at a time. The exporter leaves out empty tables, so none is required."""
        if not (table := self._version_of(table)):
            return
        texts = [text] if text else []
        present = self._require(table, [*numbers, *texts])
        numbers = [*numbers, *(column for column in optional if column in present)]
        absent = {column: MISSING for column in optional if column not in present}
        expressions = [f'ifnull("{column}", {MISSING})' for column in numbers]
        expressions += [f"""ifnull("{column}", '')""" for column in texts]
        for joined in self._database.batches(table, expressions):
            columns = {
                name: _decoded(table, name, array, name == text)
                for name, array in zip([*numbers, *texts], joined, strict=True)
            }
            yield pd.DataFrame(columns, copy=False).assign(**absent)

    def whole(
        self, table: str, numbers: Sequence[str], optional: Sequence[str] = (), text: str | None = None
    ) -> pd.DataFrame:
        """All of `batches` together, for a table that is small."""
        if batches := list(self.batches(table, numbers, optional, text)):
            return pd.concat(batches, ignore_index=True)
        return pd.DataFrame(columns=[*numbers, *optional, *([text] if text else [])], dtype=np.int64)

    def blobs(self, table: str, column: str, numbers: Sequence[str], most_bytes: int) -> list[tuple[Any, ...]]:
        """Of each row with bytes in an optional column: some columns that `batches` checked, and its first bytes."""
        if not (table := self._version_of(table)) or column not in self._require(table, numbers):
            return []
        listed = ", ".join(f'"{name}"' for name in numbers)
        query = f"""SELECT {listed}, substr("{column}", 1, ?) FROM {table} WHERE typeof("{column}") = 'blob'"""
        return self._database.execute(query, [most_bytes]).fetchall()

    def names(self, string_ids: pd.Series) -> Coded:
        """The strings that a column points to; empty where it points nowhere.

        No other string is ever fetched, because the same table holds the process's environment variables.
        """
        codes, distinct = pd.factorize(string_ids)
        self._fetch(number for number in distinct.tolist() if number not in self._strings)
        return Coded(codes, [self._strings.setdefault(number, "") for number in distinct.tolist()])

    def _version_of(self, table: str) -> str:
        """The table of that name, or else its latest version, such as `NVTX_EVENTS_V2`. Empty if there is none."""
        names = sorted(map(str, self._tables), key=lambda name: (name == table, len(name), name))
        versions = [name for name in names if re.fullmatch(rf"{table}(?:_V\d+)?", name, re.ASCII)]
        alike = [name for name in names if table == "NVTX_EVENTS" and name.startswith(table)]
        self.unread_tables |= {*versions, *alike} - set(versions[-1:])
        return versions[-1] if versions else ""

    def _fetch(self, string_ids: Iterable[int]) -> None:
        query = "SELECT id, CAST(ifnull(value, '') AS TEXT) FROM StringIds WHERE id IN (SELECT value FROM json_each(?))"
        if wanted := list(string_ids):
            self._strings.update(self._database.execute(query, [msgspec.json.encode(wanted).decode()]))

    def _require(self, table: str, columns: Sequence[str]) -> set[str]:
        """All the table's columns, which must include those given."""
        present = {name for (name,) in self._database.execute("SELECT name FROM pragma_table_info(?)", [table])}
        if lacking := [column for column in columns if column not in present]:
            raise TraceError(f"its table {table} has no column {lacking[0]}; export it with a recent nsys")
        return present


def _decoded(table: str, column: str, array: str, is_text: bool) -> pd.Series:
    try:
        if is_text:
            return pd.Series(_TEXTS.decode(array), dtype=object)
        return pd.Series(integers(array))
    except msgspec.DecodeError as error:
        wanted = "text" if is_text else "whole numbers"
        raise TraceError(f"its column {table}.{column} holds more than {wanted}; export it again") from error


@contextmanager
def open_export(path: Path) -> Iterator[Export]:
    try:
        with open_database(path) as database:
            yield Export(database)
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's own message may quote bytes that are no text
        message = "it is an SQLite database that is damaged or cut off; copy it or export it from Nsight Systems again"
        raise TraceError(message) from error
