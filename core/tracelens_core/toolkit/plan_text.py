"""The plan in words, as every rendering gives it: per step where there are steps."""

from typing import NamedTuple

from tracelens_core.schema.report import Report
from tracelens_core.toolkit.headline import Row, a_step, run_facts, table_rows
from tracelens_core.util.text import format_ns, format_share, format_time

_HOST_KINDS = ("launch_bound", "host_stall")
_NEEDS_OTHERS = 0.5
"""A finding that gains less than this share of its saving alone depends on those above it."""
_MUCH = 0.25
"""Of its saving. A gain alone that differs by more is shown too."""
_ROUNDING = 0.005
_MIN_PCT_SAVED = 0.5
_ALONE = ("alone_us", "alone_low_us", "alone_high_us")


def has_plan(report: Report) -> bool:
    """Whether there is a plan to show, even an empty one. Without a GPU, finding nothing says nothing."""
    return "findings" in report.tables and (len(report.tables["findings"]) > 0 or not report.subject.on_host)


class Saving(NamedTuple):
    """A finding's figures as the screen gives them: for one step of one kind, or else for the run."""

    per: str
    """Such as `a step`, `a decode step` or `once`; empty for a run without steps."""
    saving_us: float
    alone_us: float | None
    alone_low_us: float | None
    alone_high_us: float | None
    pct_saved: float | None


def commonest_kind(report: Report) -> Row | None:
    """Its row of `step_kinds`: `kind steps step_us`. A report that was saved without that table has its mean step."""
    if kinds := table_rows(report, "step_kinds"):
        return kinds[0]
    run = run_facts(report)
    return {"kind": None, "steps": run.steps, "step_us": run.us / (run.steps or 1)} if run else None


def savings_of(report: Report, finding: Row) -> list[Saving]:
    """For each kind of step that gains, the commonest first."""
    kind = commonest_kind(report)
    if finding.get("once") or not kind:
        return [_scaled(finding, "once" if kind else "", 1, finding.get("pct_span"))]
    by_kind = _by_kind(report, finding)
    of_kinds = [
        _scaled(finding | own, a_step(row["kind"]), 1, _share(own["saving_us"], row["step_us"])) for row, own in by_kind
    ]
    if gaining := [saving for saving in of_kinds if (saving.pct_saved or 0) >= _MIN_PCT_SAVED]:
        return gaining
    steps = sum(row["steps"] for row in table_rows(report, "step_kinds") or [kind]) or 1
    mean_us = sum(row["step_us"] * (row["steps"] or 1) for row in table_rows(report, "step_kinds") or [kind]) / steps
    per = "" if not kind["steps"] else "a mean step" if len(table_rows(report, "step_kinds")) > 1 else "a step"
    return [_scaled(finding, per, 1 / steps, _share(finding["saving_us"] / steps, mean_us))]


def _by_kind(report: Report, finding: Row) -> list[tuple[Row, Row]]:
    """Each kind of step with the finding's figures for it. The range keeps its proportion to the gain alone."""
    findings = table_rows(report, "findings")
    number = findings.index(finding) + 1 if finding in findings else 0
    rows = {row["kind"]: row for row in table_rows(report, "step_savings") if row["finding"] == number}
    found = []
    for kind in table_rows(report, "step_kinds"):
        if row := rows.get(kind["kind"]):
            share = row["alone_us"] / finding["alone_us"] if finding["alone_us"] else 0
            found.append((kind, row | {end: share * finding[end] for end in ("alone_low_us", "alone_high_us")}))
    return found


def _scaled(finding: Row, per: str, factor: float, pct_saved: float | None) -> Saving:
    alone, low, high = (finding.get(column) and factor * finding[column] for column in _ALONE)
    return Saving(per, factor * finding["saving_us"], alone, low, high, pct_saved)


def _share(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None


def describe_saving(report: Report, finding: Row) -> str:
    """Such as `saves 3.20 ms a step (12.5%; 2.10 to 4.00 ms)`. The range is that of the gain alone."""
    first, *others = savings_of(report, finding)
    figures = finding | first._asdict()
    text = f"saves {'up to ' if finding.get('is_ceiling') else ''}{format_time(first.saving_us)} {first.per}".strip()
    share = format_share(first.pct_saved, 100) if first.pct_saved else ""
    if _needs_others(figures):
        text += f"{_bracketed(share)}, after the above"
    elif _differs_alone(figures):
        text += f"{_bracketed(share)}; alone {format_time(figures['alone_us'])}{_bracketed(_range(figures))}"
    else:
        text += _bracketed(share, _range(figures))
    return "; ".join([text, *(f"{format_time(other.saving_us)} {other.per}" for other in others[:1])])


def _bracketed(*parts: str) -> str:
    return f" ({'; '.join(filter(None, parts))})" if any(parts) else ""


def _range(finding: Row) -> str:
    """Empty if the ends read the same, or if "up to" says it all."""
    if not finding["alone_high_us"] or (finding.get("is_ceiling") and not finding["alone_low_us"]):
        return ""
    low = format_time(finding["alone_low_us"])
    high = format_time(finding["alone_high_us"])
    if low == high:
        return ""
    unit = " " + high.split()[-1]
    return f"{low.removesuffix(unit) if finding['alone_low_us'] else 0} to {high}"


def _differs_alone(finding: Row) -> bool:
    """Also where the range would not hold the saving."""
    if finding.get("alone_us") is None:
        return False
    saving = finding["saving_us"]
    low, high = (finding.get(end) or 0 for end in ("alone_low_us", "alone_high_us"))
    is_outside = low < high and not low * (1 - _ROUNDING) <= saving <= high * (1 + _ROUNDING)
    return bool(is_outside or abs(finding["alone_us"] - saving) > _MUCH * saving)


def describe_instance(report: Report, finding: Row) -> str:
    """Where its worst instance is, such as `step 3, run +12.5 ms`. That time is from the run's start."""
    rank = finding.get("on_rank") if report.subject.kind == "job" else None
    runs, steps = _rows_of_rank(report, "run", rank), _rows_of_rank(report, "steps", rank)
    if finding.get("start_ns") is None or len(runs) != 1 or runs[0].get("start_ns") is None:
        return ""
    parts = [] if rank is None else [f"rank {rank}"]
    begun = [row["step"] for row in steps if (row.get("start_ns") or 0) <= finding["start_ns"]]
    if begun and len(steps) > 1:
        parts.append(f"step {begun[-1]}")
    parts.append(f"run +{format_ns(max(finding['start_ns'] - runs[0]['start_ns'], 0))}")
    return ", ".join(parts)


def _rows_of_rank(report: Report, table: str, rank: int | None) -> list[Row]:
    return [row for row in table_rows(report, table) if rank is None or row.get("rank") == rank]


def outcome(report: Report) -> tuple[float, float] | None:
    """The commonest kind of step, or else the run: as it is, and once all findings that recur are made."""
    findings = [finding for finding in table_rows(report, "findings") if not finding.get("once")]
    if not findings or not (kind := commonest_kind(report)):
        return None
    if by_kind := table_rows(report, "step_savings"):
        saved_us = sum(row["saving_us"] for row in by_kind if row["kind"] == kind["kind"])
    else:
        saved_us = sum(savings_of(report, finding)[0].saving_us for finding in findings)
    return kind["step_us"], max(kind["step_us"] - saved_us, 0)


def describe_outcome(report: Report) -> str:
    """The step's time once all findings are made; or why there are none."""
    findings = table_rows(report, "findings")
    if not findings:
        unknown = next((notice.message for notice in report.notices if notice.code == "cannot_judge"), None)
        return unknown or "Nothing stands out in what this trace records."
    kind = commonest_kind(report)
    if not kind or not (times := outcome(report)):
        return ""
    recurring = [finding for finding in findings if not finding.get("once")]
    count = len(recurring)
    made = {1: "it", 2: "both"}.get(count, f"all {count}")
    if has_start_up := count < len(findings):
        made = "the first" if count == 1 else f"the first {count}"
    step = f"{kind['kind']} step" if kind["kind"] and table_rows(report, "step_savings") else "step"
    what = "the run" if not kind["steps"] else f"the {step}" if kind["steps"] == 1 else f"the mean {step}"
    before, after = map(format_time, times)
    line = f"After {made}, {what} takes {after} instead of {before}{', start-up aside' if has_start_up else ''}."

    first_of_host = next((n for n, finding in enumerate(recurring) if finding["kind"] in _HOST_KINDS), count)
    is_corrected = any(row.get("unprofiled_step_us") for row in table_rows(report, "run"))
    if not is_corrected and any(_needs_others(finding) for finding in recurring[first_of_host + 1 :]):
        line += " The profiler slowed the host."
    return line


def _needs_others(finding: Row) -> bool:
    return finding.get("alone_us") is not None and finding["alone_us"] < _NEEDS_OTHERS * finding["saving_us"]
