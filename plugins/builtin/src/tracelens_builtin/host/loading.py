"""Findings on data loading."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from tracelens_builtin.host.division import in_the_run
from tracelens_builtin.host.evidence import describe, is_worth_describing
from tracelens_builtin.host.intervals import on_critical_path, split, total_ns
from tracelens_builtin.host.workers import fetches, restarts
from tracelens_core import Analysis, Finding
from tracelens_core.toolkit import causes
from tracelens_core.toolkit.targets import assumed
from tracelens_core.toolkit.text import format_ns

_MIN_WORKERS = 4
_MAX_WORKERS = 16
_SLOW_FIRST_FACTOR = 4
"""A first batch that takes so many times as long as the longest of the others waited for its workers to start."""
_WAITING = re.compile(r"(?i)data.?load|acquire|poll|wait|\Acu|\Ahip")
"""Names that are not the loader's work, but the wait for it."""


def add_findings(analysis: Analysis) -> Iterator[Finding]:
    by_cause = analysis.once(in_the_run)
    loading = by_cause["data_loading"]
    on_workers = fetches(analysis, from_workers=True)
    if len(on_workers) or len(fetches(analysis, from_workers=False)):
        preparing, fetching = split(loading, analysis.once(causes.marked_loading))
        has_workers = 2 * total_ns(split(fetching, on_workers)[1]) > total_ns(fetching)
        parts = [(_too_few_workers if has_workers else _no_workers, fetching), (_preparing, preparing)]
    else:
        parts = [(_unknown_loader, loading)]
    for finding, intervals in [*parts, (_restarting, by_cause["restarting_workers"])]:
        if is_worth_describing(analysis, intervals):
            yield finding(analysis, intervals)


def _no_workers(analysis: Analysis, intervals: pd.DataFrame) -> Finding:
    advice = f"Load in worker processes: DataLoader(..., {_arguments(analysis, intervals)})."
    return _moved_to_workers(analysis, intervals, _title(analysis), advice)


def _unknown_loader(analysis: Analysis, intervals: pd.DataFrame) -> Finding:
    advice = f"Raise num_workers, as in DataLoader(..., {_arguments(analysis, intervals)}, persistent_workers=True)."
    finding = _moved_to_workers(analysis, intervals, _title(analysis), advice)
    if analysis.once(causes.marked_loading).empty:
        return replace(finding, evidence=f"{finding.evidence} Each ends with a batch's upload.")
    return finding


def _preparing(analysis: Analysis, intervals: pd.DataFrame) -> Finding:
    advice = "Move that work into the Dataset or its collate_fn, where the DataLoader's workers do it."
    title = "Each batch is worked on between its fetch and its upload"
    return replace(_moved_to_workers(analysis, intervals, title, advice), effort="edit")


def _moved_to_workers(analysis: Analysis, intervals: pd.DataFrame, title: str, advice: str) -> Finding:
    finding, dominant = describe(analysis, intervals, "data_loading", title, assumed(__name__, "first_workers"))
    if dominant and not _WAITING.search(dominant):
        advice += f" Speed up {dominant} if cores are short."
    return replace(finding, advice=advice, effort="setting")


def _arguments(analysis: Analysis, intervals: pd.DataFrame) -> str:
    workers = min(max(_speed_up_needed(analysis, intervals), _MIN_WORKERS), _MAX_WORKERS)
    return f"num_workers={workers}" if analysis.on_host else f"num_workers={workers}, pin_memory=True"


def _too_few_workers(analysis: Analysis, intervals: pd.DataFrame) -> Finding:
    """The trace shows neither the workers nor the cores that are free, so only the most can be told."""
    finding = describe(analysis, intervals, "data_loading", _title(analysis), assumed(__name__, "more_workers")).finding
    advice = (
        f"Raise num_workers {_speed_up_needed(analysis, intervals)}-fold if cores allow, or preprocess ahead of time."
    )
    first_ns, *later_ns = fetches(analysis, from_workers=True)["duration_ns"]
    if later_ns and first_ns > _SLOW_FIRST_FACTOR * max(later_ns):
        advice += f" The first batch took {format_ns(first_ns)}: set persistent_workers=True."
    return replace(finding, advice=advice, effort="setting", is_ceiling=True)


def _restarting(analysis: Analysis, intervals: pd.DataFrame) -> Finding:
    title = "The loader's workers start anew in each epoch"
    finding = describe(analysis, intervals, "data_loading", title, assumed(__name__, "persistent_workers")).finding
    epochs = analysis.once(restarts)
    return replace(
        finding,
        advice="Keep them: DataLoader(..., persistent_workers=True).",
        effort="setting",
        # One restart does not tell how many steps share its cost.
        happens_once=bool((analysis.run.within(epochs["start_ns"], epochs["end_ns"]) > 0).sum() < 2),
    )


def _title(analysis: Analysis) -> str:
    return "The ops wait for data" if analysis.on_host else "The GPU waits for data"


def _speed_up_needed(analysis: Analysis, intervals: pd.DataFrame) -> int:
    """For batches to come as fast as the rest of the step can take them."""
    rest_ns = analysis.run.ns - total_ns(on_critical_path(analysis, intervals))
    return max(math.ceil(analysis.run.ns / max(rest_ns, 1)), 2)
