"""The rank that the others wait for. It is compared with the ranks that do the same work."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracelens_builtin.distributed import experts, stages
from tracelens_builtin.distributed.excess import excesses, op_name, work_of
from tracelens_builtin.distributed.pipeline_advice import MIN_EXCESS, compute_by_rank, rescaled
from tracelens_builtin.distributed.stages import Pipeline
from tracelens_core import Change, Finding, Job, Report
from tracelens_core.toolkit.arrivals import ONE_SIDED
from tracelens_core.toolkit.targets import assumed
from tracelens_core.toolkit.text import counted, format_ns, format_time

_MAX_STRAGGLERS = 4
_NEARLY_AS_LATE = 2 / 3
_LIMITING_PCT = 20
_CLEAR_RATIO, _CLEAR_DEVIATIONS = 3, 3
"""The others wait this many times as long as it does; or longer by this many standard deviations of chance."""


class _Cause(NamedTuple):
    place: str
    evidence: str
    advice: str
    is_work: bool = False


def add_job_findings(job: Job) -> Iterator[Finding]:
    pipeline = job.once(stages.of_job)
    if finding := (pipeline and _slower_than_its_stage(job, pipeline)) or _waits_least(job, pipeline):
        yield finding


def give_verdict(report: Report) -> str | None:
    """Or else the others' waiting would pass for communication."""
    if report.subject.kind != "job" or (findings := report.tables["findings"]).empty:
        return None
    first = findings.iloc[0]
    if first["kind"] != "straggler" or first["pct_span"] < _LIMITING_PCT:
        return None
    return f"Rank {first['on_rank']} limits the step: waiting for it costs the others {first['pct_span']:.0f}%."


def synchronising(job: Job) -> pd.DataFrame:
    """The matched calls that hold all their ranks up, and whether each `is_last`. A bubble is nobody's lateness."""
    if (calls := job.collectives).empty:
        return calls
    calls = calls[calls["match"].duplicated(keep=False) & ~calls["name"].isin(ONE_SIDED) & ~calls["is_artefact"]]
    if pipeline := job.once(stages.of_job):
        is_unplaced = calls["rank"].map(pipeline.ranks["stage"]).isna() & stages.is_small(calls)
        calls = calls[~calls["match"].isin(pipeline.waits["match"]) & ~is_unplaced]
    return calls.assign(is_last=(calls["wait_ns"] == 0) & (calls.groupby("match")["wait_ns"].transform("max") > 0))


def waits_by_rank(calls: pd.DataFrame) -> pd.DataFrame:
    """Of `synchronising` calls. `cost_us` is the part of a rank's waiting that had no compute beside it."""
    columns = ["waited_us", "cost_us", "times_last", "delay_us"]
    if calls.empty:
        return pd.DataFrame(columns=columns, dtype=float)
    waited = calls["wait_ns"] / 1000
    is_last = calls["is_last"]
    usual = waited.where(~is_last).groupby(calls["match"]).transform("median")
    parts = [waited, waited.clip(upper=calls["exposed_us"]), is_last, usual.where(is_last, 0)]
    return pd.concat(parts, axis=1, keys=columns).groupby(calls["rank"]).sum().round(3)


def _slower_than_its_stage(job: Job, pipeline: Pipeline) -> Finding | None:
    """A slow GPU makes its whole replica late into every collective, so only its own work gives it away."""
    compute_ns = compute_by_rank(pipeline)
    stage_of = pipeline.ranks["stage"]
    usual_ns = stage_of.map(compute_ns.groupby(stage_of).quantile(0.5, interpolation="lower")).astype(float)
    excess = (compute_ns / usual_ns - 1).dropna().nlargest(_MAX_STRAGGLERS)
    if excess.empty or excess.max() <= MIN_EXCESS:
        return None
    rank, *others = late = excess.index[excess >= _NEARLY_AS_LATE * excess.max()].tolist()
    peers = stage_of.index[stage_of.isin([stage_of[rank]])].drop(rank).tolist()
    routed = job.once(experts.unevenly_routed)
    extra_ns = excess[rank] * usual_ns[rank] * max(pipeline.ranks["steps"][rank], 1)
    if len(routed) and 2 * (routed["compute_ns"] - routed["mean_ns"])[routed["rank"] == rank].sum() > extra_ns / 2:
        return None
    blocks = pipeline.blocks[pipeline.blocks["rank"].isin(late)]
    factors = blocks["rank"].map(usual_ns / compute_ns)
    change, least, most = assumed(__name__, "even_work").changes(partial(rescaled, blocks, factors))
    cause = _cause(job, rank, peers, 0)
    longest = blocks[blocks["rank"] == rank].nlargest(1, "busy_ns").iloc[0]
    return Finding(
        kind="straggler",
        title=_title(rank, others),
        where=f"rank {rank}{cause.place}",
        evidence=f"It computes for {format_ns(compute_ns[rank])} a step, and other ranks of stage {stage_of[rank]} for "
        f"{format_ns(usual_ns[rank])}. {cause.evidence}",
        advice=cause.advice,
        change=change,
        least=least,
        most=most,
        rank=rank,
        start_ns=int(longest["start_ns"]),
        end_ns=int(longest["end_ns"]),
    )


def _waits_least(job: Job, pipeline: Pipeline | None) -> Finding | None:
    """Ranks that synchronise all take equally long, so the slowest is the one that waits least.

    Being last is not enough: a rank can be late only because it has waited for another.
    """
    calls = job.once(synchronising)
    if len(routed := job.once(experts.unevenly_routed)):
        calls = calls[~calls["match"].isin(routed["match"])]
    if calls.empty:
        return None
    waits = waits_by_rank(calls)
    if pipeline:
        waits["cost_us"] += pipeline.waits.groupby("rank")["bubble_ns"].sum().reindex(waits.index, fill_value=0) / 1000
    team = stages.linked_ranks(waits.index, calls["rank"], calls.groupby("match")["rank"].transform("first"))

    def peers_of(rank: int) -> list[int]:
        return list(team.index[team == team[rank]].drop(rank))

    least = (waits["cost_us"] - waits["cost_us"].groupby(team).transform("median")).nsmallest(_MAX_STRAGGLERS).index
    slack = pd.Series({rank: waits["cost_us"][peers_of(rank)].median() - waits["cost_us"][rank] for rank in least})
    savings = slack.clip(upper=waits["delay_us"][least]).sort_values(ascending=False, kind="stable")
    savings = savings[[savings[rank] > 0 and _is_no_chance(calls, rank, peers_of(rank)) for rank in savings.index]]
    if savings.empty:
        return None
    saving_us = float(savings.iloc[0])
    rank, *others = savings.index[savings >= _NEARLY_AS_LATE * saving_us].tolist()
    caused = calls[calls["match"].isin(calls.loc[calls["is_last"] & (calls["rank"] == rank), "match"])]
    longest = caused.iloc[int(caused["wait_ns"].argmax())]
    own = caused[(caused["match"] == longest["match"]) & (caused["rank"] == rank)].iloc[0]

    cause = _cause(job, rank, peers_of(rank), saving_us)
    evidence = (
        f"It is last into {counted(int(waits['times_last'][rank]), 'collective')}; rank {longest['rank']} "
        f"waits {format_ns(longest['wait_ns'])} in one. {cause.evidence}"
    )
    if 2 * longest["unrecorded_ns"] > longest["wait_ns"]:
        late = format_ns(longest["unrecorded_ns"])
        evidence += f" Its recording began {late} into that wait, so its profiler may be why."
    is_shared_out = cause.is_work and not pipeline
    return Finding(
        kind="straggler",
        title=_title(rank, others),
        where=f"rank {rank}{cause.place}",
        evidence=evidence,
        advice=cause.advice,
        # A stage that nobody waited for would take the bubble with it, so there the delay is taken at its word.
        change=None if pipeline else Change(punctual_ranks=(rank, *others)),
        least=_shared_out(job, waits, team) if is_shared_out else None,
        is_ceiling=not is_shared_out,
        saving_us=saving_us,
        rank=rank,
        start_ns=int(own["trace_start_ns"] - longest["wait_ns"]),
        end_ns=int(own["trace_start_ns"] + own["duration_ns"]),
    )


def _is_no_chance(calls: pd.DataFrame, rank: int, peers: list[int]) -> bool:
    """Ranks that are alike take turns at being last, and one of them always has a few more turns."""
    wait_ns = calls["wait_ns"].astype(float)
    own = wait_ns[calls["rank"] == rank].groupby(calls["match"]).sum()
    usual = wait_ns[calls["rank"].isin(peers)].groupby(calls["match"]).median().reindex(own.index)
    lead = usual - own
    return bool(usual.sum() > _CLEAR_RATIO * own.sum() or lead.sum() > _CLEAR_DEVIATIONS * np.sqrt((lead**2).sum()))


def _shared_out(job: Job, waits: pd.DataFrame, team: pd.Series) -> Change:
    """The straggler's extra work does not go, but is spread over its peers."""
    runs = job.stacked("run").set_index("rank").loc[waits.index]
    work_us = runs["run_us"] - waits["cost_us"]
    if not job.on_host:
        work_us = job.stacked("timeline").groupby("rank")["compute_us"].sum()[waits.index]
    factors = work_us.groupby(team).transform("mean") / work_us.where(work_us > 0)
    return rescaled(runs[["start_ns", "end_ns"]].rename_axis("rank"), factors, 1)


def _title(rank: int, others: list[int]) -> str:
    return f"The other ranks wait for rank {rank}" + (f" (and {', '.join(map(str, others))})" if others else "")


def _cause(job: Job, rank: int, peers: list[int], delay_us: float) -> _Cause:
    """From what the rank spends more on than the median of its peers, or from a finding that it alone has."""
    subject = job.reports[rank].subject
    category = excesses(job, work_of(job, "categories"), "category", subject.time_column, rank, peers)[0]
    idle = excesses(job, job.stacked("timeline").assign(part="idle"), "part", "idle_us", rank, peers)[0]
    alone = f"tl analyze {subject.paths[0]}"
    if category.us > max(idle.us, delay_us / 3):
        ops = work_of(job, "ops")
        op = excesses(job, ops[ops["category"] == category.name], "name", subject.time_column, rank, peers)[0]
        evidence = (
            f"It spends {format_time(category.own_us)} on {category.name} against the median rank's "
            f"{format_time(category.usual_us)} ({op} in that op)."
        )
        device = "its cores (taskset -cp PID)" if subject.on_host else "its GPU (nvidia-smi -q -d PERFORMANCE,CLOCK)"
        advice = f"Balance that work across the ranks; if it is equal, check {device}."
        return _Cause(f", {op_name(op.name)}", evidence, advice, is_work=True)
    own, usual = (job.reports[one].tables["findings"] for one in (rank, peers[0]))
    own = own[(2 * own["alone_us"] > delay_us) & ~own["kind"].isin(usual["kind"])]
    if len(own):
        finding = own.iloc[0]
        return _Cause(f", {finding['where']}", f"{finding['title']}: {finding['evidence']}", finding["advice"])
    if subject.on_host:
        return _Cause("", "The time lies outside its ops, as in Python or loading data.", f"See where: {alone}")
    if idle.us > delay_us / 3:
        evidence = (
            f"Its GPU is idle for {format_time(idle.own_us)} against the median rank's {format_time(idle.usual_us)}."
        )
        return _Cause(", on the host", evidence, f"See what its host was doing: {alone}")
    evidence = "Neither its work nor its idle time explains that, so it began late."
    return _Cause("", evidence, f"See what its host does before its first kernel, such as loading data: {alone}")
