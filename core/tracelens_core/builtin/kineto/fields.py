"""The fields of a chunk's events, as columns.

The events are decoded a small piece at a time, and dropped at once. Their objects then stay in the processor's cache,
which makes every pass over them quicker.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracelens_core import Interner
from tracelens_core.builtin.kineto import decode
from tracelens_core.builtin.kineto.decode import BOUNDARY, WILL_NOT_DECODE, RawEvent, decode_events

_PIECE_BYTES = 1 << 17
_PHASES_READ = frozenset("XBEiI")
_PROCESS_NAMES_AMONG_FIRST = 100


class Fields(NamedTuple):
    written: list[tuple[Any, ...]]
    """Each distinct `ph cat name pid tid`. Interned together, they cost an event one look-up."""
    sites: NDArray[np.int64]
    """Each event's place in that list."""
    starts: NDArray[np.int64]
    durations: NDArray[np.int64]
    args: list[msgspec.Raw]
    process_names: set[str]
    """They serve only to name a foreign file, and those list their processes first."""


def fields_of(chunk: bytes, *, exactly: bool) -> Fields:
    written, process_names, args = Interner[tuple[Any, ...]](), set[str](), list[msgspec.Raw]()
    as_times = decode.exact_nanoseconds if exactly else decode.floats
    sites, starts, durations = [], [], []
    for number, piece in enumerate(_in_pieces(chunk, exactly)):
        if number == 0:
            named = (event for event in piece[:_PROCESS_NAMES_AMONG_FIRST] if event.name == "process_name")
            process_names = {str(decode.parse_args(event.args).get("name")) for event in named}
        events = [event for event in piece if event.ph in _PHASES_READ]
        sites.append(decode.integers([written[e.ph, e.cat, e.name, e.pid, e.tid] for e in events]))
        starts.append(as_times([event.ts for event in events]))
        durations.append(decode.floats([event.dur for event in events]))
        args += [event.args for event in events]
    return Fields(
        written=list(written),
        sites=np.concatenate(sites),
        starts=np.concatenate(starts) if exactly else decode.nanoseconds(np.concatenate(starts)),
        durations=decode.nanoseconds(np.concatenate(durations)),
        args=args,
        process_names=process_names,
    )


def _in_pieces(chunk: bytes, exactly: bool) -> Iterator[Sequence[RawEvent]]:
    text, begin = memoryview(chunk), 1
    while boundary := BOUNDARY.search(chunk, begin + _PIECE_BYTES):
        try:
            yield decode_events(b"".join((b"[", text[begin : boundary.start() + 1], b"]")), exactly=exactly)
        except WILL_NOT_DECODE:  # the boundary may have been inside an event
            break
        begin = boundary.end() - 1
    yield decode_events(b"[" + text[begin:], exactly=exactly)
