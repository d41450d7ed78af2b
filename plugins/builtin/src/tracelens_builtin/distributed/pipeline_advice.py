"""What would shrink a pipeline's bubble: smaller microbatches, and even stages."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from tracelens_builtin.distributed import bubble, stages
from tracelens_builtin.distributed.excess import excesses, op_name, work_of
from tracelens_builtin.distributed.stages import Pipeline
from tracelens_core import Analysis, Change, Finding, Job
from tracelens_core.toolkit.collectives import HeadStarts, Rescaling
from tracelens_core.toolkit.targets import assumed
from tracelens_core.toolkit.text import format_ns, format_time

MIN_EXCESS = 0.05
"""Of the usual work. GPUs of one kind differ by a few percent."""
_MAX_OPS_NAMED = 2


def add_findings(analysis: Analysis) -> Iterator[Finding]:
    """One rank cannot see why the others keep it waiting, so the gain is a ceiling."""
    if pipeline := analysis.once(stages.of_trace):
        (waits,) = _waits_by_rank(pipeline, block_ns=0).values()
        share = assumed(__name__, "smaller_microbatches").expected
        yield _bubble_finding(pipeline, _shorter_waits(waits, share, analysis.on_host))


def add_job_findings(job: Job) -> Iterator[Finding]:
    if not (pipeline := job.once(stages.of_job)):
        return
    waits = _waits_by_rank(pipeline, _smaller_block_ns(job, pipeline))
    changes = [
        Change(of_ranks={rank: _shorter_waits(own, share, job.on_host) for rank, own in waits.items()})
        for share in assumed(__name__, "smaller_microbatches")
    ]
    yield _bubble_finding(pipeline, *changes)
    if pipeline.is_whole:
        yield from _imbalance(job, pipeline)


def _waits_by_rank(pipeline: Pipeline, block_ns: pd.Series | int) -> dict[int, np.ndarray]:
    """As records, which are quicker than a frame for each of hundreds of ranks.

    `shrinks_ns` is the part of a wait that is its rank's filling and draining; all of it where that cannot be told.
    """
    waits = pipeline.waits
    rows = bubble.by_rank(pipeline)
    share = (1 - rows["uneven_us"] / rows["bubble_us"]).fillna(1)
    waits = waits[["rank", "id", "trace_start_ns", "duration_ns", "is_seen"]].assign(
        shrinks_ns=waits["bubble_ns"] * waits["rank"].map(share), block_ns=block_ns
    )
    records = waits.to_records(index=False)
    of_ranks = waits.groupby("rank").indices
    return {rank: records[of_ranks.get(rank, [])] for rank in pipeline.ranks.index}


def _smaller_block_ns(job: Job, pipeline: Pipeline) -> pd.Series:
    """For each wait, the pass that it awaited or the rank's own usual pass of that kind, whichever is shorter; or 0."""
    waits = pipeline.waits
    blocks = pipeline.blocks.sort_values("start_ns")[["rank", "start_ns", "pass", "busy_ns"]]
    linked = waits[waits["awaited"] >= 0]
    awaited = job.collectives.loc[linked["awaited"], ["rank", "trace_start_ns"]].set_index(linked.index)
    awaited = awaited.sort_values("trace_start_ns")
    made = pd.merge_asof(awaited, blocks, left_on="trace_start_ns", right_on="start_ns", by="rank")
    usual_ns = blocks.groupby(["rank", "pass"])["busy_ns"].median()
    own_ns = usual_ns.reindex(pd.MultiIndex.from_arrays([waits["rank"][awaited.index], made["pass"]]))
    smaller_ns = np.minimum(made["busy_ns"].to_numpy(float), own_ns.to_numpy(float))
    # Where the last stage closes a ring with the first, all stages between them shift it.
    stage_of = pipeline.ranks["stage"].astype(float)
    hops = (awaited["rank"].map(stage_of) - linked["rank"].map(stage_of)).abs().fillna(1)
    return (hops * pd.Series(smaller_ns, awaited.index)).reindex(waits.index).fillna(0)


def _shorter_waits(waits: np.ndarray, share: float, on_host: bool) -> Change:
    """With half the microbatch, a stage can begin when the one before it has done half of what it did before.

    Where that stage is not here, the wait itself is shortened.
    """
    head_starts = HeadStarts(waits["id"], share * waits["block_ns"]) if waits["block_ns"].any() else None
    unseen = waits[~waits["is_seen"]]
    gone_ns = (share * unseen["shrinks_ns"]).astype(np.int64)
    if on_host:
        ends = unseen["trace_start_ns"] + unseen["duration_ns"]
        return Change(host_starts_ns=ends - gone_ns, host_ends_ns=ends, head_starts=head_starts)
    return Change(events=unseen["id"], durations_ns=unseen["duration_ns"] - gone_ns, head_starts=head_starts)


def _bubble_finding(
    pipeline: Pipeline, change: Change, least: Change | None = None, most: Change | None = None
) -> Finding:
    schedule = pipeline.schedule
    described = bubble.describe(schedule)
    is_alone = len(pipeline.ranks) == 1
    pct = 100 * pipeline.waits["bubble_ns"].sum() / max(pipeline.ranks["run_ns"].sum(), 1)
    evidence = f"{'This stage waits' if is_alone else 'The stages wait'} for {pct:.1f}% of the run"
    if schedule.microbatches and schedule.pct_bubble is not None:
        doubled = schedule._replace(microbatches=2 * schedule.microbatches)
        evidence += (
            f"; theory gives {schedule.pct_bubble:.1f}% for {schedule.microbatches} microbatches, "
            f"and {doubled.pct_bubble:.1f}% for {doubled.microbatches}"
        )
    setting = f"n_microbatches={2 * schedule.microbatches}" if schedule.microbatches else "n_microbatches"
    interleaving = "twice the chunks" if schedule.chunks > 1 else "two chunks (ScheduleInterleaved1F1B)"
    longest = pipeline.waits.nlargest(1, "bubble_ns")
    start_ns, duration_ns, rank = (int(longest[column].sum()) for column in ("trace_start_ns", "duration_ns", "rank"))
    return Finding(
        kind="pipeline_bubble",
        title="The pipeline fills and drains",
        where=f"the schedule ({described})" if described else "its sends and receives",
        evidence=f"{evidence}.",
        advice=f"Split the same batch into twice the microbatches ({setting}), or give each rank {interleaving}.",
        change=change,
        least=least,
        most=most,
        is_ceiling=not pipeline.is_whole,
        effort="setting",
        rank=None if is_alone else rank,
        start_ns=start_ns,
        end_ns=start_ns + duration_ns,
    )


def compute_by_rank(pipeline: Pipeline) -> pd.Series:
    """In the microbatches of one step, in nanoseconds."""
    blocks = pipeline.blocks
    return blocks.groupby("rank")["compute_ns"].sum() / blocks.groupby("rank")["step"].nunique(dropna=False)


def rescaled(blocks: pd.DataFrame, factors: pd.Series, share: float) -> Change:
    """A change that goes a share of the way to each block's factor. The blocks have `rank start_ns end_ns`."""
    blocks = blocks.assign(factor=1 + share * (factors.fillna(1) - 1)).sort_values("start_ns")
    of_ranks = {
        int(str(rank)): Change(
            rescaling=Rescaling(*(own[name].to_numpy() for name in ("start_ns", "end_ns", "factor")))
        )
        for rank, own in blocks.groupby("rank")
    }
    return Change(of_ranks=of_ranks)


def _imbalance(job: Job, pipeline: Pipeline) -> Iterator[Finding]:
    """A stage's work is that of its typical rank, so one slow GPU does not make it heavy."""
    stage_of = pipeline.ranks["stage"]
    compute_ns = compute_by_rank(pipeline)
    by_stage = compute_ns.groupby(stage_of).quantile(0.5, interpolation="lower")
    even_ns = by_stage.mean()
    if by_stage.max() <= (1 + MIN_EXCESS) * even_ns:
        return
    heavy = int(by_stage.nlargest(1).index[0])
    rank = int((compute_ns[stage_of == heavy] - by_stage[heavy]).abs().nsmallest(1).index[0])
    others = stage_of.index[stage_of != heavy].tolist()
    blocks = pipeline.blocks
    factors = blocks["rank"].map(stage_of.map(even_ns / by_stage.where(by_stage > 0))).astype(float)
    change, least, most = assumed(__name__, "even_work").changes(partial(rescaled, blocks, factors))
    longest = blocks[blocks["rank"] == rank].nlargest(1, "busy_ns").iloc[0]
    ends = {0: "the first", len(by_stage) - 1: "the last"}
    yield Finding(
        kind="stage_imbalance",
        title=f"Stage {heavy} has the most work",
        where=f"{ends.get(heavy, 'a middle')} stage, rank {rank}",
        evidence=f"It computes for {format_ns(by_stage[heavy])} a step, and the mean stage for {format_ns(even_ns)}. "
        + _what_it_has(job, rank, others),
        advice=f"Move {1 - even_ns / by_stage[heavy]:.0%} of its work to the lighter stages, as whole layers "
        "(split_spec, or the layers that you give each PipelineStage).",
        change=change,
        least=least,
        most=most,
        is_ceiling=True,
        rank=rank,
        start_ns=int(longest["start_ns"]),
        end_ns=int(longest["end_ns"]),
    )


def _what_it_has(job: Job, rank: int, others: list[int]) -> str:
    time = job.reports[rank].subject.time_column
    ops = work_of(job, "ops")
    ops = ops.assign(call=(ops["name"].map(op_name) + " " + ops["shape"].fillna("").astype(str)).str.strip())
    found = excesses(job, ops, "call", time, rank, others)
    lacking = [excess for excess in found if excess.us > 0 and not excess.usual_us]
    if 3 * sum(excess.us for excess in lacking) > sum(max(excess.us, 0) for excess in found):
        named = " and ".join(f"{own.name} ({format_time(own.us)})" for own in lacking[:_MAX_OPS_NAMED])
        return f"Most stages lack its {named}."
    counts = {excess.name: excess.us for excess in excesses(job, ops, "call", "count", rank, others)}
    how = "more calls of" if counts.get(found[0].name, 0) > 0 else "slower calls of"
    return f"It has {how} {found[0].name}: {found[0]} in all."
