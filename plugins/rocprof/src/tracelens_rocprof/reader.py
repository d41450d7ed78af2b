"""From any of the three formats to a store."""

import re
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from tracelens_core import Hints, Notice, Recording, Source, Store, StoreBuilder, TraceError
from tracelens_core.toolkit.databases import write_ahead_log
from tracelens_rocprof import PROFILER, calls, files, gpu_work
from tracelens_rocprof.allocations import add_allocations
from tracelens_rocprof.csv_files import read_csv
from tracelens_rocprof.json_file import read_json
from tracelens_rocprof.records import Process, in_domain
from tracelens_rocprof.rocpd import read_rocpd

_RANK_IN_NAME = re.compile(r"rank[-_]?(\d{1,6})(?!\d)", re.IGNORECASE)
_HINTS = Hints(
    gpu_events="For GPU time, record with rocprofv3 --kernel-trace --memory-copy-trace.",
    ops="rocprofv3 records no ops; ROCTx ranges (--marker-trace) say where in the program it is.",
    shapes="rocprofv3 records no shapes.",
    steps="Put a ROCTx range such as `step 3` around each, and record with --marker-trace.",
    graphs="",
)
_NO_LAUNCHES = Notice(
    code="no_launches",
    message="The host's calls were not recorded, so the cause of idle time is unknown. "
    "Record with rocprofv3 --runtime-trace.",
)


def read(source: Source, file_format: files.Format) -> Store:
    siblings = files.siblings(source.path) if file_format == "csv" else {}
    readers: dict[str, Callable[[Source], list[Process]]] = {
        "rocpd": read_rocpd,
        "json": read_json,
        "csv": partial(read_csv, siblings=siblings),
    }
    # The cache goes by the main file's content, so it must be told of the others that are read.
    others = filter(None, [*siblings.values(), write_ahead_log(source.path)])
    versions = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in others]
    store = source.cached(
        f"rocprof {version('tracelens-plugin-rocprof')} {versions}",
        lambda: _store_of(readers[file_format](source)),
    )
    ranks = _RANK_IN_NAME.findall(f"{source.path.parent.name}/{source.path.name}")
    prefix = files.prefix_of(source.path)
    return store.with_recording(
        rank=int(ranks[-1]) if ranks else None,
        # A process's database and its CSV are one recording, and not two ranks.
        worker=None if prefix is None else f"{source.path.parent}/{prefix}",
    )


def _store_of(processes: list[Process]) -> Store:
    builder = StoreBuilder()
    for process in map(calls.linked_to_hip, processes):
        gpu_work.add_kernels(builder, process, calls.launched_collectives(process))
        gpu_work.add_copies(builder, process)
        calls.add_calls(builder, process)
        add_allocations(builder, process)
    recording = Recording(
        devices=tuple(dict.fromkeys(gpu for process in processes for gpu in process.gpus.values())),
        pauses=calls.pauses(processes[0]) if len(processes) == 1 else (),
        hints=_HINTS,
        metadata={"profiler": PROFILER},
    )
    has_launches = any(in_domain(process.calls, "HIP_RUNTIME").any() for process in processes)
    store = builder.finish(recording, [] if has_launches else [_NO_LAUNCHES])
    if not len(store.intervals):
        raise TraceError(
            "it is a recording of rocprofv3 without kernels, copies or calls; "
            "check that the program uses the GPU, and record with rocprofv3 --runtime-trace"
        )
    return store
