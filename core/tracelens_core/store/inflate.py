"""The bytes of a file, inflated ahead of the decoder on a second thread."""

import codecs
import lzma
import re
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from io import BufferedIOBase, RawIOBase
from itertools import chain
from pathlib import Path
from typing import Any, cast

from isal import isal_zlib
from xopen import xopen, zstd  # type: ignore[attr-defined]

from tracelens_core.util.errors import TraceError

STDIN = Path("-")

# Each limit lies far above what a profiler writes; docs/limits.md gives the reasons.
MAX_INFLATED_BYTES = 64 << 30
MAX_INFLATION_RATIO = 200
"""Applies from INFLATION_GRACE_BYTES on. Traces shrink 10 to 50 times."""
INFLATION_GRACE_BYTES = 256 << 20

_BLOCKS_AHEAD = 2
_SKIPPABLE_FRAME = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")
"""zstd may begin with one, as pzstd's does."""
_DAMAGE: Any = (OSError, zlib.error, isal_zlib.error, lzma.LZMAError, zstd.ZstdError)

Progress = Callable[[int, int], None]
"""Called with the work done so far and the total."""


def is_plain_file(path: Path) -> bool:
    """Not a pipe, which can be read only once."""
    return path != STDIN and path.is_file()


def inflated_blocks(
    path: Path, progress: Progress | None = None, block_bytes: int = 4 << 20
) -> Generator[bytes, None, None]:
    """A file's content, whatever its name says about its compression. A cut stream gives what it holds.

    UTF-16 text, which is what `>` writes in Windows PowerShell, comes as UTF-8.
    """
    with closing(_inflated(path, progress, block_bytes)) as inflated:
        first = next(inflated, b"")
        blocks: Iterator[bytes] = chain([first] if first else [], inflated)
        if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            blocks = map(str.encode, codecs.iterdecode(blocks, "utf-16", "replace"))
        yield from blocks


def _inflated(path: Path, progress: Progress | None, block_bytes: int) -> Generator[bytes, None, None]:
    inflated = 0
    try:
        with _opened(path) as (file, stream), ThreadPoolExecutor(1) as worker:
            size = path.stat().st_size if is_plain_file(path) else 0
            ahead = _read_ahead(partial(stream.read, block_bytes), worker)
            # A pipe cannot be read again after a cut, and Ctrl-C could not stop a thread that is blocked on it.
            for block in ahead if size else iter(partial(stream.read1, 1 << 14), b""):
                inflated += len(block)
                consumed = file.tell() if size else inflated
                _check_size(inflated, consumed)
                if progress:
                    progress(consumed, size)
                yield block
    except EOFError:
        # The read that met the cut took its data with it. Small reads lose next to nothing.
        if is_plain_file(path):
            with _opened(path) as (_, stream), suppress(EOFError):
                stream.seek(inflated)
                yield from iter(lambda: stream.read1(512), b"")
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or f"its compressed data is damaged ({error})"
        raise TraceError(cause[0].lower() + cause[1:]) from error


def _read_ahead(read: Callable[[], bytes], worker: ThreadPoolExecutor) -> Iterator[bytes]:
    ahead = deque(worker.submit(read) for _ in range(_BLOCKS_AHEAD))
    while block := ahead.popleft().result():
        ahead.append(worker.submit(read))
        yield block


@contextmanager
def _opened(path: Path) -> Iterator[tuple[RawIOBase, BufferedIOBase]]:
    # A file known only by its descriptor has no extension, so xopen goes by content.
    with (
        open(0, "rb", 0, closefd=False) if path == STDIN else path.open("rb", 0) as file,
        open(file.fileno(), "rb", closefd=False) as nameless,
        xopen(nameless, "rb", threads=0, format="zst" if _SKIPPABLE_FRAME.match(nameless.peek(4)) else None) as stream,
    ):
        yield file, cast(BufferedIOBase, stream)


def _check_size(inflated: int, consumed: int) -> None:
    if inflated > MAX_INFLATED_BYTES:
        raise TraceError(f"it holds more than the limit of {MAX_INFLATED_BYTES >> 30} GiB; record fewer steps")
    if inflated > max(INFLATION_GRACE_BYTES, consumed * MAX_INFLATION_RATIO):
        raise TraceError(f"it inflates more than {MAX_INFLATION_RATIO} times, which no profiler trace does")
