"""Allocations and frees, by device: as `profile_memory=True` records them, and from other profilers."""

from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from tracelens_core.store.builder import StoreBuilder
from tracelens_core.store.columns import Coded
from tracelens_core.tree.tree import Tree
from tracelens_core.util.formatting import format_cell
from tracelens_core.util.text import counted

CPU = "cpu"
LARGEST_BLOCK = 1 << 48
"""No device has this many bytes, so a larger block is damage."""
MAX_DEVICES = 64
"""Of one process. Each device costs time however few its events are."""

_COLUMNS = {
    "Device Type": "type",
    "Device Id": "index",
    "Bytes": "bytes",
    "Addr": "address",
    "Total Allocated": "allocated_bytes",
    "Total Reserved": "reserved_bytes",
    "Limit": "limit_bytes",
}
_CPU_TYPE = 0
_DEVICE_TYPES = {0: CPU, 1: "cuda", 6: "hip", 9: "xla", 12: "xpu", 13: "mps", 15: "hpu", 19: "mtia", 20: "privateuse1"}


def memory_events(tree: Tree) -> dict[str, pd.DataFrame]:
    """The events of each device, such as `cuda:0` or `cpu`, in time order. Empty for a trace without any.

    | Column | Meaning |
    |---|---|
    | `time_ns`, `lane` | When the host did it, and on which thread |
    | `bytes`, `address` | The block. `bytes` is negative for a free |
    | `allocated_bytes`, `reserved_bytes` | The device's totals afterwards |
    | `limit_bytes` | The most that the allocator may take, where that is recorded |
    | `is_refused` | The request ran out of memory, so nothing was allocated |

    Traces of 2021 lack the address and the totals. The CPU has no reserved total.
    """
    granted, refused = (tree.instant_integers(name, list(_COLUMNS)) for name in ("[memory]", "[OutOfMemory]"))
    if granted.empty and refused.empty:
        return {}
    events = pd.concat([granted.assign(is_refused=False), refused.assign(is_refused=True)], ignore_index=True)
    events = events.rename(columns=_COLUMNS).sort_values("time_ns", kind="stable")
    sound = events[_is_sound(events)]
    if len(sound) < len(events):
        message = f"Left out {counted(len(events) - len(sound), 'memory event')} without a device or a possible size."
        tree.notice("unreadable_memory", message, warning=True)

    by_device = sound.groupby(["type", sound["index"].mask(sound["type"] == _CPU_TYPE, 0)])
    if by_device.ngroups > MAX_DEVICES:
        message = f"Memory is not analysed, since its events name more than the limit of {MAX_DEVICES} devices."
        tree.notice("unreadable_memory", message, warning=True)
        return {}
    return {_device_name(own): _of_device(own) for _, own in by_device}


def add_memory_events(
    builder: StoreBuilder, events: pd.DataFrame, lanes: Coded, device_type: Literal["cuda", "hip", "xla"]
) -> None:
    """For a reader. `events` has `time_ns index bytes address allocated_bytes`, and perhaps `limit_bytes`.

    `device_type` and `index` name the device. The others are as in `memory_events`.
    """
    events = events.assign(type={name: number for number, name in _DEVICE_TYPES.items()}[device_type])
    args = pd.DataFrame({arg: events[column] for arg, column in _COLUMNS.items() if column in events})
    records = cast(list[dict[str, Any]], args.to_dict("records"))
    builder.add_instants(name="[memory]", lane=lanes, time_ns=events["time_ns"], args=records)


def format_bytes(count: float) -> str:
    """In powers of 1000, as the tables have it: `4.49 GB`."""
    return format_cell("bytes", {"bytes": float(count)})


def _is_sound(events: pd.DataFrame) -> np.ndarray:
    is_complete = events[["type", "index", "bytes"]].notna().all(axis="columns")
    has_possible_size = (events["bytes"].fillna(0).abs() < LARGEST_BLOCK) | events["is_refused"]
    has_possible_total = events["allocated_bytes"].fillna(0).between(0, LARGEST_BLOCK)
    return (is_complete & has_possible_size & has_possible_total).to_numpy(bool)


def _device_name(events: pd.DataFrame) -> str:
    number, index = int(events["type"].iloc[0]), int(events["index"].iloc[0])
    kind = _DEVICE_TYPES.get(number, f"type{number}")
    return kind if kind == CPU else f"{kind}:{index}"


def _of_device(events: pd.DataFrame) -> pd.DataFrame:
    reserved = events["reserved_bytes"].mask(events["type"] == _CPU_TYPE)  # the CPU's is always written as 0
    events = events.assign(bytes=events["bytes"].astype(np.int64), reserved_bytes=reserved)
    return events.drop(columns=["type", "index"]).reset_index(drop=True)
