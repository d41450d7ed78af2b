"""What `tl memory` puts on the screen for one file or job: a few sentences, and the head of a few tables."""

from dataclasses import replace

from tracelens_builtin.memory.holders import MADE_EARLIER, UNKNOWN
from tracelens_builtin.memory.messages import (
    Row,
    describe_leak,
    describe_levels,
    describe_no_leak,
    describe_peak,
    rows_of_device,
    worst_leak,
)
from tracelens_builtin.memory.timeline import EARLIER, PINNED, Basis
from tracelens_core import Notice, Report
from tracelens_core.toolkit.headline import table_rows
from tracelens_core.toolkit.memory import CPU, format_bytes
from tracelens_core.toolkit.text import format_share

_HOLDER_ROWS = 8
_OTHER_ROWS = 4
_HOLDER_COLUMNS = ("holder", "role", "bytes", "pct_of_peak", "blocks")
_MIN_SHARE = 0.01
"""Of the peak, for a role or another device to be worth a mention."""
_MOSTLY = 0.5
_RECORD_HISTORY = (
    "call torch.cuda.memory._record_memory_history(max_entries=100_000) at the program's start, before _dump_snapshot()"
)
_NO_GPU_EVENTS = "The trace has no memory events of its GPU, as happens when PyTorch's caching allocator is off."
_CAVEATS = {
    Basis.RECORDED: "On the CPU, only tensors that were allocated while the profiler ran are counted.",
    Basis.BLOCKS: "This profiler sees blocks, and no passes. One block may hold many arrays, such as a program's "
    "temporaries or a framework's pool.",
    Basis.RISE: "These events have no addresses or totals, so only the rise is known. A newer PyTorch records both.",
    Basis.REQUESTED: "Sizes are as requested. The allocator rounds them up, so its own peak is a little higher.",
    Basis.AT_DUMP: f"The snapshot has no history, so the peak is not known. For that, {_RECORD_HISTORY}.",
}


def for_the_screen(report: Report, prints_a_table: bool) -> Report:
    devices = table_rows(report, "memory")
    top = devices[0]
    leaking = worst_leak(devices)
    pinned = next((row for row in devices[1:] if row["device"] == PINNED), None)
    # After an out-of-memory error, "reserved" means at that moment, and the screen has no other figure of that name.
    ran_out = "memory_oom" in report.tables
    lacks_its_gpu = top["device"] == CPU and report.subject.device_name and not report.subject.on_host
    sentences = [
        _NO_GPU_EVENTS if lacks_its_gpu else "",
        describe_peak(top),
        describe_levels(top, with_reserved=not ran_out),
        _roles(report, top),
        describe_leak(leaking) if leaking else describe_no_leak(top),
        describe_peak(pinned) if pinned else "",
    ]
    sentences = [sentence for sentence in sentences if sentence]
    caveats = [Notice(code="memory_caveat", message=text) for text in _caveats(report, top)]

    rows_shown = {
        "memory": _OTHER_ROWS if _has_rivals(devices) else 0,
        "memory_peak": min(len(rows_of_device(report, "memory_peak", top)), _HOLDER_ROWS),
        "memory_savings": _OTHER_ROWS,
    }
    if ran_out:
        # The warning leads the screen only if nothing stands above it.
        caveats[:0] = [Notice(code="memory_summary", message=sentence) for sentence in sentences]
        sentences = []
        rows_shown |= {"memory_peak": 0, "memory_oom_holders": _HOLDER_ROWS}
    layouts = {
        name: layout.model_copy(update={"summary": "", "screen_rows": rows_shown.get(name, 0)})
        for name, layout in report.layouts.items()
    }
    if ran_out:
        brief = tuple(column for column in layouts["memory"].brief if column != "reserved_bytes")
        layouts["memory"] = layouts["memory"].model_copy(update={"brief": brief})
    if top["basis"] == Basis.AT_DUMP:
        layouts["memory_peak"] = layouts["memory_peak"].model_copy(update={"title": "Held at the dump"})
    # The screen has one device's rows, and needs the room for the holders' names.
    whose = [column for column in ("rank", "device") if prints_a_table and column in top]
    layouts["memory_peak"] = layouts["memory_peak"].model_copy(update={"brief": (*whose, *_HOLDER_COLUMNS)})
    subject = report.subject.model_copy(update={"summary": tuple(sentences)})
    return replace(report, subject=subject, notices=report.notices + caveats, layouts=layouts)


def _has_rivals(devices: list[Row]) -> bool:
    return any(row["peak_bytes"] > _MIN_SHARE * devices[0]["peak_bytes"] for row in devices[1:])


def _roles(report: Report, top: Row) -> str:
    roles = rows_of_device(report, "memory_by_role", top)
    if all(row["role"] in (MADE_EARLIER, UNKNOWN) for row in roles):
        return ""
    worth_naming = [row for row in roles if row["bytes"] >= _MIN_SHARE * top["peak_bytes"]]
    shares = (f"{row['role']} {format_share(row['bytes'], top['peak_bytes'])}" for row in worth_naming)
    return f"Roles, inferred from pass and lifetime: {', '.join(shares)}."


def _caveats(report: Report, top: Row) -> list[str]:
    caveats = [_CAVEATS[top["basis"]]] if top["basis"] in _CAVEATS else []
    if top["basis"] == Basis.BLOCKS:  # the others advise on how to record with PyTorch
        return caveats
    holders = rows_of_device(report, "memory_peak", top)
    is_snapshot = top["basis"] in (Basis.REQUESTED, Basis.AT_DUMP)
    earlier = sum(row["bytes"] for row in holders if row["holder"] == EARLIER)
    if earlier > _MOSTLY * top["peak_bytes"] and top["device"] != CPU:
        how = _RECORD_HISTORY if is_snapshot else "take an allocator snapshot with a history from the program's start"
        caveats.append(f"To see who holds the {format_bytes(earlier)} {EARLIER}, {how}.")
    listed = [row for row in holders if row["blocks"]]
    if listed and not is_snapshot and not any(row["line"] for row in listed):
        caveats.append(
            "No holder has a line of yours. A trace has lines and modules if it is recorded with_stack=True."
        )
    return caveats
