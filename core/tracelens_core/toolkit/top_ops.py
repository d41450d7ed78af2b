"""The few ops that a first screen shows, each told apart from its neighbours."""

import re
from collections import defaultdict

from tracelens_core.schema.report import Report
from tracelens_core.toolkit.headline import Row, run_facts
from tracelens_core.util.formatting import rows_of, short_name

_CANDIDATES = 300
_WORD = re.compile(r"[A-Za-z_]\w*(?:<[\d, ]+>)?|\d+")
_LONGEST_MARK = 32


def top_ops(report: Report, count: int) -> list[Row]:
    """Rows of `ops`, by their time in the run. `pct_time` is a share of all ops' time in it, as in the categories."""
    time = report.subject.time_column
    run = run_facts(report)
    ops = report.tables["ops"]
    if run and "in_run_count" in ops:
        shares = 100 * ops["in_run_us"] / (ops["in_run_us"].sum() or 1)
        ops = ops.assign(**{time: ops["in_run_us"]}, count=ops["in_run_count"], pct_time=shares)
        ops = ops[ops["count"] > 0].sort_values(time, ascending=False, kind="stable")
    rows = _with_copies_folded(rows_of(ops.head(_CANDIDATES)), time)
    return _with_kernels_told_apart(rows[:count])


def _with_copies_folded(rows: list[Row], time: str) -> list[Row]:
    """Transfers that ran once each and differ only in size become one row."""
    alike: defaultdict[object, list[Row]] = defaultdict(list)
    for number, row in enumerate(rows):
        is_lone_copy = row["count"] == 1 and row["category"] in ("memcpy", "copy")
        route = row["shape"] if row["category"] == "memcpy" else None
        alike[(row["name"], row["category"], row["pass"], route) if is_lone_copy else number].append(row)
    folded = []
    for first, *others in alike.values():
        if others:
            sums = {column: sum(row.get(column) or 0 for row in (first, *others)) for column in (time, "pct_time")}
            shape = first["shape"] if first["category"] == "memcpy" else f"{len(others) + 1} sizes"
            rates = dict.fromkeys(["tflops_per_s", "tb_per_s", "pct_roofline", "note"])
            first = first | sums | rates | {"count": len(others) + 1, "shape": shape}
        folded.append(first)
    return sorted(folded, key=lambda row: -row[time])


def _with_kernels_told_apart(rows: list[Row]) -> list[Row]:
    """Kernels whose short names are the same get the first word in which their whole names differ."""
    namesakes: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows:
        namesakes[short_name(row["name"])].add(row["name"])

    def told_apart(name: str) -> str:
        short = short_name(name)
        if not (others := namesakes[short] - {name}):
            return name
        differs_at = max(_shared_length(name, other) for other in others)
        word = next((found[0] for found in _WORD.finditer(name) if found.end() > differs_at), "")
        return f"{short} [{word if len(word) <= _LONGEST_MARK else '…' + word[1 - _LONGEST_MARK :]}]"

    return [row | {"name": told_apart(row["name"])} for row in rows]


def _shared_length(name: str, other: str) -> int:
    return next((at for at, (a, b) in enumerate(zip(name, other, strict=False)) if a != b), min(len(name), len(other)))
