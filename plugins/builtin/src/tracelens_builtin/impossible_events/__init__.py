"""Events that cannot be true. They are set aside and listed, so that one bad timestamp cannot swamp a report."""

from collections import Counter
from dataclasses import replace

import numpy as np

from tracelens_builtin.impossible_events.overruns import find_overruns
from tracelens_builtin.impossible_events.times import impossible_times
from tracelens_core import UNTIMED, Kind, Notice, SetAside, Store, hookimpl
from tracelens_core.toolkit.text import cut_at_word

_MS = 10**6


@hookimpl
def check_store(store: Store) -> Store:
    reasons: dict[int, str] = {}
    for reason, rows in impossible_times(store).items():
        for row in np.sort(rows).tolist():
            reasons.setdefault(row, reason)
    found = [_set_aside(store, row, reason) for row, reason in reasons.items()]
    store = store.without(np.fromiter(reasons, np.intp))

    overruns = find_overruns(store)
    start = store.intervals.start
    for row in overruns.impossible.tolist():
        room = start.item(row + 1) - start.item(row)
        found.append(_set_aside(store, row, "runs far past the next event on its stream", room))

    notices = [_doubt(overruns.doubtful)] if overruns.doubtful else []
    if found:
        notices.append(_notice(found))
    return replace(store.without(overruns.impossible), set_aside=tuple(found), notices=(*store.notices, *notices))


def _set_aside(store: Store, row: int, reason: str, plausible_ns: int | None = None) -> SetAside:
    columns = store.intervals
    start, duration = columns.start.item(row), columns.duration.item(row)
    return SetAside(
        name=store.names[columns.name[row]],
        kind=Kind(columns.kind[row]),
        reason=reason,
        start_ns=None if start == UNTIMED else start,
        duration_ns=None if duration == UNTIMED else duration,
        plausible_ns=plausible_ns,
        correlation=columns.link.item(row),
    )


def _doubt(count: int) -> Notice:
    message = f"{count:,} of the GPU events end over 1 ms after a later one on their stream, and are kept as recorded."
    return Notice(code="overlapping_events", message=message, severity="warning")


def _notice(found: list[SetAside]) -> Notice:
    worst = max(found, key=lambda event: (event.kind.is_gpu, event.duration_ns or 0))
    reasons = "; ".join(f"{count:,}: {reason}" for reason, count in Counter(e.reason for e in found).items())
    recorded = f", recorded as {worst.duration_ns / _MS:,.3f} ms" if worst.duration_ns else ""
    return Notice(
        code="impossible_events",
        message=f"Set aside events that cannot be true ({reasons}), such as {cut_at_word(worst.name, 60)}{recorded}. "
        "They are in no figure; --table set_aside lists them.",
        severity="warning" if worst.kind.is_gpu else "info",
    )
