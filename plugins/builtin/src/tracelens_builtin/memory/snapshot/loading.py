"""Load a pickle that nobody vouches for.

Refusing every global stops code from running, but not waste: a few bytes of pickle can ask for gigabytes, for a hash
that never ends, or for one that overflows the stack. So a process of its own loads it, on a budget.
"""

from __future__ import annotations

import faulthandler
import gc
import math
import pickle
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import psutil

from tracelens_builtin.memory.snapshot.contents import Contents, contents_of
from tracelens_core import TraceError, worker_pool

if TYPE_CHECKING:  # the worker imports this file, and starts sooner without the readers
    from tracelens_core import Source

LARGEST_SNAPSHOT = 4 << 30
# Several times what the snapshots of benchmarks/memory.py take.
_BASE_BYTES = 256 << 20
_BYTES_PER_BYTE = 40
_BASE_SECONDS = 5
_SECONDS_PER_MB = 1
_PICKLE_HEADS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_LONGEST_QUOTE = 80


def is_snapshot(source: Source) -> bool:
    return source.head.startswith(_PICKLE_HEADS)


def load_snapshot(source: Source) -> Contents:
    _check_size(source.size or 0)
    with source.as_file() as path, worker_pool(2) as start:  # a pool of one would work in this process
        _check_size(size := path.stat().st_size)
        most_bytes = _BASE_BYTES + _BYTES_PER_BYTE * size
        most_seconds = _BASE_SECONDS + _SECONDS_PER_MB * size / 1e6
        try:
            return start(_load_on_a_budget, path, most_bytes, most_seconds)()
        except MemoryError as error:
            raise TraceError(
                "loading it takes more memory or time than this machine has, or than a snapshot of its size could need"
            ) from error


def read_contents(path: Path) -> Contents:
    with path.open("rb") as file:
        try:
            document = _PlainUnpickler(file).load()
        except (TraceError, MemoryError):
            raise
        except Exception as error:  # the unpickler's documentation sets no bounds on what damage raises
            raise TraceError(f"the pickle is cut off or damaged ({str(error)[:_LONGEST_QUOTE]})") from error
    return contents_of(document)


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        wanted = f"{module}.{name}"[:_LONGEST_QUOTE]
        raise TraceError(f"the pickle asks for {wanted}, and a memory snapshot holds only plain data; nothing was run")


def _check_size(size: int) -> None:
    if size > LARGEST_SNAPSHOT:
        raise TraceError(
            f"it is larger than the limit of {LARGEST_SNAPSHOT >> 30} GiB for a snapshot; record with fewer max_entries"
        )


def _load_on_a_budget(path: Path, most_bytes: int, most_seconds: float) -> Contents:
    faulthandler.disable()  # the parent says in one line that this process died
    gc.disable()  # it would walk the millions of new containers again and again
    if sys.platform == "linux":
        import resource

        budgets = {
            resource.RLIMIT_AS: psutil.Process().memory_info().vms + most_bytes,
            resource.RLIMIT_CPU: math.ceil(time.process_time() + most_seconds),
            resource.RLIMIT_CORE: 0,
        }
        for limit, budget in budgets.items():
            soft, hard = resource.getrlimit(limit)
            resource.setrlimit(limit, (budget if soft == resource.RLIM_INFINITY else min(budget, soft), hard))
    return read_contents(path)
