"""The tables of memory, from the timelines of one process or from the tables of a job's ranks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tracelens_builtin.memory.curve import curve, marks
from tracelens_builtin.memory.holders import by_holder, holdings, named_by
from tracelens_builtin.memory.layouts import LAYOUTS, memory_table_names
from tracelens_builtin.memory.leaks import busy_steps, find_leak
from tracelens_builtin.memory.messages import Row, headline, in_order_of_interest
from tracelens_builtin.memory.timeline import AllocationTimeline, Basis, FreeSpace, OutOfMemory
from tracelens_core import Job, Table
from tracelens_core.toolkit.cells import rows_of

_POOLS_NAMED = 3


def memory_tables(timelines: Sequence[AllocationTimeline], is_gpu_run: bool = True) -> list[Table]:
    """In each, the device that matters most comes first."""
    by_device = {timeline.device: timeline for timeline in timelines}
    peaks = [{"device": timeline.device, "peak_bytes": timeline.peak_bytes} for timeline in timelines]
    rows: defaultdict[str, list[Row]] = defaultdict(list)
    for peak in in_order_of_interest(peaks):
        for name, own in _of_device(by_device[peak["device"]]):
            rows[name] += [{"device": peak["device"]} | row for row in own]

    summary = headline(rows["memory"], is_gpu_run)
    layouts = LAYOUTS | {"memory": LAYOUTS["memory"].model_copy(update={"summary": summary})}
    return [Table(name, layouts[name], frame_of(own)) for name, own in rows.items()]


def job_tables(job: Job) -> Iterator[Table]:
    """All ranks' rows of each table. The rank with the highest peak comes first."""
    present = {name for report in job.reports.values() for name in memory_table_names(report)}
    if not (names := [name for name in LAYOUTS if name in present]):
        return
    devices = in_order_of_interest(rows_of(job.stacked("memory")))
    order = pd.MultiIndex.from_tuples([(row["rank"], row["device"]) for row in devices])
    for name in names:
        rows = job.stacked(name)
        position = order.get_indexer(pd.MultiIndex.from_frame(rows[["rank", "device"]]))
        summary = headline(devices, is_gpu_run=not job.on_host) if name == "memory" else ""
        table = Table(
            name, LAYOUTS[name].model_copy(update={"summary": summary}), rows.iloc[position.argsort(kind="stable")]
        )
        yield with_first_column(table, "rank", "The rank.")


def with_first_column(table: Table, column: str, meaning: str) -> Table:
    """The frame must have that column already."""
    layout = table.layout
    changes = {"columns": {column: meaning} | layout.columns, "brief": (column, *layout.brief) if layout.brief else ()}
    return replace(table, layout=layout.model_copy(update=changes))


def frame_of(rows: list[Row]) -> pd.DataFrame:
    """With the columns of the first row. Whole numbers stay exact, also beside missing values."""
    columns: dict[str, Any] = {name: [row.get(name) for row in rows] for name in (rows[0] if rows else ())}
    for name, values in columns.items():
        if set(map(type, values)) == {int, type(None)}:
            columns[name] = pd.array(values, "Int64")
    return pd.DataFrame(columns)


def _of_device(timeline: AllocationTimeline) -> Iterator[tuple[str, list[Row]]]:
    """Each table's name, with this device's rows of it."""
    held = holdings(timeline, timeline.peak_row)

    def with_shares(sums: pd.DataFrame) -> list[Row]:
        return rows_of(sums.assign(pct_of_peak=100 * sums["bytes"] / timeline.peak_bytes))

    yield "memory", [_overview(timeline)]
    yield "memory_peak", with_shares(by_holder(held))
    for column in ("role", "module", "op", "line"):
        yield f"memory_by_{column}", with_shares(named_by(held, column))
    yield "memory_passes", _passes(timeline)
    yield "memory_steps", _steps(timeline)
    yield "memory_curve", rows_of(curve(timeline))
    yield "memory_marks", marks(timeline)
    if error := timeline.out_of_memory:
        yield "memory_oom", [_out_of_memory(timeline, error)]
        yield "memory_oom_holders", rows_of(by_holder(holdings(timeline, error.row)))


def _overview(timeline: AllocationTimeline) -> Row:
    first = timeline.window[0]
    last = timeline.window[-1]
    leak = find_leak(timeline)
    has_totals = timeline.basis != Basis.RISE
    has_start = has_totals and timeline.basis != Basis.AT_DUMP
    capacity = timeline.capacity_bytes
    return {
        "peak_bytes": timeline.peak_bytes,
        "basis": timeline.basis.value,
        "pct_of_card": 100 * timeline.peak_bytes / capacity if capacity and has_totals else None,
        "capacity_bytes": capacity,
        **_moment(timeline, timeline.peak_row),
        "start_bytes": int(timeline.allocated[first]) if has_start else None,
        "end_bytes": int(timeline.allocated[last]) if has_totals else None,
        "reserved_bytes": None if timeline.reserved is None else int(timeline.reserved[first : last + 1].max()),
        "steps": len(busy_steps(timeline)),
        "leak_bytes": leak.bytes_per_step if leak else None,
        "leak_steps": leak.steps if leak else None,
        "leak_holder": leak.holder if leak else None,
    }


def _moment(timeline: AllocationTimeline, row: int) -> Row:
    return {
        "step": timeline.step_at(row),
        "pass": timeline.pass_at(row) if row > timeline.window[0] else None,
        "at_us": None if timeline.time_ns is None else timeline.at_us(np.array([row])).item(),
        "time_ns": None if timeline.time_ns is None else int(timeline.time_ns[row]),
    }


def _passes(timeline: AllocationTimeline) -> list[Row]:
    """By allocations alone. A pass that begins by freeing what the last one left did not take the total there."""
    born = timeline.blocks["born"].to_numpy()
    born = born[(born > timeline.window[0]) & (born <= timeline.window[-1])]
    peaks = pd.Series(timeline.allocated[born]).groupby(pd.Series(timeline.passes[born]), observed=True).max()
    return [{"pass": name, "peak_bytes": int(peak)} for name, peak in peaks.items()]


def _steps(timeline: AllocationTimeline) -> list[Row]:
    if not timeline.steps:
        return []
    ends = timeline.allocated[[step.last for step in timeline.steps]]
    growths = np.diff(ends, prepend=timeline.allocated[timeline.steps[0].before])
    return [
        {
            "step": step.number,
            "peak_bytes": int(timeline.allocated[timeline.highest_row(step.before, step.last)]),
            "end_bytes": end,
            "delta_bytes": growth,
        }
        for step, end, growth in zip(timeline.steps, ends.tolist(), growths.tolist(), strict=True)
    ]


def _out_of_memory(timeline: AllocationTimeline, error: OutOfMemory) -> Row:
    row = error.row
    return dict.fromkeys(LAYOUTS["memory_oom"].columns.keys() - {"device"}) | {
        "request_bytes": error.bytes,
        "requester": timeline.describe(timeline.sites[[row]])["holder"].iloc[0],
        **_moment(timeline, row),
        "allocated_bytes": int(timeline.allocated[row]),
        "reserved_bytes": None if timeline.reserved is None else int(timeline.reserved[row]),
        "device_free_bytes": error.device_free_bytes,
        "awaiting_bytes": error.awaiting_bytes,
        **(_free_space(error.free_space, error.bytes) if error.free_space else {}),
        "requests": error.requests,
        "went_on": timeline.allocates_after(row),
    }


def _free_space(free: FreeSpace, request_bytes: int) -> Row:
    pools = list(free.other_pools)
    more = f" and {len(pools) - _POOLS_NAMED:,} more" if pools[_POOLS_NAMED:] else ""
    return {
        "cached_bytes": free.usable_bytes,
        "largest_cached_bytes": free.largest_bytes,
        "is_fragmented": free.largest_bytes < request_bytes <= free.usable_bytes,
        "other_pool_bytes": sum(free.other_pools.values()),
        "other_pools": ", ".join(pools[:_POOLS_NAMED]) + more or None,
        "other_stream_bytes": free.other_stream_bytes,
        "is_expandable": free.is_expandable,
    }
