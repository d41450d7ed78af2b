"""`--json` and `--brief`"""

import sys
from dataclasses import replace

from tracelens_core import Report, View, to_json


def print_json(report: Report, view: View) -> None:
    if view.brief:
        from tracelens_core.toolkit.brief import brief_of  # slow to import: pydantic parses its docstrings

        sys.stdout.buffer.write(brief_of(report).model_dump_json().encode() + b"\n")
        return
    if view.table:
        tables = {name: rows.iloc[: view.top or None] for name, rows in report.tables.items() if name == view.table}
    else:
        tables = {name: rows for name, rows in report.tables.items() if not report.layouts[name].for_drawing}
    layouts = {name: report.layouts[name] for name in tables}
    sys.stdout.buffer.write(to_json(replace(report, tables=tables, layouts=layouts)))
