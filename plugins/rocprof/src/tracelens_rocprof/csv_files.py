"""The CSV files of `--output-format csv`, or of `rocpd convert`, which adds a `Guid` for each process."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from tracelens_core import DeviceProperties, Source, TraceError, error_context
from tracelens_core.toolkit.grouping import per_name
from tracelens_rocprof.records import (
    ALLOCATION_COLUMNS,
    CALL_COLUMNS,
    COPY_COLUMNS,
    KERNEL_COLUMNS,
    Agent,
    Process,
    address_of,
    named,
)

CALL_FILES = [f"{domain}_trace.csv" for domain in ("hip_api", "hsa_api", "marker_api", "rccl_api", "region", "regions")]

# From a header, in lower case, to our column.
_TIMED = {"start_timestamp": "start", "end_timestamp": "end", "correlation_id": "correlation"}
_KERNELS = {
    **_TIMED,
    "kernel_name": "name",
    "agent_id": "agent",
    "queue_id": "queue",
    "stream_id": "stream",
    **{f"grid_size_{axis}": f"grid_{axis}" for axis in "xyz"},
    **{f"workgroup_size_{axis}": f"block_{axis}" for axis in "xyz"},
}
_COPIES = {
    **_TIMED,
    "direction": "name",
    "source_agent_id": "source",
    "destination_agent_id": "destination",
    "stream_id": "stream",
}
_ALLOCATIONS = {**_TIMED, "operation": "name", "agent_id": "agent", "address": "address", "allocation_size": "size"}
_CALLS = {**_TIMED, "function": "name", "domain": "domain", "thread_id": "thread", "process_id": "pid"}
_AGENTS = {
    "logical_node_id": "node",
    "agent_type": "type",
    "product_name": "name",
    **{fact: fact for fact in ("cu_count", "wave_front_size", "gfx_target_version")},
}
_TEXTS = {"guid", "name", "domain", "type", "agent", "source", "destination", "address", "size"}
_REQUIRED = {"start", "end", "name", "agent", "domain", "node", "type"}
_ROUNDED = re.compile(rb"\d[.,]\d+E\+\d\d")
_AGENT = re.compile(r"(Agent |GPU |CPU |)(\d{1,9})")


def read_csv(source: Source, siblings: Mapping[str, Path]) -> list[Process]:
    if not re.match(rb"(?i)[^\n]*\bKernel_Name\b(?![^\n]*Counter_Name)", source.head):
        raise TraceError("it is a CSV file of rocprofv3, but not the trace of its kernels; pass *_kernel_trace.csv")

    def beside(contents: list[str], headers: dict[str, str]) -> pd.DataFrame:
        tables = []
        for path in (siblings[content] for content in contents if content in siblings):
            with error_context(Path(path.name)):
                tables.append(_table(Source(path), headers))
        return _stacked(tables, ["guid", *headers.values()])

    kernels = _table(source, _KERNELS)
    copies = beside(["memory_copy_trace.csv"], _COPIES).assign(bytes=0)
    calls = beside(CALL_FILES, _CALLS)
    agents = beside(["agent_info.csv"], _AGENTS)
    allocations = beside(["memory_allocation_trace.csv"], _ALLOCATIONS)
    guids = dict.fromkeys([*kernels["guid"].cat.categories, *copies["guid"].cat.categories])
    tables = kernels, copies, calls, agents, allocations
    return [_process(guid, *(rows[rows["guid"] == guid] for rows in tables)) for guid in guids]


def _process(
    guid: str,
    kernels: pd.DataFrame,
    copies: pd.DataFrame,
    calls: pd.DataFrame,
    agents: pd.DataFrame,
    allocations: pd.DataFrame,
) -> Process:
    gpus = _gpus(agents)

    def agent_numbers(labels: pd.Series) -> np.ndarray:
        return per_name(labels, lambda label: _agent_number(str(label), list(gpus)), np.int64)

    kernels = kernels.assign(agent=agent_numbers(kernels["agent"]))
    copies = copies.assign(source=agent_numbers(copies["source"]), destination=agent_numbers(copies["destination"]))
    allocations = _with_numbers(allocations, calls).assign(agent=agent_numbers(allocations["agent"]))
    return Process(
        key=guid,
        pid=int(calls["pid"].to_numpy().max(initial=0)),
        gpus=gpus,
        kernels=kernels[KERNEL_COLUMNS],
        copies=copies[COPY_COLUMNS],
        calls=calls[CALL_COLUMNS],
        allocations=allocations[ALLOCATION_COLUMNS],
    )


def _with_numbers(allocations: pd.DataFrame, calls: pd.DataFrame) -> pd.DataFrame:
    """A free may leave its size empty. The file has no threads, so each gets that of the call before it."""
    try:
        address = per_name(allocations["address"], address_of, np.int64)
        size = per_name(allocations["size"], lambda text: int(text or 0), np.int64)
    except (ValueError, OverflowError) as error:
        raise TraceError("its memory_allocation_trace.csv is damaged; copy it again") from error
    in_order = calls[["start", "thread"]].sort_values("start") if len(allocations) else calls[:0]
    latest = np.searchsorted(in_order["start"], allocations["start"], side="right")
    return allocations.assign(address=address, bytes=size, thread=np.append(0, in_order["thread"])[latest])


def _gpus(agents: pd.DataFrame) -> dict[int, DeviceProperties]:
    rows = agents[agents["type"] == "GPU"].sort_values("node").to_dict("records")
    return {
        row["node"]: Agent(row["name"], row["cu_count"], row["wave_front_size"], row["gfx_target_version"]).as_device(n)
        for n, row in enumerate(rows)
    }


def _agent_number(label: str, gpu_agents: list[int]) -> int:
    """`2` and `Agent 2` count the CPUs too. With `--agent-index type-relative`, that agent may be `GPU 0`."""
    parts = _AGENT.fullmatch(label)
    if not parts or parts[1] == "CPU ":
        return -1
    number = int(parts[2])
    return gpu_agents[number] if parts[1] == "GPU " and number < len(gpu_agents) else number


def _table(source: Source, headers: dict[str, str]) -> pd.DataFrame:
    """Our columns of a file, with 0 or an empty text in those that its release does not write."""
    headers = {"guid": "guid", **headers}
    first_line = source.head.partition(b"\n")[0].decode("utf-8-sig", errors="replace")
    separator = max(",;\t", key=first_line.count)
    written = [header.strip('"\r ').lower() for header in first_line.split(separator)]
    columns = {index: headers[header] for index, header in enumerate(written) if header in headers}
    if lacking := [header for header, column in headers.items() if column in _REQUIRED - set(columns.values())]:
        raise TraceError(f"it is a CSV file of rocprofv3 without the column {lacking[0].title()}")
    if "start" in columns.values() and _ROUNDED.search(source.head):
        raise TraceError("its times were rounded, as a spreadsheet does on saving; pass the file that rocprofv3 wrote")
    try:
        with source.as_file() as path:
            rows = pd.read_csv(
                path,
                sep=separator,
                header=0,
                names=range(len(written)),
                usecols=list(columns),
                dtype={index: "category" if column in _TEXTS else "int64" for index, column in columns.items()},
                na_filter=False,
                compression=None,
                encoding_errors="replace",
            )
    except (ValueError, OverflowError) as error:
        raise TraceError("it is a CSV file of rocprofv3 that is damaged or cut off; copy it again") from error
    rows = rows.rename(columns=columns)
    blank = named(pd.Series(0, rows.index), lambda _: "")
    return rows.assign(**{name: blank if name in _TEXTS else 0 for name in headers.values() if name not in rows})


def _stacked(tables: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    tables = [table for table in tables if len(table)] or [pd.DataFrame(columns=columns, dtype=np.int64)]
    return pd.concat(tables, ignore_index=True).astype({name: "category" for name in columns if name in _TEXTS})
