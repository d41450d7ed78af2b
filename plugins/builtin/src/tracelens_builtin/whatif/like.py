"""`--like`: the GPU times of another recording of the program."""

from collections.abc import Iterable
from statistics import fmean

import numpy as np
import pandas as pd

from tracelens_builtin.whatif.batches import Line
from tracelens_builtin.whatif.pairing import borrow
from tracelens_builtin.whatif.request import Request
from tracelens_core import Job, Notice, TracelensError
from tracelens_core.toolkit.replay import Scenario
from tracelens_core.toolkit.text import format_share

_MIN_MATCHED, _WELL_MATCHED = 0.2, 0.9
"""Shares of the GPU time. With less than the first, the other trace is of another program."""


def like_scenarios(request: Request, job: Job, other: Job, ranks: Iterable[int]) -> tuple[dict[int, Scenario], Notice]:
    if job.on_host or other.on_host:
        raise TracelensError("--like pairs GPU events, and one of the traces has none; tl diff compares such runs")
    scenarios, shares = {}, []
    for rank in ranks:
        subject = job.reports[rank].subject
        their_rank = rank if len(job.reports) > 1 else subject.rank
        their_rank = their_rank if their_rank in other.reports else min(other.reports)
        own, theirs = _events(job, rank), _events(other, their_rank)
        if (is_same_step := (theirs["step"] == subject.step) & theirs["sort"].isin(own["sort"].unique())).any():
            theirs = theirs[is_same_step]
        new_ns, share = borrow(own, theirs)
        if len(job.reports) > len(other.reports) == 1:  # its collectives include waiting, which the replay adds
            new_ns = np.where(own["is_collective"], own["ns"], new_ns)
        shares.append(share)
        scenarios[rank] = Scenario(borrowed_ns=new_ns)
        if request.batches and request.batch and share > _MIN_MATCHED:
            line = Line(*request.batches, request.batch)
            scenarios[rank] = Scenario(
                borrowed_ns=line.durations(own["ns"].to_numpy(float), new_ns, own["is_collective"].to_numpy()),
                host_factors=line.host_factors(job.replay.ranks[rank], other.replay.ranks[their_rank]),
            )
    host_changes = any(scenario.host_factors is not None for scenario in scenarios.values())
    return scenarios, _notice(request.other_name, fmean(shares), host_changes)


def _events(job: Job, rank: int) -> pd.DataFrame:
    return pd.DataFrame(job.extracts[rank].pairing.assign(ns=job.replay.durations_without_waiting(rank)))


def _notice(other_name: str, share_matched: float, host_changes: bool) -> Notice:
    message = f"{format_share(round(share_matched, 6), 1)} of the GPU time is work that {other_name} has too"
    if share_matched <= _MIN_MATCHED:
        raise TracelensError(f"--like: only {message}, so it is no trace of the same program")
    host = "The host's long work grows with the batch too" if host_changes else "The host's times stay as they are"
    is_sound = share_matched >= _WELL_MATCHED
    return Notice(code="like_matched", message=f"{message}. {host}.", severity="info" if is_sound else "warning")
