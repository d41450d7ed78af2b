"""The memory that the runtime took from each GPU and gave back."""

import pandas as pd

from tracelens_core import Coded, Lane, StoreBuilder, TraceError
from tracelens_core.toolkit.grouping import per_name
from tracelens_core.toolkit.memory import add_memory_events
from tracelens_rocprof.records import Process


def add_allocations(builder: StoreBuilder, process: Process) -> None:
    """A free has the size and the device of the allocation before it at its address."""
    events = process.allocations.sort_values("start", kind="stable", ignore_index=True)
    if (events["bytes"] < 0).any():
        raise TraceError("it is a recording of rocprofv3 with an allocation of a negative size; copy it again")
    is_free = pd.Series(per_name(events["name"], lambda name: "FREE" in name), events.index)
    before = events[["bytes", "agent"]].assign(is_free=is_free).groupby(events["address"]).shift()
    events["bytes"] = events["bytes"].mask(is_free, -before["bytes"])
    events["agent"] = events["agent"].mask(is_free, before["agent"])
    is_paired = ~is_free | before["is_free"].eq(False)
    events = events[is_paired & events["agent"].isin(list(process.gpus)) & (events["bytes"] != 0)]
    events = events.astype({"bytes": "int64", "agent": "int64"})
    events = events.assign(
        time_ns=events["start"],
        index=[process.gpus[agent].id for agent in events["agent"]],
        allocated_bytes=events.groupby("agent")["bytes"].cumsum(),
    )
    codes, threads = pd.factorize(events["thread"])
    lanes = Coded(codes, [Lane(process.pid, thread, process.key) for thread in threads])
    add_memory_events(builder, events, lanes, "hip")
