"""A CSV file per table. Text from a trace never becomes a formula."""

import csv
from pathlib import Path

from tracelens_core import Report
from tracelens_core.toolkit.cells import csv_cell, rows_of


def write_csv_files(report: Report, folder: Path) -> None:
    tables = {
        name: (list(frame.columns), rows_of(frame))
        for name, frame in report.tables.items()
        if not report.layouts[name].for_drawing
    }
    tables["notices"] = (["severity", "code", "message"], [notice.model_dump() for notice in report.notices])
    for name, (columns, rows) in tables.items():
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            lines = [columns, *([row[column] for column in columns] for row in rows)]
            csv.writer(file).writerows(map(csv_cell, line) for line in lines)
