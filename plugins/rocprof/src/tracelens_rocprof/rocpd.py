"""The rocpd database. Each process has a set of tables whose names end in its UUID.

The file's views are never queried, since reading one would run whatever code the file holds.
"""

import re
import sqlite3
from functools import cached_property

import msgspec
import numpy as np
import pandas as pd

from tracelens_core import DeviceProperties, Source, TraceError
from tracelens_core.toolkit.databases import Database, integers, open_database
from tracelens_rocprof.records import (
    ALLOCATION_COLUMNS,
    CALL_COLUMNS,
    COPY_COLUMNS,
    KERNEL_COLUMNS,
    Agent,
    Process,
    in_domain,
    named,
    with_messages,
)

_KERNEL_TABLE = re.compile(r"rocpd_kernel_dispatch(\w*)")

# `stack_id` is what a call shares with its GPU work. The column `correlation_id` is the user's own number.
_KERNELS = (
    "start end stack_id kernel_id agent_id queue_id stream_id "
    "grid_size_x grid_size_y grid_size_z workgroup_size_x workgroup_size_y workgroup_size_z"
)
_COPIES = "start end stack_id name_id src_agent_id dst_agent_id stream_id size"
_OF_EVENTS = ("stack_id", "category_id")
_CALLS = "start end stack_id name_id category_id tid"


class _Extras(msgspec.Struct):
    message: str = ""


def read_rocpd(source: Source) -> list[Process]:
    try:
        with source.as_file() as path, open_database(path) as database:
            endings = [match[1] for match in map(_KERNEL_TABLE.fullmatch, database.tables) if match]
            processes = [_Tables(database, ending).process() for ending in endings]
    except (sqlite3.Error, msgspec.DecodeError, ValueError, TypeError, OverflowError) as error:
        raise TraceError("it is a database of rocprofv3 that is damaged or cut off; copy it again") from error
    if not processes:
        raise TraceError("it is an older rocpd database, such as an .rpd file; record with rocprofv3 --kernel-trace")
    return processes


class _Tables:
    """Those of one process."""

    def __init__(self, database: Database, ending: str) -> None:
        self._database = database
        self._ending = ending

    def process(self) -> Process:
        strings = self._texts("string", "string")
        symbols = self._texts("info_kernel_symbol", "display_name")
        kernels = self._events("kernel_dispatch", _KERNELS, KERNEL_COLUMNS)
        copies = self._events("memory_copy", _COPIES, COPY_COLUMNS)
        calls = self._events("region", _CALLS, CALL_COLUMNS)
        kernels["name"] = named(kernels["name"], lambda key: symbols.get(key, ""))
        for rows, column in ((copies, "name"), (calls, "name"), (calls, "domain")):
            rows[column] = named(rows[column], lambda key: strings.get(key, ""))
        (pid,) = self._database.execute(f"SELECT ifnull(min(pid), 0) FROM {self._table('info_process')}").fetchone()
        return Process(
            key=self._ending,
            pid=int(pid),
            gpus=self._gpus(),
            kernels=kernels,
            copies=copies,
            allocations=self._allocations(),
            calls=with_messages(calls, self._messages()) if in_domain(calls, "MARKER").any() else calls,
        )

    def _table(self, content: str) -> str:
        if (name := f"rocpd_{content}{self._ending}") not in self._database.tables:
            raise TraceError(f"it is a database of rocprofv3 without the table rocpd_{content}")
        return name

    def _texts(self, content: str, column: str) -> dict[int, str]:
        query = f"SELECT id, CAST(ifnull({column}, '') AS TEXT) FROM {self._table(content)}"
        return dict(self._database.execute(query))

    def _events(self, content: str, stored_columns: str, columns: list[str]) -> pd.DataFrame:
        """A row's `stack_id` and `category_id` are in the table of events."""
        own = [column for column in stored_columns.split() if column not in _OF_EVENTS]
        rows = self._integers(content, [*own, "event_id"])
        in_events = self._shared.index.get_indexer(pd.Index(rows["event_id"]))
        for column in _OF_EVENTS:
            rows[column] = np.append(self._shared[column], 0)[in_events]
        return rows[stored_columns.split()].set_axis(columns, axis="columns")

    @cached_property
    def _shared(self) -> pd.DataFrame:
        return self._integers("event", ["id", *_OF_EVENTS]).drop_duplicates("id").set_index("id")

    def _integers(self, content: str, columns: list[str]) -> pd.DataFrame:
        batches = self._database.batches(self._table(content), [f"ifnull(`{column}`, 0)" for column in columns])
        arrays = [np.zeros((len(columns), 0), np.int64), *(np.stack(list(map(integers, batch))) for batch in batches)]
        return pd.DataFrame(np.hstack(arrays).T, columns=columns, copy=False)

    def _allocations(self) -> pd.DataFrame:
        """Without the scratch memory of kernels, which has no addresses."""
        rows = []
        if (table := f"rocpd_memory_allocate{self._ending}") in self._database.tables:
            columns = "start, type, ifnull(agent_id, -1), ifnull(address, 0), size, ifnull(tid, 0)"
            rows = self._database.execute(f"SELECT {columns} FROM {table} WHERE level != 'SCRATCH'").fetchall()
        types = dict.fromkeys(ALLOCATION_COLUMNS, "int64") | {"name": "category"}
        return pd.DataFrame(rows, columns=ALLOCATION_COLUMNS).astype(types)

    def _messages(self) -> dict[int, str]:
        query = f"SELECT stack_id, extdata FROM {self._table('event')} WHERE extdata LIKE '%\"message\"%'"
        decode = msgspec.json.Decoder(_Extras).decode
        return {correlation: decode(extras).message for correlation, extras in self._database.execute(query)}

    def _gpus(self) -> dict[int, DeviceProperties]:
        query = f"SELECT id, type_index, extdata FROM {self._table('info_agent')} WHERE type = 'GPU'"
        return {
            agent: msgspec.json.decode(facts, type=Agent).as_device(number)
            for agent, number, facts in self._database.execute(query)
        }
