"""What was read before, by its content. Whatever goes wrong here costs time and nothing else."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import file_digest
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs
import xxhash

from tracelens_core.store.saving import VERSION, open_store, save_store
from tracelens_core.store.store import Store

LARGEST_CACHE_BYTES = 4 << 30
MIN_EVENTS = 200_000
"""A trace with fewer is read in about a second, so keeping it would not pay."""
SMALLEST_FILE_BYTES = 1 << 20
"""A smaller file hardly ever holds that many, so it is not looked up."""

_ENTRY = re.compile(r"[0-9a-f]{32}\.store")
_STAGING = ".tl-store-"
_ABANDONED_SECONDS = 3600


def cached(path: Path, reader: str, read: Callable[[], Store]) -> Store:
    """What `read` gives for this file's content, which `reader` names together with all else that it depends on."""
    before = path.stat()
    if (folder := _folder()) is None or before.st_size < SMALLEST_FILE_BYTES:
        return read()
    with path.open("rb") as file:
        content = file_digest(file, xxhash.xxh3_128).hexdigest()
    entry = folder / f"{_key(content, reader)}.store"
    with suppress(OSError, ValueError):
        return _open(entry)

    store = read()
    after = path.stat()
    is_unchanged = (before.st_size, before.st_mtime_ns) == (after.st_size, after.st_mtime_ns)
    if is_unchanged and len(store.intervals) + len(store.instants) >= MIN_EVENTS:
        _keep(entry, store)
    return store


def _folder() -> Path | None:
    if (chosen := os.environ.get("TRACELENS_CACHE", "")).lower() == "off":
        return None
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("tracelens", appauthor=False)


def _key(content: str, reader: str) -> str:
    return xxhash.xxh3_128_hexdigest(f"{content} {reader} {VERSION} {version('tracelens-core')}".encode())


def _open(entry: Path) -> Store:
    with entry.open("rb") as file:
        if hasattr(os, "getuid") and os.fstat(file.fileno()).st_uid != os.getuid():
            raise PermissionError("it is another user's")
        store = open_store(file)
    with suppress(OSError):
        entry.touch()  # the least recently used go first
    return store


def _keep(entry: Path, store: Store) -> None:
    with suppress(OSError, ValueError):
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write(entry, store)
        _trim(entry.parent)


def _write(entry: Path, store: Store) -> None:
    with TemporaryDirectory(prefix=_STAGING, dir=entry.parent) as staging:
        staged = Path(staging, entry.name)
        staged.touch(mode=0o600)
        with staged.open("w+b") as file:
            save_store(store, file)
        if staged.stat().st_size <= LARGEST_CACHE_BYTES:
            staged.replace(entry)


def _trim(folder: Path) -> None:
    """Removes only what has the name of an entry, since the folder may be one that holds the user's files too."""
    entries = {file: file.stat() for file in folder.iterdir() if _ENTRY.fullmatch(file.name)}
    kept_bytes = 0
    for file in sorted(entries, key=lambda file: -entries[file].st_mtime_ns):
        kept_bytes += entries[file].st_size
        if kept_bytes > LARGEST_CACHE_BYTES:
            file.unlink()
    for left in folder.glob(f"{_STAGING}*/*"):  # by a process that was killed
        if _ENTRY.fullmatch(left.name) and time.time() - left.stat().st_mtime > _ABANDONED_SECONDS:
            left.unlink()
            left.parent.rmdir()
