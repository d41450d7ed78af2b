"""The tables of memory in sentences. They take rows, so they serve a saved report and a job as well."""

from collections.abc import Iterable
from typing import Any

from tracelens_builtin.memory.leaks import MIN_STEPS
from tracelens_builtin.memory.timeline import ON_HOST, PINNED, Basis
from tracelens_core import Report
from tracelens_core.toolkit.headline import table_rows
from tracelens_core.toolkit.memory import format_bytes
from tracelens_core.toolkit.text import counted, format_share

Row = dict[str, Any]

_PASS_WORDS = {
    "forward": "the forward pass",
    "backward": "the backward pass",
    "recompute": "a checkpoint's recompute",
    "optimizer": "the optimizer",
}
_MIN_HOST_BYTES = 100_000_000
"""In a GPU run, less on the host is not worth a place on the first screen."""


def in_order_of_interest(rows: Iterable[Row]) -> list[Row]:
    """Rows of `memory`: the accelerators by their peaks, and then the host."""
    return sorted(rows, key=lambda row: (row["device"] in ON_HOST, -row["peak_bytes"]))


def rows_of_device(report: Report, table: str, device: Row) -> list[Row]:
    """The rows of a table that belong to one row of `memory`."""
    rows = table_rows(report, table)
    return [row for row in rows if (row["device"], row.get("rank")) == (device["device"], device.get("rank"))]


def headline(rows: list[Row], is_gpu_run: bool) -> str:
    """The one line that `tl analyze` has for memory, from the rows of `memory` in order of interest."""
    if is_gpu_run:
        rows = [row for row in rows if row["device"] not in ON_HOST or row["peak_bytes"] >= _MIN_HOST_BYTES]
    if not rows:
        return ""
    top = rows[0]
    share = f" ({format_share(top['pct_of_card'], 100)} of {_whole(top)})" if top["pct_of_card"] else ""
    line = f"{_peak(top)}{share}"
    if leaking := worst_leak(rows):
        elsewhere = "" if leaking is top else f" on {describe_device(leaking)}"
        return f"{line} · leaks {format_bytes(leaking['leak_bytes'])} a step{elsewhere} · see tl memory"
    return f"{line} · see tl memory"


def worst_leak(rows: list[Row]) -> Row | None:
    return max((row for row in rows if row["leak_bytes"]), key=lambda row: row["leak_bytes"], default=None)


def describe_device(row: Row) -> str:
    return f"{row['device']} of rank {row['rank']}" if "rank" in row else str(row["device"])


def describe_peak(row: Row) -> str:
    if not row["pct_of_card"]:
        return f"{_peak(row)}{describe_moment(row)}."
    share = format_share(row["pct_of_card"], 100)
    card = format_bytes(row["capacity_bytes"])
    return f"{_peak(row)}, {share} of {_whole(row)}'s {card}{describe_moment(row)}."


def describe_levels(row: Row, with_reserved: bool) -> str:
    sentences = []
    if row["start_bytes"] is not None:
        start, end = format_bytes(row["start_bytes"]), format_bytes(row["end_bytes"])
        sentences.append(f"Allocated: {start} at the start, {end} at the end.")
    if with_reserved and row["reserved_bytes"]:
        spare = format_bytes(row["reserved_bytes"] - row["peak_bytes"])
        than = "is allocated" if row["basis"] == Basis.AT_DUMP else "the peak"
        sentences.append(f"Reserved: {format_bytes(row['reserved_bytes'])}, {spare} more than {than}.")
    return " ".join(sentences)


def describe_leak(row: Row) -> str:
    sentence = (
        f"Leak on {describe_device(row)}: {format_bytes(row['leak_bytes'])} more after each of the last "
        f"{row['leak_steps']:,} steps, most of it from {row['leak_holder']}."
    )
    if row["pct_of_card"] and row["pct_of_card"] < 100:
        steps_left = (row["capacity_bytes"] - row["peak_bytes"]) // row["leak_bytes"]
        sentence += f" At that rate {_whole(row)} is full within {counted(steps_left + 1, 'step')}."
    suspect = "an array that is kept" if row["basis"] == Basis.BLOCKS else "a tensor kept without .detach() or .item()"
    return f"{sentence} Unless it is a cache that should grow, look for {suspect}."


def describe_no_leak(row: Row) -> str:
    if row["basis"] == Basis.AT_DUMP:
        return ""
    if row["steps"] >= MIN_STEPS:
        return f"No growth persists over the {row['steps']:,} steps."
    return f"It takes {MIN_STEPS} steps to tell a leak, and this has {row['steps'] or 'none marked'}."


def _whole(row: Row) -> str:
    """XLA takes only a share of the card."""
    return "the pool" if row["device"].startswith("xla:") and row["basis"] == Basis.BLOCKS else "the card"


def _peak(row: Row) -> str:
    verb = {Basis.RISE: "rises by", Basis.AT_DUMP: "at the dump is"}.get(row["basis"], "peaks at")
    size = format_bytes(row["peak_bytes"])
    if row["device"] == PINNED:
        return f"{describe_device(row).capitalize()} {verb} {size}"
    return f"Memory {verb} {size} on {describe_device(row)}"


def describe_moment(row: Row) -> str:
    step = None if row["step"] is None else f"step {row['step']}"
    moment = " of ".join(filter(None, [_PASS_WORDS.get(row["pass"]), step]))
    return f", in {moment}" if moment else ""
