"""Tell a collective's waiting for other ranks from its transfer. That takes its time on more than one rank."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from tracelens_builtin.diff import deltas
from tracelens_builtin.diff.sides import Sides
from tracelens_core import Job, Layout, Report, Table
from tracelens_core.toolkit.arrivals import match_collectives

LAYOUT = Layout(
    title="Communication",
    columns={
        "part": "`transfer` is from the last rank's arrival to the end, and `waiting` is before it. "
        "They are known for two jobs, or for two ranks of one job.",
        **deltas.COLUMNS,
    },
    brief=("part", "base_us", "new_us", "delta_us"),
)
_MOSTLY_MATCHED = 0.9
"""Of the collectives' time. The rest counts as transfer."""


def table(base: Report, new: Report, sides: Sides, call_hook: Callable[..., Any]) -> Table:
    rows = sides.rows
    communication = rows[(rows["level"] == "category") & (rows["name"] == "communication")]
    transfers = _transfers(base, new, call_hook) if len(communication) else None
    if transfers is None:
        return Table("diff_communication", LAYOUT, pd.DataFrame())

    parts = pd.DataFrame({"part": ["transfer", "waiting"]})
    for side, report, own in zip(("base", "new"), (base, new), transfers, strict=True):
        share = _share_of_transfer(report, own, by_step=sides.steps is not None)
        us = communication[f"us_{side}"].sum()
        parts[f"us_{side}"] = [us * share, us * (1 - share)]
    return Table("diff_communication", LAYOUT, deltas.with_deltas(parts, steps=None))


def _transfers(base: Report, new: Report, call_hook: Callable[..., Any]) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """For each side, its collectives' `step`, `us` of transfer on all ranks together, and `is_matched`."""
    if base.subject.kind == new.subject.kind == "job":
        sides = _of_job(base), _of_job(new)
    elif _are_ranks_of_one_job(base, new):
        job = Job({base.subject.rank or 0: base, new.subject.rank or 0: new})
        calls = match_collectives(job.stacked("collectives"), job.stacked("run"), call_hook)
        calls = calls.assign(us=calls["time_ns"] / 1000, is_matched=calls["match"].duplicated(keep=False))
        sides = calls[calls["rank"] == base.subject.rank], calls[calls["rank"] == new.subject.rank]
    else:
        return None
    are_matched = all(own["us"][own["is_matched"]].sum() > _MOSTLY_MATCHED * own["us"].sum() for own in sides)
    return sides if are_matched else None


def _of_job(report: Report) -> pd.DataFrame:
    collectives = report.tables["collectives"]
    return collectives.assign(us=collectives["time_us"] * collectives["ranks"], is_matched=collectives["ranks"] > 1)


def _are_ranks_of_one_job(base: Report, new: Report) -> bool:
    """Different ranks that were recorded at the same time."""
    ranks = {base.subject.rank, new.subject.rank} - {None}
    if len(ranks) < 2 or any("run" not in side.tables or side.tables["collectives"].empty for side in (base, new)):
        return False
    runs = pd.concat([side.tables["run"] for side in (base, new)])
    return bool((runs["base_time_ns"] + runs["start_ns"]).max() < (runs["base_time_ns"] + runs["end_ns"]).min())


def _share_of_transfer(report: Report, transfers: pd.DataFrame, by_step: bool) -> float:
    if by_step:
        means = report.tables["per_step"].query("level == 'category' and name == 'communication'")
        whole_us = (means["mean_us"] * means["steps"]).sum()
        transfers = transfers[transfers["step"].notna()]
    else:
        whole_us = report.tables["categories"].query("category == 'communication'")[report.subject.time_column].sum()
    return float(min(transfers["us"].sum() / whole_us, 1)) if whole_us else 1
