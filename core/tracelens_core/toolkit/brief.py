"""The first screen as a small typed record, for scripts and agents."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel

from tracelens_core.pipeline.sharing import for_sharing
from tracelens_core.schema.report import Report
from tracelens_core.toolkit import plan_text
from tracelens_core.toolkit.breakdown import Breakdown, category_breakdown, run_breakdown
from tracelens_core.toolkit.contents import head_of, leading_tables
from tracelens_core.toolkit.headline import Row, run_facts, table_rows
from tracelens_core.toolkit.top_ops import top_ops
from tracelens_core.util.formatting import short_name
from tracelens_core.util.text import cut_at_word

_MAX_TEXT_LENGTH = 600
_TOP_OPS = 6


def _shortened(value: Any) -> Any:
    if isinstance(value, str):
        return cut_at_word(value, _MAX_TEXT_LENGTH)
    return round(value, 3) if isinstance(value, float) else value


Text = Annotated[str, AfterValidator(_shortened)]
Number = Annotated[float, AfterValidator(_shortened)]


class BriefFinding(BaseModel, use_attribute_docstrings=True):
    number: int
    kind: Text
    title: Text
    saving: str
    """In the screen's words."""
    saving_us: Number
    """The gain once the findings above are made."""
    per: Text
    """What its times are for, such as `a step`, `a decode step` or `once`; empty for a run without steps."""
    pct_saved: Number | None
    alone_us: Number | None
    """What it gains alone, likely between `alone_low_us` and `alone_high_us`."""
    alone_low_us: Number | None
    alone_high_us: Number | None
    effort: Text | None = None
    where: Text | None
    instance: str | None
    evidence: Text | None = None
    advice: Text | None = None


class Brief(BaseModel, use_attribute_docstrings=True):
    kind: str
    title: Text
    details: list[Text]
    verdict: Text
    warnings: list[Text]
    steps: Number | None = None
    run_us: Number | None = None
    run_parts_us: dict[Text, Number] | None = None
    """The critical path, which sums to the run."""
    categories_us: dict[Text, Number] | None = None
    """Over the run, and all ranks."""
    findings: list[BriefFinding] = []
    outcome: Text | None = None
    before_us: Number | None = None
    """The mean step of the commonest kind, or else the run."""
    after_us: Number | None = None
    """That, once all findings are made."""
    tables: dict[str, list[dict[str, Any]]]
    """Their first rows, without empty cells."""
    notes: list[Text]
    cut: list[str]
    """What was left out."""


def brief_of(report: Report, explained: int | None = 3) -> Brief:
    """It has every finding, but the evidence and advice of only so many."""
    report = for_sharing(report)
    head = head_of(report)
    shown = leading_tables(report) | ({"whatif": len(report.tables["whatif"])} if "whatif" in report.tables else {})
    tables = {name: table_rows(report, name)[:rows] for name, rows in shown.items()}
    plan: dict[str, Any] = {}
    if report.subject.kind in ("trace", "job"):
        tables = {"ops": top_ops(report, _TOP_OPS) if "ops" in report.tables else []} | tables
        plan = _run_and_plan(report, explained)
    cut = [
        f"{name} has {total:,} rows"
        for name, rows in tables.items()
        if (total := len(report.tables.get(name, ()))) > len(rows)
    ]
    if explained is not None and len(plan.get("findings", ())) > explained:
        cut.append(f"evidence and advice after finding {explained}")
    return Brief(
        kind=report.subject.kind,
        title=head.title,
        details=head.details,
        verdict=head.answer,
        warnings=[notice.message for notice in report.notices if notice.severity == "warning"],
        notes=[notice.message for notice in report.notices if notice.severity != "warning"],
        tables={name: [_cells(report, name, row) for row in rows] for name, rows in tables.items()},
        cut=cut,
        **plan,
    )


def _run_and_plan(report: Report, explained: int | None) -> dict[str, Any]:
    run = run_facts(report)
    kind = plan_text.commonest_kind(report)
    outcome = plan_text.outcome(report)
    return {
        "steps": run and run.steps,
        "run_us": run and run.us,
        "run_parts_us": _times(run_breakdown(report)),
        "categories_us": _times(category_breakdown(report)),
        "findings": [
            _finding(report, row, number, explained is None or number <= explained)
            for number, row in enumerate(table_rows(report, "findings"), 1)
        ],
        "outcome": plan_text.describe_outcome(report) if plan_text.has_plan(report) else None,
        "before_us": kind and kind["step_us"],
        "after_us": outcome and outcome[1],
    }


def _times(breakdown: Breakdown | None) -> dict[str, float] | None:
    return {part: us for part, us in breakdown.times_us.items() if us} if breakdown else None


def _finding(report: Report, row: Row, number: int, is_explained: bool) -> Row:
    return row | {
        "number": number,
        "saving": plan_text.describe_saving(report, row),
        **plan_text.savings_of(report, row)[0]._asdict(),
        "instance": plan_text.describe_instance(report, row) or None,
        **({} if is_explained else {"evidence": None, "advice": None}),
    }


def _cells(report: Report, table: str, row: Row) -> Row:
    """Those of the screen, and what says how far a rate can be trusted."""
    layout = report.layouts[table]
    columns = [*(layout.brief or layout.columns), *(column for column in ("upper_bound", "note") if row.get(column))]
    row = row | ({"name": short_name(row["name"])} if isinstance(row.get("name"), str) else {})
    return {column: _shortened(row[column]) for column in columns if row[column] is not None}
