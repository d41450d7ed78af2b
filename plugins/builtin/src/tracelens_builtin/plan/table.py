"""The plan as a table."""

from collections.abc import Sequence

import pandas as pd

from tracelens_core import Layout, Planned, Table

LAYOUT = Layout(
    title="What to change first",
    columns={
        "kind": "The sort of problem.",
        "title": "The problem.",
        "saving_us": "What the simulated run gains, once the findings above it are made. In a job, on the mean rank.",
        "pct_span": "That, as a share of the run.",
        "alone_us": "What the run gains from this change alone.",
        "alone_low_us": "The low end of that, if the change goes as badly as such changes have.",
        "alone_high_us": "The high end.",
        "is_ceiling": "The saving is the most that can be had, and no forecast.",
        "effort": "A `setting` (a flag or one line), an `edit` (a few lines) or a `project` (days).",
        "once": "It is a cost of starting up, which later steps do not pay. Such savings are taken out first.",
        "where": "The Python function (with the line where it begins) and the module, or else the range or the op.",
        "evidence": "What the trace shows.",
        "advice": "What to try.",
        "start_ns": "The start of the instance to look at, on its trace's clock.",
        "end_ns": "Its end.",
        "on_rank": "In a job, the rank whose trace that is.",
    },
)
_AS_IN_THE_FINDING = ("kind", "title", "where", "evidence", "advice", "effort", "is_ceiling")


def findings_table(plan: Sequence[Planned], run_ns: float) -> Table:
    rows = [
        {column: getattr(planned.finding, column) for column in _AS_IN_THE_FINDING}
        | {
            "saving_us": planned.saving_ns / 1000,
            "pct_span": 100 * planned.saving_ns / run_ns,
            "alone_us": planned.alone_ns / 1000,
            "alone_low_us": planned.alone_low_ns / 1000,
            "alone_high_us": planned.alone_high_ns / 1000,
            "once": planned.finding.happens_once,
        }
        for planned in plan
    ]
    frame = pd.DataFrame(rows)
    for column, field in {"start_ns": "start_ns", "end_ns": "end_ns", "on_rank": "rank"}.items():
        frame[column] = pd.array([getattr(planned.finding, field) for planned in plan], "Int64")
    return Table("findings", LAYOUT, frame)
