"""A store as a file, and back. It holds MessagePack and plain arrays, so opening one runs no code."""

from collections.abc import Iterator
from io import BufferedIOBase
from typing import Any, BinaryIO

import msgspec
import numpy as np
import xxhash

from tracelens_core.schema.notices import Notice
from tracelens_core.schema.recording import Recording
from tracelens_core.store.args import ArgsArchive, PackedArgs
from tracelens_core.store.coordinates import Lane
from tracelens_core.store.store import Instants, Intervals, Store

VERSION = 3
"""Raise it whenever a store's content or layout changes."""

_NUMBER_BYTES = 8


class _Header(msgspec.Struct):
    """All but the columns and the blocks of args, which follow it."""

    intervals: dict[str, tuple[str, int]]
    instants: dict[str, tuple[str, int]]
    """Each column's dtype and length."""
    args: list[tuple[int, int]]
    """Each block's bytes and events."""
    names: tuple[str, ...]
    lanes: tuple[Lane, ...]
    inputs: tuple[bytes, ...]
    details: tuple[bytes, ...]
    recording: str
    notices: list[str]


def save_store(store: Store, file: BinaryIO) -> None:
    checksum = xxhash.xxh3_64()
    for piece in _pieces(store):
        checksum.update(piece)
        file.write(piece)
    file.write(checksum.digest())


def _pieces(store: Store) -> Iterator[bytes | memoryview]:
    intervals, instants = vars(store.intervals), vars(store.instants)
    header = _Header(
        intervals={name: (column.dtype.str, len(column)) for name, column in intervals.items()},
        instants={name: (column.dtype.str, len(column)) for name, column in instants.items()},
        names=store.names,
        lanes=store.lanes,
        inputs=store.inputs,
        details=store.details,
        args=[(len(block.text), block.events) for block in store.args.blocks],
        recording=store.recording.model_dump_json(),
        notices=[notice.model_dump_json() for notice in store.notices],
    )
    packed = msgspec.msgpack.encode(header)
    yield len(packed).to_bytes(_NUMBER_BYTES)
    yield packed
    for column in (*intervals.values(), *instants.values()):
        yield column.data
    for block in store.args.blocks:
        yield block.text


def open_store(file: BufferedIOBase, size: int) -> Store:
    """Raises ValueError if the `size` bytes of the file are not as they were saved."""
    checksum = xxhash.xxh3_64()

    def read(count: int) -> memoryview:
        if not 0 <= count <= size:
            raise ValueError("the store is damaged")
        piece = np.empty(count, np.uint8).data  # numpy asks for large pages, which fill and search faster
        if file.readinto(piece) != count:
            raise ValueError("the store is damaged")
        checksum.update(piece)
        return piece

    def columns(described: dict[str, tuple[str, int]]) -> dict[str, Any]:
        return {
            name: np.frombuffer(read(length * np.dtype(dtype).itemsize), dtype)
            for name, (dtype, length) in described.items()
        }

    try:
        header = msgspec.msgpack.decode(read(int.from_bytes(read(_NUMBER_BYTES))), type=_Header)
        intervals, instants = Intervals(**columns(header.intervals)), Instants(**columns(header.instants))
        blocks = [PackedArgs(bytes(read(length)), events) for length, events in header.args]
    except (msgspec.DecodeError, TypeError, SyntaxError) as error:  # numpy raises the last for some dtypes
        raise ValueError("the store is damaged") from error
    if file.read() != checksum.digest():
        raise ValueError("the store is damaged")
    return Store(
        intervals=intervals,
        instants=instants,
        names=header.names,
        lanes=header.lanes,
        inputs=header.inputs,
        details=header.details,
        args=ArgsArchive(blocks),
        recording=Recording.model_validate_json(header.recording),
        notices=tuple(map(Notice.model_validate_json, header.notices)),
    )
