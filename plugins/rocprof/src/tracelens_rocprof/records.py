"""What all three formats hold of a process. Only these facts are taken, since the rest can hold secrets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tracelens_core import DeviceProperties
from tracelens_core.toolkit.grouping import per_name

LAUNCH_SHAPE = ["grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z"]
"""The grid counts threads."""
KERNEL_COLUMNS = ["start", "end", "correlation", "name", "agent", "queue", "stream", *LAUNCH_SHAPE]
COPY_COLUMNS = ["start", "end", "correlation", "name", "source", "destination", "stream", "bytes"]
ALLOCATION_COLUMNS = ["start", "name", "agent", "address", "bytes", "thread"]
CALL_COLUMNS = ["start", "end", "correlation", "name", "domain", "thread"]


@dataclass(frozen=True, kw_only=True)
class Process:
    """In its frames `name` and `domain` are categorical, and all else is an integer, 0 where it is not recorded."""

    key: str
    """Tells it from the file's other processes."""
    pid: int
    gpus: dict[int, DeviceProperties]
    """By the numbers of their agents, which `agent`, `source` and `destination` hold."""
    kernels: pd.DataFrame
    copies: pd.DataFrame
    calls: pd.DataFrame
    """Of HIP, HSA, RCCL and ROCTx. A range's name is its message."""
    allocations: pd.DataFrame
    """A name holds `ALLOC` or `FREE`. A free has only an address."""


class _MemoryBank(msgspec.Struct):
    size_in_bytes: int = 0


class Agent(msgspec.Struct):
    """A CPU or a GPU, by the names that the JSON and the database give its facts."""

    product_name: str = ""
    cu_count: int = 0
    wave_front_size: int = 0
    gfx_target_version: int = 0
    """90402 for gfx942."""
    mem_banks: tuple[_MemoryBank, ...] = ()

    def as_device(self, number: int) -> DeviceProperties:
        major, minor = divmod(self.gfx_target_version // 100, 100)
        return DeviceProperties(
            id=number,
            name=self.product_name,
            memory_bytes=sum(bank.size_in_bytes for bank in self.mem_banks) or None,
            major=major or None,
            minor=minor if major else None,
            sms=self.cu_count or None,
            warp_size=self.wave_front_size or None,
        )


def named(keys: pd.Series, name_of: Callable[[Any], str]) -> pd.Categorical:
    """`name_of` is asked once for each distinct key."""
    codes, distinct = pd.factorize(keys)
    name_codes, names = pd.factorize(np.array([name_of(key) for key in distinct.tolist()], object))
    return pd.Categorical.from_codes(name_codes[codes], pd.Index(names, dtype=object))


def address_of(written: int | str) -> int:
    """Files have it as a number or in hexadecimal."""
    return (written if isinstance(written, int) else int(written or "0", 16)) % 2**63


def with_messages(calls: pd.DataFrame, messages: dict[int, str]) -> pd.DataFrame:
    """Names each ROCTx range by its message, which is kept apart under the range's correlation."""
    is_range = in_domain(calls, "MARKER_CORE") & calls["correlation"].isin(list(messages))
    texts = named(calls.loc[is_range, "correlation"], messages.__getitem__)
    names = calls["name"].cat.set_categories(calls["name"].cat.categories.union(texts.categories))
    names[is_range] = texts.set_categories(names.cat.categories)
    return calls.assign(name=names)


def in_domain(calls: pd.DataFrame, prefix: str) -> NDArray[np.bool_]:
    """Releases add endings: `HIP_RUNTIME_API` became `HIP_RUNTIME_API_EXT`."""
    return per_name(calls["domain"], lambda domain: domain.startswith(prefix))


def timing(rows: pd.DataFrame) -> dict[str, Any]:
    """For `StoreBuilder.add_intervals`."""
    return {"start_ns": rows["start"], "duration_ns": rows["end"] - rows["start"]}
