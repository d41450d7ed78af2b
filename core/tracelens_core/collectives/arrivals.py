"""How long each rank of a job waited in each collective."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tracelens_core.collectives.clocks import ONE_SIDED, clock_leads
from tracelens_core.collectives.matching import match_calls
from tracelens_core.collectives.transfers import NONE, awaited_calls, pair_transfers
from tracelens_core.schema.collectives import TRANSFERS

_MIN_LATE_START = 0.5
"""Of a step. A rank whose recording began less late than this may really have been late for the step."""


def match_collectives(calls: pd.DataFrame, runs: pd.DataFrame, call_hook: Callable[..., Any]) -> pd.DataFrame:
    """Every rank's collectives, each with the `match` that its collective's rows share.

    `calls` has the columns of the table `collectives`, and `runs` those of `run`, each with a `rank`. These are added:

    | Column | Meaning |
    |---|---|
    | `time_ns` | From the last rank's arrival to the end |
    | `wait_ns` | From this rank's arrival to the last one's |
    | `awaited` | For a send or receive, the index of the call that had to begin before it could end, or -1 |
    | `slack_ns` | How long before its own arrival that call began |
    | `is_paired` | Another rank's part in it was found |
    | `unrecorded_ns` | Of the longest such wait, the part before the last rank had begun to record |
    | `is_artefact` | That part is so long that the wait is only for that rank's profiler to start |
    | `clock_ns` | How far this rank's clock is ahead of one that all ranks share |
    | `end_ns` | Its end on that clock, from the first call's start |
    | `trace_start_ns` | Its start on its own trace's clock |
    """
    if calls.empty:
        return calls
    whole = ["bytes", "group_size", "step", "sequence", "source", "destination"]
    calls = calls.astype(dict.fromkeys(whole, "Int64") | {"start_ns": np.int64})
    calls["duration_ns"] = duration = (calls["time_us"].astype(float) * 1000).round().astype(np.int64)
    calls["match"] = match_calls(calls)
    end = calls["start_ns"] - calls["start_ns"].min() + duration
    leads = clock_leads(calls)
    is_transfer = calls["name"].isin(TRANSFERS)
    if is_transfer.any():
        transfers = calls.assign(end=end, lane=calls.get("lane", 0))[is_transfer]
        partner = pair_transfers(transfers, leads, call_hook)
        second = partner[(partner.map(partner) == partner.index) & (partner < partner.index)]
        calls.loc[second.index, "match"] = calls["match"][second].to_numpy()
        leads = clock_leads(calls)
    match = calls["match"]
    is_one_sided = calls["name"].isin(ONE_SIDED)

    offset = calls["rank"].map(pd.Series(leads, dtype="Int64"))
    calls["clock_ns"] = offset.fillna(0).astype(np.int64)
    calls["end_ns"] = end = end - calls["clock_ns"]

    # With common ends, durations alone tell who came last. Without, it takes clocks that have been set.
    shortest = duration.groupby(match).transform("min")
    last_start = (end - duration).groupby(match).transform("max")
    last_end = end.groupby(match).transform("max")
    by_clock = is_one_sided & offset.notna().groupby(match).transform("all")
    calls["time_ns"] = (last_end - last_start).where(by_clock, shortest)
    calls["wait_ns"] = (last_start - end + duration).where(by_clock, duration - shortest)
    calls = calls.assign(awaited=NONE, slack_ns=0)
    if is_transfer.any():
        found = awaited_calls(calls[is_transfer], partner)
        since_ns = found["since_ns"].reindex(calls.index, fill_value=0)
        calls["awaited"] = found["awaited"].reindex(calls.index, fill_value=NONE)
        calls["slack_ns"] = (since_ns - duration).clip(lower=0)
        calls.loc[is_transfer, "time_ns"] = np.minimum(since_ns.where(since_ns > 0, duration), duration)
        calls.loc[is_transfer, "wait_ns"] = duration - calls["time_ns"]
    calls["is_paired"] = match.duplicated(keep=False) | (calls["awaited"] != NONE) | calls.index.isin(calls["awaited"])
    runs = runs.set_index("rank")
    calls["trace_start_ns"] = calls["start_ns"] - calls["rank"].map(runs["base_time_ns"].astype(np.int64))
    return _with_late_recordings(runs, calls)


def _with_late_recordings(runs: pd.DataFrame, calls: pd.DataFrame) -> pd.DataFrame:
    match = calls["match"]
    began_ns = runs["recorded_from_ns"].astype(np.int64).reindex(calls["rank"]).to_numpy()
    step_ns = 1000 * runs["step_us"].astype(float).fillna(runs["run_us"]).reindex(calls["rank"]).to_numpy()
    before_recording = calls["wait_ns"].groupby(match).transform("max") - (calls["start_ns"] - began_ns)
    unrecorded = before_recording.where(calls["wait_ns"] == 0, 0).clip(lower=0)
    return calls.assign(
        unrecorded_ns=unrecorded.groupby(match).transform("max"),
        is_artefact=(unrecorded > _MIN_LATE_START * step_ns).groupby(match).transform("any"),
    )
