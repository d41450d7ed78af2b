"""One HTML file that needs nothing else. Jinja escapes all text, and the page's policy forbids any request."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from tracelens_builtin.html.figures import (
    bars,
    limits,
    memory,
    modules,
    pipeline,
    plan,
    roofline,
    tables,
    timeline,
    whatif,
)
from tracelens_builtin.html.figures.layout import cut
from tracelens_core import Report
from tracelens_core.toolkit.breakdown import category_breakdown, run_breakdown
from tracelens_core.toolkit.cells import printable
from tracelens_core.toolkit.colours import colour_of, ink_on
from tracelens_core.toolkit.contents import head_of
from tracelens_core.toolkit.plan_text import describe_outcome
from tracelens_core.toolkit.text import counted, format_share, format_time

_MAX_BYTES = 4_500_000
"""The page must stay under 5 MB. The rest is for the tables' headings and their columns' meanings."""
_MAX_TABLE_BYTES = 2_600_000
_MAX_NOTICES = 50
_STYLES = ("page", "charts", "pipeline", "tables")
_SCRIPTS = (
    *("units", "tips", "memory", "sorting", "filtering", "table_keys", "links"),
    *("timeline_data", "timeline_canvas", "timeline_gestures", "timeline"),
)


def write_page(report: Report, path: Path) -> None:
    """The figures are bounded, and the tables get the room that they leave."""
    content = _frame() | _figures(report)
    room = _MAX_BYTES - len(_template().render(content, tables=[]).encode())
    whole_tables = tables.whole_tables(report, min(room, _MAX_TABLE_BYTES), content["gaps"])
    page = _template().render(content, tables=whole_tables)
    path.write_text(page, encoding="utf-8")


def _figures(report: Report) -> dict[str, Any]:
    outcome = describe_outcome(report)
    warnings = [notice.message for notice in report.notices if notice.severity == "warning"]
    notes = [notice.message for notice in report.notices if notice.severity != "warning" and notice.message != outcome]
    clock = timeline.timeline(report)
    gaps = clock["gaps"] if clock else {}
    top_ops = tables.ranked_ops(report)
    return {
        "head": head_of(report),
        "warnings": warnings[:_MAX_NOTICES],
        "run": run_breakdown(report),
        "gains": limits.gains(report),
        "plan": plan.plan(report),
        "whatif": whatif.what_if(report),
        "memory": memory.curves(report),
        "memory_leads": report.subject.kind == "memory",
        "leading": tables.first_rows_of_tables(report),
        "pipeline": pipeline.picture(report),
        "timeline": clock,
        "gaps": gaps,
        "top_idle": tables.top_idle_table(report, gaps),
        "plots": bars.plots(report),
        "categories": category_breakdown(report),
        "top_ops": tables.top_ops_table(report, top_ops),
        "roofline": roofline.roofline(report, top_ops),
        "modules": modules.module_tree(report),
        "notes": notes[:_MAX_NOTICES],
    }


def _frame() -> dict[str, Any]:
    assets = files(__package__) / "assets"
    style = "".join((assets / "styles" / f"{name}.css").read_text("utf-8") for name in _STYLES)
    script = '"use strict";\n' + "".join((assets / "scripts" / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return {"style": Markup(style), "script": Markup(script), "script_hash": Markup(script_hash)}


@cache
def _template() -> Template:
    loader = PackageLoader(__package__, "assets/templates")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.globals.update(share=format_share, counted=counted)
    environment.filters.update(cut=cut, time=format_time, colour=colour_of, ink=ink_on, percent=_percent)
    environment.filters.update(printable=printable)
    return environment.get_template("page.j2")


def _percent(share: float) -> str:
    return f"{100 * share:.2f}%"
