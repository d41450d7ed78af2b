"""The tables of memory, and what their columns mean."""

from tracelens_core import Layout, Report

_DEVICE = {"device": "Such as `cuda:0`, `hip:0` (ROCm), `cpu` or `pinned host memory`."}
_HELD = {"bytes": "What it holds.", "blocks": "In how many blocks, where they are known."}
_AT_PEAK = _HELD | {"pct_of_peak": "That, as a share of the peak."}
_HOLDER = {"holder": "The op that allocated it, and where."}
_OP = {"op": "The outermost op within the module, or the backward node."}
_LINE = {"line": "Your function. A trace gives the line where it begins, and a snapshot the line that allocated."}
_ROLE = {"role": "What it probably is, inferred from the pass that allocated it and from how long it lives."}
_ROLES = {"role": "What it probably is, by its pass and lifetime. Each role with a tenth of it, the largest first."}
_ON_THE_CLOCK = {"time_ns": "The same, on the file's clock."}
_AT = {"at_us": "Its time, from the device's first record."} | _ON_THE_CLOCK


def _peak_by(name: str, column: dict[str, str]) -> Layout:
    return Layout(title=f"Memory at the peak, by {name}", columns=_DEVICE | column | _AT_PEAK)


LAYOUTS = {
    "memory": Layout(
        title="Memory",
        columns=_DEVICE
        | {
            "peak_bytes": "The most that was allocated at once.",
            "basis": "What the bytes count: `allocated`; on the CPU, `allocated while recording`; in a trace without "
            "totals, the `rise`; from another profiler, `blocks`; in a snapshot, `requested`; "
            "and without a history, `requested, at the dump`.",
            "pct_of_card": "The peak, as a share of the card; in JAX, of XLA's pool.",
            "capacity_bytes": "The card's memory, or the allocator's limit where that is recorded.",
            "step": "The step in which the peak is first reached.",
            "pass": "Its pass. In a snapshot, both are inferred from the stacks.",
            **_AT,
            "start_bytes": "Allocated at the start.",
            "end_bytes": "Allocated at the end.",
            "reserved_bytes": "The most that the allocator had taken from the device. What is not allocated is cache.",
            "steps": "The steps that allocate, which were searched for a leak.",
            "leak_bytes": "The growth in each step, if it persists.",
            "leak_steps": "For how many steps it has.",
            "leak_holder": "The holder that grew most in them.",
        },
        brief=("device", "peak_bytes", "pct_of_card", "step", "pass", "start_bytes", "reserved_bytes", "leak_bytes"),
    ),
    "memory_peak": Layout(
        title="Held at the peak",
        columns=_DEVICE | _HOLDER | _ROLES | _AT_PEAK | _OP | _LINE,
        brief=("device", "holder", "role", "bytes", "pct_of_peak", "blocks"),
    ),
    "memory_by_role": _peak_by("inferred role", _ROLE),
    "memory_by_module": _peak_by("module", {"module": "The innermost module. Backward work has its forward op's."}),
    "memory_by_op": _peak_by("op", _OP),
    "memory_by_line": _peak_by("line", _LINE),
    "memory_passes": Layout(
        title="Memory by pass",
        columns=_DEVICE
        | {"pass": "Forward, backward, recompute or optimizer.", "peak_bytes": "The highest that it took the total."},
    ),
    "memory_steps": Layout(
        title="Memory by step",
        columns=_DEVICE
        | {
            "step": "The step's number. A snapshot's steps are inferred, and numbered from 1.",
            "peak_bytes": "The most that was allocated during it.",
            "end_bytes": "Allocated at its end.",
            "delta_bytes": "The growth since the end of the step before, or since the first step began.",
        },
    ),
    "memory_curve": Layout(
        title="Memory over time",
        columns=_DEVICE
        | {
            "at_us": "From the device's first record. A snapshot without times has only the order of the rows.",
            **_ON_THE_CLOCK,
            "allocated_bytes": "From then on. Long recordings are thinned; the extremes and plateaus stay.",
            "reserved_bytes": "What the allocator had taken from the device.",
        },
    ),
    "memory_marks": Layout(
        title="Steps and passes on the memory curve",
        columns=_DEVICE
        | {
            "step": "The step, or the one that the pass begins in.",
            "pass": "Forward, backward or optimizer; empty in the row of a whole step.",
            "start_us": "Its first memory event, on the clock of `memory_curve`.",
            "end_us": "Its last.",
        },
        for_drawing=True,
    ),
    "memory_oom": Layout(
        title="Out of memory",
        columns=_DEVICE
        | {
            "request_bytes": "The last request that failed.",
            "requester": "The op that made it, and where.",
            "step": "Its step.",
            "pass": "Its pass.",
            **_AT,
            "allocated_bytes": "Allocated at that moment.",
            "reserved_bytes": "Reserved at that moment.",
            "device_free_bytes": "What the device had left besides. Only a snapshot has this, and the columns down to "
            "`is_expandable`.",
            "outside_bytes": "Held outside PyTorch's allocator, as by NCCL or another process. It takes --capacity.",
            "awaiting_bytes": "Of the allocated bytes, those that were freed and only awaited another stream.",
            "cached_bytes": "The free blocks that the request could use, together: those of its pool and stream.",
            "largest_cached_bytes": "The largest of them.",
            "is_fragmented": "True if they would hold the request together, but none does alone.",
            "other_pool_bytes": "Free in other pools, such as a CUDA graph's private one.",
            "other_pools": "Those pools, by their ids.",
            "other_stream_bytes": "Free in its own pool, but cached for other streams.",
            "is_expandable": "True if the allocator uses expandable segments.",
            "requests": "How many requests failed in all.",
            "went_on": "True if the program allocated again afterwards.",
        },
        brief=("device", "request_bytes", "requester", "allocated_bytes", "reserved_bytes", "is_fragmented"),
    ),
    "memory_oom_holders": Layout(title="Held when memory ran out", columns=_DEVICE | _HOLDER | _ROLES | _HELD),
    "memory_savings": Layout(
        title="Findings that free memory",
        columns=_DEVICE
        | {
            "finding": "The title of a finding of `tl analyze`.",
            "bytes": "What the intermediate results that it would do away with hold at the peak.",
            "pct_of_peak": "That, as a share of the peak.",
            "new_peak_bytes": "The peak without them, wherever it then falls. It is for this change alone.",
        },
    ),
}
_NEWER_COLUMNS = {"at_us", "outside_bytes", "awaiting_bytes", "other_pool_bytes", "other_pools", "other_stream_bytes"}
"""Saved reports may lack them."""


def memory_table_names(report: Report) -> list[str]:
    """Empty for a report without memory, or in which a plugin has put a table of its own under one of these names."""
    names = [name for name in LAYOUTS if name in report.tables]
    are_ours = all(
        LAYOUTS[name].columns.keys() - _NEWER_COLUMNS <= report.layouts[name].columns.keys() for name in names
    )
    return names if are_ours and {"memory", "memory_peak"} <= set(names) else []
