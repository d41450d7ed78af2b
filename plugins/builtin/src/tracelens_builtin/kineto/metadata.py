"""What a file says of its recording: by the keys around `traceEvents`, by its name, and by what it lacks."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from tracelens_builtin.kineto.decode import parse_args, parse_value
from tracelens_builtin.kineto.kinds import Unkept
from tracelens_builtin.kineto.repair import Unfinished, Unreadable, repair
from tracelens_core import DeviceProperties, Hints, Kind, Recording, Store

_NEEDED_KEY = re.compile(rb'"(deviceProperties|distributedInfo|baseTimeNanoseconds)"\s*:')
_ANOTHER_LIST = re.compile(rb"\][\s,]*+\[")


def holds_another_trace(header: bytes, trailer: bytes) -> bool:
    """As after `cat` of two files, whether each is an object or a bare list."""
    return b'"traceEvents"' in trailer or (not header and bool(_ANOTHER_LIST.match(trailer)))


def parse_metadata(header: bytes, trailer: bytes) -> tuple[dict[str, Any], set[str]]:
    """The keys, and the faults that had to be repaired to read them."""
    if not header:
        return {}, set()
    text = header + (trailer or b"]}")
    faults: set[str] = set()
    if not (metadata := parse_args(text)):
        try:
            valid, _, faults = repair(text, 0, len(text))
            metadata = parse_args(valid)
        except (Unfinished, Unreadable):
            faults = {"unreadable metadata"}
    if faults:
        metadata = _salvage(text) | metadata
    metadata.pop("traceEvents", None)
    return metadata, faults


def _salvage(text: bytes) -> dict[str, Any]:
    starts = {key[1].decode(): key.end() for key in _NEEDED_KEY.finditer(text)}
    found = {}
    for key, start in starts.items():
        with suppress(Unfinished, Unreadable):
            found[key] = parse_value(repair(text, start, len(text)).text)
    return found


def describe_recording(metadata: dict[str, Any]) -> Recording:
    distributed = info if isinstance(info := metadata.get("distributedInfo"), dict) else {}
    ours = _from_tl_record(metadata)
    devices = []
    for entry in listed if isinstance(listed := metadata.get("deviceProperties"), list) else []:
        with suppress(ValidationError):
            devices.append(DeviceProperties.model_validate(entry))
    return Recording(
        rank=_count(distributed.get("rank")),
        world_size=_count(distributed.get("world_size")),
        base_time_ns=_count(metadata.get("baseTimeNanoseconds")) or 0,
        unprofiled_step_ns=_count(ours.get("unprofiled_step_ns")) or None,
        python_slowdown=max(slowdown, 1) if isinstance(slowdown := ours.get("python_slowdown"), int | float) else 1,
        used_gpu=ours.get("used_gpu") is True,
        devices=() if _ran_on_cpu(metadata) else tuple(devices),
        metadata={key: value for key, value in metadata.items() if key != "profiler"},  # that key marks other readers
    )


def _ran_on_cpu(metadata: dict[str, Any]) -> bool:
    """Only `tl record` says so. Otherwise, the GPU's work may just not have been recorded."""
    return _from_tl_record(metadata).get("used_gpu") is False


def _from_tl_record(metadata: dict[str, Any]) -> dict[str, Any]:
    return written if isinstance(written := metadata.get("tracelens"), dict) else {}


def _count(value: object) -> int | None:
    return int(str(value)) if re.fullmatch(r"\d{1,19}", str(value)) and int(str(value)) < 2**62 else None


def recording_hints(kinds: set[int], inputs: NDArray[np.int32], metadata: dict[str, Any]) -> Hints:
    has_host_activity = bool(kinds & {Kind.OP, Kind.ANNOTATION})
    has_shapes = bool(np.any(inputs)) or bool(metadata.get("record_shapes"))
    has_stacks = bool(kinds & {Kind.FRAME, Kind.MODULE})
    return Hints(
        gpu_events="" if _ran_on_cpu(metadata) else _gpu_events(kinds),
        ops="" if has_host_activity else "Record with ProfilerActivity.CPU too.",
        shapes="" if has_shapes else "Record with record_shapes=True.",
        stacks="" if has_stacks else "Record with with_stack=True.",
        steps="Call profiler.step() with a schedule to get them.",
        graphs="Record once without graphs, and pass that trace with --eager.",
    )


def shows_gpu_use(kinds: set[int]) -> bool:
    return bool(kinds & {Unkept.COUNTERS, Unkept.LEGACY_GPU_TIME})


def _gpu_events(kinds: set[int]) -> str:
    if Unkept.COUNTERS in kinds:
        return (
            "It was recorded in hardware-counter mode, which replays each kernel and does not time it. "
            "Record without profiler_metrics."
        )
    if Unkept.LEGACY_GPU_TIME in kinds:
        return (
            'Its "CUDA functions" row is from the legacy torch.autograd.profiler, which times ops and not kernels. '
            "Record with torch.profiler."
        )
    if Kind.RUNTIME in kinds:
        return "GPU tracing was on but gave none; check that no other profiler holds the GPU, and the driver's rights."
    return "For GPU time, record with ProfilerActivity.CUDA."


_HANDLER = re.compile(r"(?P<worker>.+)\.\d{10,19}\.pt\.trace\.json")
"""As `tensorboard_trace_handler` names each profiler cycle: the worker, and then the time."""
_HOST_AND_PID = re.compile(r"[^_]+_\d+")
"""That handler's default name for a worker. A host's name has no underscore."""
_RANK = re.compile(r"(?:rank[-_]?|-TP-)(\d{1,6})(?!\d)", re.IGNORECASE)
_WORKER_NUMBER = re.compile(r"worker[-_]?(\d{1,6})(?!\d)", re.IGNORECASE)


def with_identity(store: Store, file_name: str) -> Store:
    handled = _HANDLER.match(file_name)
    worker = handled["worker"] if handled else None
    rank = store.recording.rank
    return store.with_recording(worker=worker, rank=_rank_in(file_name, worker) if rank is None else rank)


def _rank_in(file_name: str, worker: str | None) -> int | None:
    numbers = _RANK.findall(file_name)
    if not numbers and not (worker and _HOST_AND_PID.fullmatch(worker)):  # a host may well be called worker-3
        numbers = _WORKER_NUMBER.findall(file_name)
    return int(numbers[-1]) if numbers else None  # vLLM puts the global rank last: dp0_pp0_tp1_ep0_rank1
