"""The JSON of `--output-format json`: a list of processes, each with its records and the names that they point to."""

import struct
from contextlib import closing

import msgspec
import pandas as pd

from tracelens_core import Source, TraceError
from tracelens_rocprof.json_records import CALL_LISTS, Handle, Record, as_frame, split_document
from tracelens_rocprof.records import Agent, Process, named, with_messages

_GPU = 2
_MAX_OPERATIONS = 1 << 20


class _Metadata(msgspec.Struct):
    pid: int = 0


class _Agent(Agent):
    id: Handle = Handle()
    type: int = 0
    gpu_index: int = 0


class _Symbol(msgspec.Struct):
    kernel_id: int = 0
    formatted_kernel_name: str = ""


class _Domain(msgspec.Struct):
    kind: str = ""
    operations: tuple[str, ...] = ()


class _Message(msgspec.Struct):
    key: int
    value: str


class _Strings(msgspec.Struct):
    buffer_records: tuple[_Domain, ...] = ()
    marker_api: tuple[_Message, ...] = ()


class _Run(msgspec.Struct):
    metadata: _Metadata
    agents: list[_Agent]
    strings: _Strings
    kernel_symbols: list[_Symbol]
    buffer_records: dict[str, msgspec.Raw]


class _Outline(msgspec.Struct):
    runs: list[_Run] = msgspec.field(name="rocprofiler-sdk-tool")


def read_json(source: Source) -> list[Process]:
    try:
        with closing(source.blocks()) as blocks:
            outline, frames = split_document(blocks)
        runs = msgspec.json.decode(outline.decode("utf-8-sig", errors="replace"), type=_Outline).runs
        return [_process(str(index), run, frames) for index, run in enumerate(runs)]
    except (msgspec.DecodeError, ValueError, struct.error, IndexError, RecursionError) as error:
        raise TraceError("it is a JSON file of rocprofv3 that is damaged or cut off; copy it again") from error


def _process(key: str, run: _Run, frames: list[pd.DataFrame]) -> Process:
    def records(name: str) -> pd.DataFrame:
        listed = msgspec.json.decode(run.buffer_records.get(name, b"[]"), type=list[Record | int])
        if listed and isinstance(listed[0], int):
            return frames[listed[0]]
        return as_frame(name, (record for record in listed if isinstance(record, Record)))

    domains = run.strings.buffer_records
    symbols = {symbol.kernel_id: symbol.formatted_kernel_name for symbol in run.kernel_symbols}
    kernels = records("kernel_dispatch")
    kernels["name"] = named(kernels["name"], lambda kernel: symbols.get(kernel, ""))

    operations = {domain.kind: domain.operations for domain in domains}
    copies = records("memory_copy")
    copies["name"] = named(copies["name"], operations.get("MEMORY_COPY", ()).__getitem__)
    allocations = records("memory_allocation")
    allocations["name"] = named(allocations["name"], operations.get("MEMORY_ALLOCATION", ()).__getitem__)

    calls = pd.concat(map(records, CALL_LISTS), ignore_index=True)
    functions = calls["domain"] * _MAX_OPERATIONS + calls["name"]
    calls["name"] = named(functions, lambda both: domains[both // _MAX_OPERATIONS].operations[both % _MAX_OPERATIONS])
    calls["domain"] = named(calls["domain"], lambda kind: domains[kind].kind)
    return Process(
        key=key,
        pid=run.metadata.pid,
        gpus={agent.id.handle: agent.as_device(agent.gpu_index) for agent in run.agents if agent.type == _GPU},
        kernels=kernels,
        copies=copies,
        allocations=allocations,
        calls=with_messages(calls, {message.key: message.value for message in run.strings.marker_api}),
    )
