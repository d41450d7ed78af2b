"""The JSON's lists of records, decoded a few MiB at a time. They are nearly all of a file that can have gigabytes."""

import json
import re
import struct
from collections.abc import Iterable, Iterator
from itertools import starmap
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd

from tracelens_core import TraceError
from tracelens_rocprof.records import ALLOCATION_COLUMNS, CALL_COLUMNS, COPY_COLUMNS, KERNEL_COLUMNS, address_of

MAX_OUTLINE_BYTES = 512 << 20
MAX_RECORD_BYTES = 16 << 20

_RECORD = rb'\s*\{\s*"size"\s*:\s*\d+\s*,\s*"kind"\s*:'
_FIRST_RECORD = re.compile(rb'"(\w+)"\s*:\s*\[(?=' + _RECORD + rb")")
_UP_TO_LAST_RECORD = re.compile(rb"(?s).*,(?=" + _RECORD + rb")")
_LOOKAHEAD_BYTES = 256
"""Enough for a list's key and the start of its first record."""


class Handle(msgspec.Struct, frozen=True, gc=False):
    handle: int = 0


class _Correlation(msgspec.Struct, frozen=True, gc=False):
    internal: int = 0


class _Sizes(msgspec.Struct, frozen=True, gc=False):
    x: int = 0
    y: int = 0
    z: int = 0


class _Dispatch(msgspec.Struct, frozen=True, gc=False):
    agent_id: Handle = Handle()
    queue_id: Handle = Handle()
    kernel_id: int = 0
    grid_size: _Sizes = _Sizes()
    workgroup_size: _Sizes = _Sizes()


class Record(msgspec.Struct, gc=False):
    """A kernel, a copy, a call or an allocation."""

    kind: int = 0
    operation: int = 0
    thread_id: int = 0
    start_timestamp: int = 0
    end_timestamp: int = 0
    correlation_id: _Correlation = _Correlation()
    stream_id: Handle = Handle()
    dispatch_info: _Dispatch = _Dispatch()
    src_agent_id: Handle = Handle()
    dst_agent_id: Handle = Handle()
    bytes: int = 0
    agent_id: Handle = Handle()
    address: int | str | Handle = 0
    allocation_size: int = 0


# These spell the fields out, which is three times as quick as `attrgetter`.


def _kernel(record: Record) -> tuple[int, ...]:
    info = record.dispatch_info
    grid = info.grid_size
    block = info.workgroup_size
    return (
        record.start_timestamp, record.end_timestamp, record.correlation_id.internal,
        info.kernel_id, info.agent_id.handle, info.queue_id.handle, record.stream_id.handle,
        grid.x, grid.y, grid.z, block.x, block.y, block.z,
    )  # fmt: skip


def _copy(record: Record) -> tuple[int, ...]:
    return (
        record.start_timestamp, record.end_timestamp, record.correlation_id.internal, record.operation,
        record.src_agent_id.handle, record.dst_agent_id.handle, record.stream_id.handle, record.bytes,
    )  # fmt: skip


def _call(record: Record) -> tuple[int, ...]:
    return (
        record.start_timestamp, record.end_timestamp, record.correlation_id.internal,
        record.operation, record.kind, record.thread_id,
    )  # fmt: skip


def _allocation(record: Record) -> tuple[int, ...]:
    address = address_of(record.address.handle if isinstance(record.address, Handle) else record.address)
    return (
        record.start_timestamp, record.operation, record.agent_id.handle,
        address, record.allocation_size, record.thread_id,
    )  # fmt: skip


CALL_LISTS = ("hip_api", "hsa_api", "marker_api", "rccl_api")
_COLUMNS = {
    "kernel_dispatch": (KERNEL_COLUMNS, _kernel),
    "memory_allocation": (ALLOCATION_COLUMNS, _allocation),
    "memory_copy": (COPY_COLUMNS, _copy),
    **dict.fromkeys(CALL_LISTS, (CALL_COLUMNS, _call)),
}


class Document(NamedTuple):
    outline: bytearray
    """The text, in which a list of records has only their frame's index. A list with other first keys stays whole."""
    frames: list[pd.DataFrame]


def as_frame(key: str, records: Iterable[Record]) -> pd.DataFrame:
    """With numbers for names. `key` is that of the records' list."""
    columns, values_of = _COLUMNS[key]
    packed = b"".join(starmap(struct.Struct(f"{len(columns)}Q").pack, map(values_of, records)))
    return pd.DataFrame(np.frombuffer(packed, np.int64).reshape(-1, len(columns)), columns=columns)


def split_document(blocks: Iterator[bytes]) -> Document:
    document = Document(bytearray(), [])
    text = bytearray()
    for block in blocks:
        text += block
        while found := _FIRST_RECORD.search(text):
            key = found[1].decode()
            document.outline.extend(text[: found.end()] + b"%d]" % len(document.frames))
            del text[: found.end()]
            frames = [as_frame(key, records) for records in _batches(text, blocks) if key in _COLUMNS]
            document.frames.append(pd.concat(frames, ignore_index=True) if frames else pd.DataFrame())
        document.outline.extend(text[:-_LOOKAHEAD_BYTES])
        del text[:-_LOOKAHEAD_BYTES]
        if len(document.outline) > MAX_OUTLINE_BYTES:
            limit = f"the limit of {MAX_OUTLINE_BYTES >> 20} MiB"
            raise TraceError(f"its symbols and counters exceed {limit}; record with --output-format rocpd")
    document.outline.extend(text)
    return document


def _batches(text: bytearray, blocks: Iterator[bytes]) -> Iterator[list[Record]]:
    """Takes a list's records, and its closing bracket, off the front of `text`, which it refills."""
    decode = msgspec.json.Decoder(list[Record]).decode
    while True:
        if complete := _UP_TO_LAST_RECORD.match(text):
            try:
                records = decode(b"".join([b"[", memoryview(text)[: complete.end() - 1], b"]"]))
            except msgspec.DecodeError:
                pass  # the list ends before that record, which is the next list's
            else:
                del text[: complete.end()]
                yield records
        if length := _length_of_list(text):
            yield decode(b"[" + text[:length])
            del text[:length]
            return
        if len(text) > MAX_RECORD_BYTES or not (block := next(blocks, b"")):
            raise ValueError("a list of records does not end")
        text += block


def _length_of_list(text: bytearray) -> int:
    """Of one whose opening bracket has gone; 0 if it does not end within the text."""
    try:
        return json.JSONDecoder(strict=False).raw_decode("[" + text.decode("latin-1"))[1] - 1
    except ValueError:
        return 0
