"""A report as a workbook. Text from a trace never becomes a formula."""

import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from tracelens_builtin.exports.summary_sheet import Line, summary_lines
from tracelens_core import Report
from tracelens_core.toolkit.cells import as_text, is_number, printable, rows_of
from tracelens_core.toolkit.colours import colour_of, ink_on
from tracelens_core.toolkit.contents import filled_tables

MAX_ROWS = 1_048_575
_LARGEST_EXACT_NUMBER = 10**15 - 1
"""Excel keeps 15 digits, and would round a time in nanoseconds."""
_LONGEST_CELL = 32_767
_LONGEST_SHEET_NAME = 31
_NARROWEST = 8
_WIDEST = 60
_COLUMNS_HEADER = re.compile(rb".*?".join(b"<is><t>%s</t></is>" % word for word in (b"table", b"column", b"meaning")))


def write_workbook(report: Report, path: Path) -> None:
    try:
        with Workbook(str(path), {"constant_memory": True, "use_zip64": True, "tmpdir": str(path.parent)}) as book:
            _Book(book).fill(report)
    except FileCreateError as error:
        raise error.args[0] from error


def is_ours(path: Path) -> bool:
    """Ours end in the sheet of columns, with its text inline. One that the user has saved since has shared strings."""
    with suppress(BadZipFile, KeyError, EOFError, RuntimeError, zlib.error), ZipFile(path) as book:
        sheets = sum(name.startswith("xl/worksheets/sheet") for name in book.namelist())
        with book.open(f"xl/worksheets/sheet{sheets}.xml") as last_sheet:
            return "xl/sharedStrings.xml" not in book.namelist() and bool(_COLUMNS_HEADER.search(last_sheet.read(4096)))
    return False


class _Book:
    def __init__(self, book: Any) -> None:
        self._book = book
        self._title = book.add_format({"bold": True, "font_size": 14})
        self._bold = book.add_format({"bold": True})
        header = {"bold": True, "bg_color": "#DDE5F0", "bottom": 1}
        self._header = book.add_format(header)
        self._number_header = book.add_format(header | {"align": "right"})
        self._wrapped = book.add_format({"text_wrap": True, "valign": "top"})
        self._fraction = book.add_format({"num_format": "#,##0.000"})
        self._whole = book.add_format({"num_format": "#,##0"})
        self._taken = {"summary", "columns", "history"}  # Excel keeps the last for itself

    def fill(self, report: Report) -> None:
        self._summary(report)
        tables = filled_tables(report)
        for name, frame in tables.items():
            for first in range(0, len(frame), MAX_ROWS):
                self._sheet(self._free_name(name), list(frame.columns), rows_of(frame.iloc[first : first + MAX_ROWS]))
        meanings = [
            {"table": name, "column": column, "meaning": report.layouts[name].columns[column]}
            for name, frame in tables.items()
            for column in frame.columns
        ]
        self._sheet("Columns", ["table", "column", "meaning"], meanings)

    def _free_name(self, wanted: str) -> str:
        name = wanted[:_LONGEST_SHEET_NAME]
        number = 1
        while name in self._taken:
            number += 1
            name = f"{wanted[: _LONGEST_SHEET_NAME - len(str(number)) - 1]} {number}"
        self._taken.add(name)
        return name

    def _summary(self, report: Report) -> None:
        sheet = self._book.add_worksheet("Summary")
        sheet.set_column(0, 0, 44)
        sheet.set_column(1, 3, 21)
        sheet.set_column(4, 8, 36)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)
        styles = {"title": self._title, "bold": self._bold, "header": self._header}
        for number, line in enumerate(summary_lines(report)):
            for place, value in enumerate(line.values):
                self._write(sheet, number, place, value, self._summary_style(line, place) or styles.get(line.style))

    def _summary_style(self, line: Line, place: int) -> Any:
        if line.style == "header" and place in line.numeric_places:
            return self._number_header
        if line.category and place == 0:
            colour = colour_of(line.category)
            return self._book.add_format({"bg_color": colour, "font_color": ink_on(colour)})
        return self._wrapped if line.style == "wrapped" else None

    def _sheet(self, name: str, columns: list[str], rows: list[dict[str, Any]]) -> None:
        sheet = self._book.add_worksheet(name)
        for place, column in enumerate(columns):
            lengths = (len(f"{v:,.3f}" if is_number(v := row[column]) else as_text(v)) for row in rows[:200])
            sheet.set_column(place, place, min(max(_NARROWEST, len(column) + 2, *lengths) + 1, _WIDEST))
            self._write(sheet, 0, place, column, self._header)
        for number, row in enumerate(rows, 1):
            for place, column in enumerate(columns):
                self._write(sheet, number, place, row[column], None)
        sheet.freeze_panes(1, 1)
        sheet.autofilter(0, 0, len(rows), len(columns) - 1)

    def _write(self, sheet: Any, row: int, column: int, value: Any, style: Any) -> None:
        if isinstance(value, bool):
            sheet.write_boolean(row, column, value)
        elif isinstance(value, int) and abs(value) > _LARGEST_EXACT_NUMBER:
            sheet.write_string(row, column, str(value))
        elif is_number(value):
            sheet.write_number(row, column, value, self._whole if isinstance(value, int) else self._fraction)
        elif value is not None:
            text = printable(as_text(value))
            # XlsxWriter takes a string like this for its own rich-text XML.
            text += " " * (text.startswith("<r>") and text.endswith("</r>"))
            sheet.write_string(
                row, column, text if len(text) < _LONGEST_CELL else text[: _LONGEST_CELL - 2] + "…", style
            )
