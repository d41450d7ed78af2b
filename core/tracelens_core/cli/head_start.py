"""Start a large trace's workers while the rest of `tl` is still being imported, which leaves the other cores idle.

No plugin has been asked yet, so this is a guess at what the reader will want. A wrong one costs time and nothing else.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

_LARGE_BYTES = {".json.gz": 4 << 20, ".json": 64 << 20}
_MOST_PROCESSES = 6


def head_start(traces: Sequence[Path], jobs: int | None) -> AbstractContextManager[None]:
    if len(traces) != 1 or not _is_large_json(traces[0]):
        return nullcontext()
    from tracelens_core.read.cache import may_hold
    from tracelens_core.workers import started_early, usable_cores

    if may_hold(traces[0]):
        return nullcontext()
    return started_early(min(jobs or usable_cores(), _MOST_PROCESSES) - 1)  # this process decodes too


def _is_large_json(path: Path) -> bool:
    return path.is_file() and any(
        path.name.endswith(ending) and path.stat().st_size > large for ending, large in _LARGE_BYTES.items()
    )
