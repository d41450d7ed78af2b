"""A store as a file and back. It holds MessagePack and plain arrays, so opening one runs no code."""

from dataclasses import fields
from io import BufferedRandom, BufferedReader
from mmap import ACCESS_READ, mmap

import msgspec
import numpy as np
from xxhash import xxh3_64_digest

from tracelens_core.schema.recording import Notice, Recording
from tracelens_core.store.args import ArgsArchive, PackedArgs
from tracelens_core.store.columns import Lane
from tracelens_core.store.store import Instants, Intervals, Store

VERSION = 6
"""Raise it whenever a store's content or layout changes."""
_CHECKSUM_BYTES = 8


class _Header(msgspec.Struct):
    """All but the columns and the blocks of args, which follow it. The file ends with a checksum."""

    names: tuple[str, ...]
    lanes: tuple[Lane, ...]
    inputs: tuple[bytes, ...]
    details: tuple[bytes, ...]
    recording: str
    notices: list[str]
    blocks: list[tuple[int, int]]
    """Each one's bytes and events."""


def save_store(store: Store, file: BufferedRandom) -> None:
    header = _Header(
        names=store.names,
        lanes=store.lanes,
        inputs=store.inputs,
        details=store.details,
        recording=store.recording.model_dump_json(),
        notices=[notice.model_dump_json() for notice in store.notices],
        blocks=[(len(block.text), block.events) for block in store.args.blocks],
    )
    np.save(file, np.frombuffer(msgspec.msgpack.encode(header), np.uint8))
    for column in (*vars(store.intervals).values(), *vars(store.instants).values()):
        np.save(file, column)
    file.writelines(block.text for block in store.args.blocks)
    file.flush()
    with mmap(file.fileno(), 0, access=ACCESS_READ) as content:
        checksum = xxh3_64_digest(content)
    file.write(checksum)


def open_store(file: BufferedReader) -> Store:
    """Raises ValueError if the file is not as it was saved."""
    with mmap(file.fileno(), 0, access=ACCESS_READ) as content:
        if xxh3_64_digest(memoryview(content)[:-_CHECKSUM_BYTES]) != content[-_CHECKSUM_BYTES:]:
            raise ValueError("the file is damaged")
    header = msgspec.msgpack.decode(np.load(file), type=_Header)
    return Store(
        intervals=Intervals(*(np.load(file) for _ in fields(Intervals))),
        instants=Instants(*(np.load(file) for _ in fields(Instants))),
        args=ArgsArchive(PackedArgs(file.read(length), events) for length, events in header.blocks),
        names=header.names,
        lanes=header.lanes,
        inputs=header.inputs,
        details=header.details,
        recording=Recording.model_validate_json(header.recording),
        notices=tuple(map(Notice.model_validate_json, header.notices)),
    )
