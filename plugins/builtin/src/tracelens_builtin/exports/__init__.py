"""A report's tables as files: a workbook, JSON, and a folder of CSV files."""

from collections.abc import Iterator
from pathlib import Path

from tracelens_builtin.exports.csv_files import write_csv_files
from tracelens_core import Output, Results, hookimpl, to_json
from tracelens_core.toolkit.files import begins_with

_REPORT = rb'(?:\xef\xbb\xbf)?\{\s*"schema_version":\s*\d+,\s*"subject":\s*\{\s*"kind":\s*"\w+",\s*"paths":'


@hookimpl
def add_outputs() -> Iterator[Output]:
    yield Output(suffix=".xlsx", write=_workbook, is_ours=_is_our_workbook)
    yield Output(suffix=".json", write=_json, is_ours=begins_with(_REPORT))
    yield Output(suffix="/", write=lambda results, folder: write_csv_files(results.report, folder))


def _workbook(results: Results, path: Path) -> None:
    from tracelens_builtin.exports.workbook import write_workbook  # slow to import

    write_workbook(results.report, path)


def _is_our_workbook(path: Path) -> bool:
    from tracelens_builtin.exports.workbook import is_ours

    return is_ours(path)


def _json(results: Results, path: Path) -> None:
    path.write_bytes(to_json(results.report))
