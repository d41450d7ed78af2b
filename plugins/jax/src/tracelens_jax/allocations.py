"""What XLA's allocator of each GPU handed out and took back."""

import re

import numpy as np
import pandas as pd

from tracelens_core import Coded, Lane, StoreBuilder
from tracelens_core.toolkit.grouping import first_rows, group_numbers
from tracelens_core.toolkit.memory import add_memory_events
from tracelens_jax.profile import Profile
from tracelens_jax.threads import PID, Threads

_OF_A_GPU = re.compile(r"GPU_(\d{1,6})_bfc")
"""The others are for pinned host memory, and for collectives."""


def add_allocations(builder: StoreBuilder, profile: Profile, threads: Threads, processes: list[int]) -> None:
    """A device that is no rank goes with the first that is."""
    recorded = profile.allocations[profile.passing(profile.allocations["allocator_name"], _OF_A_GPU.fullmatch)]
    codes, allocators = pd.factorize(recorded["allocator_name"])
    device = np.array([int(profile.text(name).split("_")[1]) for name in allocators], int)[codes]
    is_free = profile.passing(recorded["name"], "MemoryDeallocation".__eq__)
    size, allocated, available = (
        recorded[stat].to_numpy(np.int64) for stat in ("allocation_bytes", "bytes_allocated", "bytes_available")
    )
    events = {
        "time_ns": recorded["start"].to_numpy(),
        "index": device,
        "bytes": np.where(is_free, -size, size),
        "address": recorded["addr"].to_numpy(),
        "allocated_bytes": allocated,
        "limit_bytes": allocated + available,
    }
    thread = threads.on_python(recorded["thread"]).to_numpy()
    process = np.where(np.isin(device, processes), device, processes[0])
    lane_codes = group_numbers(thread, process)
    lanes = [Lane(PID, thread[row], process[row]) for row in first_rows(lane_codes)]
    add_memory_events(builder, pd.DataFrame(events), Coded(lane_codes, lanes), "xla")
