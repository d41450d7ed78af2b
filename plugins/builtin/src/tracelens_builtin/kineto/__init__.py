"""The JSON that the PyTorch profiler (Kineto) exports. All of that format's quirks end here."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tracelens_core import hookimpl

if TYPE_CHECKING:
    from pathlib import Path

    from tracelens_core import Source, Store


@hookimpl
def list_trace_suffixes() -> list[str]:
    return [".json", ".trace", ".tmp"]


@hookimpl(trylast=True)
def find_traces(folder: Path) -> dict[Path, list[Path]]:
    from tracelens_builtin.kineto.foreign import find_foreign

    return {file: [] for file in find_foreign(folder)}


@hookimpl(trylast=True)
def read_trace(source: Source) -> Store:
    """It is asked last, so it also names the files that nobody can read."""
    # Imported here, since worker processes import this package and need only `part`.
    from tracelens_builtin.kineto.metadata import with_identity

    def read() -> Store:
        from tracelens_builtin.kineto.reader import read_store  # a cached trace does without it

        return read_store(source)

    return with_identity(source.cached("kineto", read), source.path.name)
