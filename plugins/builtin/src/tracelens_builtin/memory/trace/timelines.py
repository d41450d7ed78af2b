"""A timeline for each device that a trace has memory events of."""

import numpy as np
import pandas as pd

from tracelens_builtin.memory.timeline import (
    AllocationTimeline,
    Basis,
    Integers,
    OutOfMemory,
    Pairs,
    StepRows,
    pair_by_address,
)
from tracelens_builtin.memory.trace.origins import Origins
from tracelens_core import Analysis
from tracelens_core.toolkit.memory import CPU, memory_events


def trace_timelines(analysis: Analysis) -> list[AllocationTimeline]:
    """Ask through `analysis.once`."""
    return [_timeline(analysis, device, events) for device, events in memory_events(analysis.tree).items()]


def _timeline(analysis: Analysis, device: str, events: pd.DataFrame) -> AllocationTimeline:
    is_refused = events["is_refused"].to_numpy()
    changes = np.append(0, np.where(is_refused, 0, events["bytes"]))
    times, lanes = _with_row_0(events["time_ns"]), _with_row_0(events["lane"])
    is_complete = events["allocated_bytes"].notna().all() and events["address"][~is_refused].notna().all()
    origins = analysis.once(Origins)
    if is_complete:
        basis = Basis.BLOCKS if not origins.is_of_pytorch else Basis.RECORDED if device == CPU else Basis.ALLOCATED
        allocated = _with_row_0(events["allocated_bytes"])
        allocated[0] = max(allocated[0] - changes[1], 0)
        pairs = pair_by_address(_with_row_0(events["address"].fillna(0)), changes)
    else:
        basis = Basis.RISE
        allocated = changes.cumsum()
        pairs = Pairs(*[np.zeros(0, np.intp)] * 3)

    earlier_frees = np.zeros(len(changes), np.int64)
    earlier_frees[pairs.unmatched_frees] = changes[pairs.unmatched_frees]
    passes = origins.passes(lanes, times)
    steps = _steps(analysis, times)
    window = range(len(changes)) if analysis.only_step is None else range(steps[0].before, steps[0].last + 1)
    blocks = {"bytes": changes[pairs.born], "born": pairs.born, "freed": pairs.freed, "site": pairs.born}
    return AllocationTimeline(
        device=device,
        basis=basis,
        capacity_bytes=_capacity(analysis, device, events),
        time_ns=times,
        allocated=allocated,
        reserved=_with_row_0(events["reserved_bytes"]) if events["reserved_bytes"].notna().all() else None,
        passes=passes,
        unlisted=allocated[0] + earlier_frees.cumsum(),
        blocks=pd.DataFrame(blocks | {"pass": passes[pairs.born]}),
        sites=np.arange(len(changes)),
        describe=lambda rows: origins.describe(lanes[rows], times[rows]),
        steps=steps,
        out_of_memory=_last_error(events, window),
        window=window,
    )


def _with_row_0(column: pd.Series) -> Integers:
    """The state at the start takes the first event's value."""
    values = column.to_numpy(np.int64)
    return np.append(values[0], values)


def _steps(analysis: Analysis, times: Integers) -> list[StepRows]:
    """By the host's clock, on which memory is allocated."""
    befores = np.searchsorted(times[1:], [step.start_ns for step in analysis.steps]).tolist()
    lasts = np.searchsorted(times[1:], [step.end_ns for step in analysis.steps]).tolist()
    return list(map(StepRows, [step.number for step in analysis.steps], befores, lasts))


def _last_error(events: pd.DataFrame, window: range) -> OutOfMemory | None:
    rows = np.flatnonzero(events["is_refused"]) + 1
    rows = rows[(rows > window[0]) & (rows <= window[-1])]
    if not rows.size:
        return None
    return OutOfMemory(row=int(rows[-1]), bytes=int(events["bytes"].iloc[rows[-1] - 1]), requests=len(rows))


def _capacity(analysis: Analysis, device: str, events: pd.DataFrame) -> int | None:
    """Memory events number the devices as PyTorch does. ROCm's list of them may not."""
    if events["limit_bytes"].notna().any():
        return int(events["limit_bytes"].max())
    if device == CPU:
        return None
    listed = analysis.tree.recording.devices
    index = device.partition(":")[2]
    sizes = {card.memory_bytes for card in [card for card in listed if str(card.id) == index] or listed}
    return sizes.pop() if len(sizes) == 1 else None
