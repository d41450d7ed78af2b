"""The first lines of every rendering: what the report is about, and its typical step."""

from collections import Counter
from pathlib import PurePath
from statistics import fmean, median
from typing import Any, NamedTuple

from tracelens_core.schema.report import Report
from tracelens_core.util.formatting import format_cell, rows_of
from tracelens_core.util.text import counted, format_share, format_time

Row = dict[str, Any]


class RunFacts(NamedTuple):
    """In a job, the means over the ranks."""

    us: float
    steps: float
    idle_us: float
    device_us: float
    """The run on every device of every rank, which GPU time is a share of."""
    ranks: int


def table_rows(report: Report, name: str) -> list[Row]:
    """None of a table that the report lacks, as one that an earlier release saved may."""
    return rows_of(report.tables[name]) if name in report.tables else []


def run_facts(report: Report) -> RunFacts | None:
    rows = table_rows(report, "run")
    if not rows or not (total := sum(row["run_us"] for row in rows)):
        return None
    return RunFacts(
        us=total / len(rows),
        steps=sum(row["steps"] or 0 for row in rows) / len(rows),
        idle_us=sum(row.get("idle_us") or 0 for row in rows) / len(rows),
        device_us=sum(row["run_us"] * (row.get("devices") or 1) for row in rows),
        ranks=len(rows),
    )


def describe_subject(report: Report) -> list[str]:
    """A title, and lines of detail."""
    subject = report.subject
    names = [PurePath(path).name or path for path in subject.paths]
    if subject.kind == "diff":
        return [" → ".join(names if len(set(names)) == 2 else subject.paths), *subject.summary]
    if len(set(subject.paths)) > 1:
        title = [f"{counted(len(names), 'trace')} in {PurePath(subject.paths[0]).parent}"]
    else:
        title = [names[0], *([counted(len(names), "process")] if len(names) > 1 else [])]
    if subject.rank is not None:
        title.append(f"rank {subject.rank}" + (f" of {subject.world_size}" if subject.world_size else ""))
    if subject.step is not None:
        title.append(f"step {subject.step} alone")
    typical = typical_steps(report)
    details = [_device(report, typical), _steps(report, typical), *subject.summary]
    return [" · ".join(title), *filter(None, [*details, *(layout.summary for layout in report.layouts.values())])]


def describe_limit(report: Report) -> str:
    """The verdict. A report that was saved without one has only its critical path to go by."""
    parts = table_rows(report, "critical_path")
    if report.subject.verdict or not parts or report.subject.on_host or "limits" in report.tables:
        return report.subject.verdict
    largest = max(parts, key=lambda row: row["time_us"])
    share = format_share(largest["time_us"], sum(row["time_us"] for row in parts))
    return f"The largest part of the critical path is {largest['part']}, with {share}."


def kind_of_step(label: str | None) -> str:
    """`decode` for `decode batch 4`."""
    return (label or "").partition(" ")[0]


def a_step(kind: str | None) -> str:
    """Such as `a decode step`, among steps of other kinds."""
    word = kind or "unlabelled"
    return f"{'an' if word[0] in 'aeiou' else 'a'} {word} step"


def typical_steps(report: Report) -> list[Row]:
    """The steps of the commonest kind, such as decode, without those that ran nothing."""
    time = report.subject.time_column
    steps = [row for row in table_rows(report, "steps") if row.get(time) != 0]
    kinds = Counter(kind_of_step(row["label"]) for row in steps)
    return [row for row in steps if kind_of_step(row["label"]) == kinds.most_common(1)[0][0]]


def _median_of(steps: list[Row], column: str) -> float | None:
    """Unknown unless most of the steps have it."""
    known = [row[column] for row in steps if row.get(column) is not None]
    return float(median(known)) if 2 * len(known) >= len(steps) > 0 else None


def _device(report: Report, typical: list[Row]) -> str:
    name = report.subject.device_name
    gpu = report.subject.gpu
    if gpu is None:
        return name or ""
    half = gpu.matrix_tflops.get("bf16") or gpu.matrix_tflops.get("fp16")
    compute = f"{half:,.0f} TFLOP/s at 16 bits, " if half else ""
    if (peak := _median_of(typical, "peak_tflops")) and not (half and abs(peak / half - 1) < 0.005):
        compute = f"{peak:,.{0 if peak > 99 else 1}f} TFLOP/s at this step's precisions, "
    return f"{name or 'Unnamed device'} · peaks of {gpu.name}: {compute}{gpu.memory_gb_per_s / 1000:.3g} TB/s"


def _steps(report: Report, typical: list[Row]) -> str:
    if not typical:
        return ""
    count = len({row["step"] for row in typical})
    in_all = len({row["step"] for row in table_rows(report, "steps")})
    steps = counted(count, f"{kind_of_step(typical[0]['label'])} step".strip()) + (
        f" (of {in_all:,})" if in_all > count else ""
    )
    figures: Row = {c: _median_of(typical, c) for c in ("elapsed_us", "tflops_per_s", "pct_mfu", "pct_modelled")}
    figures["upper_bound"] = any(row.get("upper_bound") for row in typical)
    if count > 1:
        parts = [f"{steps}, median {format_time(figures['elapsed_us'])}"]
    else:  # in a job the mean over the ranks, as the run is
        parts = [f"{steps} of {format_time(fmean(row['elapsed_us'] for row in typical))}"]
    if unprofiled_us := _median_of(table_rows(report, "run"), "unprofiled_step_us"):
        parts[0] += f", and {format_time(unprofiled_us)} without the profiler"
    if tokens_per_s := _median_of(typical, "tokens_per_s"):
        parts.append(f"{tokens_per_s:,.0f} tokens/s")
    if (figures["tflops_per_s"] or 0) >= 0.005:
        parts.append(f"{format_cell('tflops_per_s', figures)} TFLOP/s")
    if figures["pct_mfu"]:
        parts.append(
            f"MFU {format_cell('pct_mfu', figures)} ({format_cell('pct_modelled', figures)} of compute modelled)"
        )
    return " · ".join(parts)
