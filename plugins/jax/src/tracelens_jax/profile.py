"""A profile as frames: what ran on the GPUs, what the host did, and the programs that both name."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tracelens_core import DeviceProperties, Interner, Kind, Source, TraceError
from tracelens_jax.ops import Programs
from tracelens_jax.schema import MESSAGES, text
from tracelens_jax.xplane import MISSING, Columns, Plane, stacked

MAX_FILE_BYTES = 2 << 30
"""Protobuf itself can neither write nor read more."""
HLO_STATS = ["hlo_module", "program_id", "hlo_op"]

_GPU = re.compile(r"/device:GPU:(\d{1,6})")
_KIND_BY_STAT = {
    "kernel_details": Kind.KERNEL,
    "memcpy_details": Kind.MEMCPY,
    "memset_details": Kind.MEMSET,
}
_WHOLE_GRAPH = "cuda_graph_exec_id"
_DEVICE_FACTS = {
    "memory_size": "memory_bytes",
    "compute_cap_major": "major",
    "compute_cap_minor": "minor",
    "core_count": "sms",
}
_BY_CLOCK_KHZ = {2_200_000: "AMD Instinct MI350X", 2_400_000: "AMD Instinct MI355X"}
"""ROCm's profiles name no device, and these two differ in nothing else."""
_ALLOCATION_STATS = ["allocator_name", "allocation_bytes", "addr", "bytes_allocated", "bytes_available"]
_EVENT = ["name", "start", "end"]


@dataclass(frozen=True, kw_only=True)
class Profile:
    """In its frames, every text is a number into `texts`, and what is not recorded is MISSING."""

    texts: list[str]
    work: pd.DataFrame
    """A row per GPU event: `name start end device stream kind details correlation_id scope`, and `HLO_STATS`."""
    host: pd.DataFrame
    """`name start end thread correlation_id step_num global_device_id`.

    Without GPU events it also has `device_ordinal` and `HLO_STATS`, for the instructions that a CPU ran.
    """
    allocations: pd.DataFrame
    """The allocators' events: `name start thread`, and their stats."""
    programs: Programs
    devices: tuple[DeviceProperties, ...]
    start_ns: int
    """When the recording began, since 1970; 0 if that is not recorded."""
    complaints: list[str]
    """The profiler's own errors and warnings."""

    def text(self, number: int) -> str:
        return "" if number == MISSING else self.texts[number]

    def passing(self, numbers: pd.Series, test: Callable[[str], object]) -> NDArray[np.bool_]:
        """Whether each text passes a test, which is asked once for each distinct one."""
        codes, distinct = pd.factorize(numbers)
        return np.array([bool(test(self.text(number))) for number in distinct.tolist()], bool)[codes]


def parse(source: Source) -> Profile:
    space = MESSAGES["Space"].FromString(source.read(MAX_FILE_BYTES))
    texts = Interner[str]()
    planes = [Plane(message, texts) for message in space.planes]
    if any(plane.name.startswith("/device:TPU") and plane.lines for plane in planes):
        raise TraceError("it is a profile of TPUs; only those of GPUs and CPUs can be read")
    gpus = {int(match[1]): plane for plane in planes if (match := _GPU.fullmatch(plane.name))}
    work = _gpu_events(gpus)
    hosts = [plane for plane in planes if plane.name == "/host:CPU"]
    host, allocations = _host_events(hosts, with_instructions=work.empty)

    facts = {n: plane.own_stats([*_DEVICE_FACTS, "gpu_device_name", "clock_rate"]) for n, plane in gpus.items()}
    is_nvidia = any(plane.own_stats(["device_vendor"]) == {"device_vendor": texts["Nvidia"]} for plane in gpus.values())
    starts = [plane.own_stats(["profile_start_time"]).get("profile_start_time", 0) for plane in planes]
    modules = {
        text(entry.value.name): stat.content
        for plane in planes
        if plane.name == "/host:metadata"
        for entry in plane.event_metadata
        for stat in entry.value.stats
        if stat.content
    }
    listed = list(texts)
    devices = tuple(_device(number, own, listed) for number, own in facts.items())
    return Profile(
        texts=listed,
        work=work,
        host=host,
        allocations=allocations,
        programs=Programs(modules, has_tf32=is_nvidia and all((device.major or 0) >= 8 for device in devices)),
        devices=devices,
        start_ns=max(starts, default=0),
        complaints=[text(complaint) for complaint in (*space.errors, *space.warnings)],
    )


def _gpu_events(gpus: dict[int, Plane]) -> pd.DataFrame:
    """Those of the streams. A device's other lines, such as `XLA Ops`, show the same work again."""
    stats = {"scope": "name"} | {stat: stat for stat in ("correlation_id", *HLO_STATS, *_KIND_BY_STAT, _WHOLE_GRAPH)}
    frames = (
        _only_work(events, device, line.id)
        for device, plane in gpus.items()
        for line in plane.lines
        if line.name.startswith(b"Stream #")
        for events in plane.events(line, stats)
    )
    return stacked(frames, [*_EVENT, "correlation_id", "scope", *HLO_STATS, "kind", "details", "device", "stream"])


def _only_work(events: Columns, device: int, stream: int) -> Columns:
    """Names vary, so an event's kind is told by the stat that holds its details. A whole graph counts as a kernel."""
    by_kind = np.array([events[stat] for stat in _KIND_BY_STAT])
    details = by_kind.max(axis=0)
    added = {
        "kind": np.array(list(_KIND_BY_STAT.values()))[by_kind.argmax(axis=0)],
        "details": details,
        "device": np.full(len(details), device),
        "stream": np.full(len(details), stream),
    }
    return _rows(events | added, (details != MISSING) | (events[_WHOLE_GRAPH] != MISSING))


def _rows(events: Columns, chosen: NDArray[np.bool_]) -> Columns:
    return events if chosen.all() else {name: column[chosen] for name, column in events.items()}


def _host_events(planes: list[Plane], *, with_instructions: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`Profile.host` and `Profile.allocations`."""
    wanted = ["correlation_id", "step_num", "global_device_id"]
    if with_instructions:
        wanted += ["device_ordinal", *HLO_STATS]
    lines = [(plane, line) for plane in planes for line in plane.lines]
    allocations = []

    def batches() -> Iterator[Columns]:
        for thread, (plane, line) in enumerate(lines, 1):  # its own id is a hash of 19 digits
            for events in plane.events(line, {stat: stat for stat in (*wanted, *_ALLOCATION_STATS)}):
                events["thread"] = np.full(len(events["name"]), thread)
                allocations.append(_rows(events, events["allocation_bytes"] != MISSING))
                yield events

    host = stacked(batches(), [*_EVENT, *wanted, "thread"])
    return host, stacked(allocations, [*_EVENT, "thread", *_ALLOCATION_STATS])


def _device(number: int, stats: dict[str, int], texts: list[str]) -> DeviceProperties:
    facts = {field: stats[stat] for stat, field in _DEVICE_FACTS.items() if stats.get(stat, MISSING) >= 0}
    name = texts[stats["gpu_device_name"]] if "gpu_device_name" in stats else ""
    if (facts.get("major"), facts.get("minor"), facts.get("sms")) == (9, 5, 256):
        name = name or _BY_CLOCK_KHZ.get(stats.get("clock_rate", 0), "")
    return DeviceProperties(id=number, name=name, **facts)
