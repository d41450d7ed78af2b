"""What got slower and faster, and why."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import pandas as pd

from tracelens_builtin.diff import idle, ops, promises, timeline, waiting
from tracelens_builtin.diff.answer import describe_change
from tracelens_builtin.diff.deltas import COLUMNS, largest_first, with_deltas
from tracelens_builtin.diff.notices import notices_on
from tracelens_builtin.diff.sides import Sides, comparable
from tracelens_builtin.diff.timeline import unprofiled_steps
from tracelens_core import Layout, Report, Subject, Table
from tracelens_core.toolkit.text import module_class

_OUTSIDE = "(no module)"
_NEGLIGIBLE = 0.2
"""A change of less than this share of another explains little."""


def _layout(title: str, key: str, meaning: str, screen_rows: int = 0) -> Layout:
    brief = (key, "base_us", "new_us", "delta_us", "pct_delta", "noise")
    return Layout(title=title, columns={key: meaning, **COLUMNS}, brief=brief, screen_rows=screen_rows)


TOTAL = _layout("Total", "name", "GPU time, or without any the ops' time on the host.")
CATEGORIES = _layout("Categories", "category", "Their deltas sum to the total's.", 6)
RANGES = _layout("Your ranges", "name", "A range's name. The time is that of the work launched inside it.", 4)
CLASSES = _layout("Module classes", "module", "All instances' own time.", 4)
MODULES = _layout("Modules", "module", "A module's path. The time is its own.")


def compare(base: Report, new: Report, call_hook: Callable[..., Any]) -> Report:
    sides = comparable(base, new)
    level = sides.level

    def changes(name: str, layout: Layout, rows: pd.DataFrame) -> Table:
        key = next(iter(layout.columns))
        return Table(name, layout, largest_first(with_deltas(rows.rename(columns={"name": key}), sides.steps)))

    by_kernel = _has_ops(base) != _has_ops(new) and not _if_both_have_any(level("kernel")).empty
    is_opaque = _has_ops(base) > _has_ops(new) or any(notice.code == "cannot_judge" for notice in new.notices)
    communication = waiting.table(base, new, sides, call_hook)
    modules = _with_remainder(level("module"), level("total"))
    classes = modules.groupby(modules["name"].map(module_class)).sum(numeric_only=True, min_count=1).reset_index()
    ranges_layout = RANGES.model_copy(update={"screen_rows": 0}) if len(modules) else RANGES
    tables = [
        ops.table(level("kernel" if by_kernel else "op"), sides.steps, _waiting_ops(base, communication.frame)),
        timeline.table(level("timeline"), sides.steps),
        idle.table(base, new, sides),
        changes("diff", CATEGORIES, level("category")),
        communication,
        changes("diff_annotations", ranges_layout, _if_both_have_any(level("annotation"))),
        changes("diff_module_classes", CLASSES, classes),
        changes("diff_modules", MODULES, modules),
        changes("diff_total", TOTAL, level("total").assign(name=base.subject.time_name)),
        promises.table(base, new, sides, is_opaque),
    ]

    subject = Subject(kind="diff", paths=(_name(base), _name(new)), on_host=base.subject.on_host)
    report = Report(subject, list(dict.fromkeys(base.plugins + new.plugins)), list(notices_on(base, new, sides)))
    on_screen = _for_the_screen(sides)
    for table in tables:
        is_shown = table.name in on_screen
        report.add(table if is_shown else replace(table, layout=table.layout.model_copy(update={"screen_rows": 0})))
    summary = [
        *describe_change(report, sides.steps, unprofiled_steps(base, new)),
        promises.describe(report, sides),
        _devices(base, new) + sides.basis,
        "Only one side has ops, so their table compares kernels." if by_kernel else "",
    ]
    report.subject = subject.model_copy(update={"summary": tuple(line.strip() for line in summary if line)})
    return report


def _for_the_screen(sides: Sides) -> set[str]:
    """The tables that can explain the change. A list of ops says nothing of a loader's fix."""
    of_work = {"diff_ops", "diff", "diff_annotations", "diff_module_classes"}
    idle_us = sides.times("timeline", "idle")
    work_us = sides.times("total", "total")
    if not (idle_us and work_us):  # on a CPU
        return of_work
    idle_change = abs(idle_us[1] - idle_us[0])
    work_change = abs(work_us[1] - work_us[0])
    if work_change < _NEGLIGIBLE * idle_change:
        return {"diff_timeline", "diff_idle"}
    return of_work | {"diff_idle" if idle_change > _NEGLIGIBLE * work_change else "diff_timeline"}


def _has_ops(report: Report) -> bool:
    """A run in graphs, or one recorded without the host's ops, has only its kernels in common with one that has."""
    times = report.tables["ops"].groupby("origin")[report.subject.time_column].sum().drop("no launch", errors="ignore")
    return bool(2 * times.reindex(["op", "pseudo-op"]).sum() > times.sum())


def _waiting_ops(base: Report, communication: pd.DataFrame) -> set[str]:
    if communication.empty or communication["part"].iloc[communication["delta_us"].abs().argmax()] != "waiting":
        return set()
    return set(base.tables["ops"].query("category == 'communication'")["name"])


def _if_both_have_any(rows: pd.DataFrame) -> pd.DataFrame:
    """A side that did not record modules or ranges has not lost them."""
    return rows if rows["us_base"].notna().any() and rows["us_new"].notna().any() else rows.iloc[:0]


def _with_remainder(modules: pd.DataFrame, total: pd.DataFrame) -> pd.DataFrame:
    if (modules := _if_both_have_any(modules)).empty:
        return modules
    times = ["us_base", "us_new"]
    outside = total.assign(name=_OUTSIDE, **{side: (total[side] - modules[side].sum()).round(3) for side in times})
    return pd.concat([modules, outside[(outside[times] > 0).any(axis=1)]])


def _devices(base: Report, new: Report) -> str:
    before, after = (side.subject.device_name or "an unnamed device" for side in (base, new))
    return "" if before == after else f"{before} → {after}. "


def _name(report: Report) -> str:
    paths = report.subject.paths
    return paths[0] if len(set(paths)) == 1 else str(PurePath(paths[0]).parent)
