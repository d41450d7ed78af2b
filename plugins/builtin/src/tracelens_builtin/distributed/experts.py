"""Experts run between two all-to-alls, and the second of those waits for the rank that was sent the most tokens."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from tracelens_builtin.distributed import stages
from tracelens_builtin.distributed.pipeline_advice import MIN_EXCESS, rescaled
from tracelens_core import Analysis, Finding, Job, Layout, Table
from tracelens_core.toolkit.collectives import TRANSFERS
from tracelens_core.toolkit.grouping import per_name, sum_by
from tracelens_core.toolkit.targets import assumed
from tracelens_core.toolkit.text import counted, format_time

WORK = Layout(
    title="Expert work",
    columns={
        "layer": "Its number among the rank's layers of experts.",
        "start_ns": "The start of its first kernel.",
        "end_ns": "The end of its last.",
        "compute_ns": "Their summed duration.",
        "event": "The id of the all-to-all that returns its results.",
    },
    for_drawing=True,
)
LAYOUT = Layout(
    title="Experts by layer",
    columns={
        "stage": "In a pipeline, the stage.",
        "layer": "Its number among the rank's layers of experts, from 0.",
        "count": "How often a rank ran it, forward or backward.",
        "mean_us": "The mean rank's compute between the layer's two all-to-alls.",
        "busiest_us": "The same for whichever rank of the group had most, each time.",
        "pct_excess": "How far that lies above the mean.",
        "gain_us": "Their difference, which even routing would take off the layer.",
        "busiest_rank": "The rank that had most in all.",
    },
)
_OF_OTHER_LAYERS = ("attention", "norm", "ssm")


def expert_work(analysis: Analysis) -> pd.DataFrame:
    """The rows of `WORK`. Ask through `analysis.once`."""
    calls = analysis.on_device.collectives
    if calls.empty or len(exchanges := calls[calls["name"] == "all_to_all"]) < 2:
        return pd.DataFrame()
    spans = _between(analysis, exchanges)
    spans = spans[_are_experts(spans, exchanges)]
    transfers_before = np.searchsorted(calls.index[calls["name"].isin(TRANSFERS)], exchanges.index[spans.index])
    # Layers are counted anew in each pass of each microbatch, and backwards in the backward pass.
    is_backward = spans["backward_ns"] > 0
    sweep = spans[["step"]].assign(is_backward=is_backward, transfers=transfers_before)
    layers = spans.groupby([(sweep != sweep.shift()).any(axis=1).cumsum(), spans["recompute_ns"] > 0])
    layer = layers.cumcount().where(~is_backward, layers.cumcount(ascending=False))
    return spans.assign(layer=layer, event=exchanges["id"].to_numpy()[spans.index])


def _between(analysis: Analysis, exchanges: pd.DataFrame) -> pd.DataFrame:
    """The compute that is launched between two all-to-alls of one step, by the index of the second among them."""
    work = analysis.work
    compute = work[work["activity"] == "compute"]
    closer = np.searchsorted(exchanges.index, compute.index)
    spans = compute.groupby(closer).agg(start_ns=("start_ns", "min"), end_ns=("end_ns", "max"), step=("step", "first"))
    category = compute["category"].astype("category")
    in_experts = per_name(compute["module"].astype(object).fillna("").astype("category"), _is_experts_module)
    parts = {
        "compute_ns": True,
        "gemm_ns": per_name(category, lambda name: "gemm" in name or name == "moe"),
        "named_ns": category.isin(["moe", "moe_gemm"]) | in_experts,
        "foreign_ns": category.isin(_OF_OTHER_LAYERS),
        "forward_ns": compute["pass"] == "forward",
        "backward_ns": compute["pass"].isin(["backward", "recompute"]),
        "recompute_ns": compute["pass"] == "recompute",
    }
    for column, is_part in parts.items():
        spans[column] = sum_by(closer, compute["duration_ns"] * np.asarray(is_part), len(exchanges) + 1)[spans.index]
    steps = work["step"][exchanges.index].to_numpy()
    return spans[spans.index.isin(1 + np.flatnonzero(steps[1:] == steps[:-1]))]


def _is_experts_module(path: str) -> bool:
    return "expert" in path.lower() and "shared" not in path.lower()


def _are_experts(spans: pd.DataFrame, exchanges: pd.DataFrame) -> pd.Series:
    """Mostly GEMMs, in one pass. Unless names tell, what came back is as large as what went out, and they alternate."""
    fits = (2 * spans["gemm_ns"] > spans["compute_ns"]) & (spans["foreign_ns"] == 0)
    fits &= (spans["forward_ns"] == 0) | (spans["backward_ns"] == 0)
    if (is_named := fits & (2 * spans["named_ns"] > spans["compute_ns"])).any():
        return is_named
    sizes = exchanges["bytes"].fillna(0).reset_index(drop=True)
    fits &= ((sizes == sizes.shift(1)) | (sizes == sizes.shift(2))).fillna(False).astype(bool)[spans.index]
    numbers = spans.index.to_series()[fits]
    is_second = numbers.groupby((numbers.diff() != 1).cumsum()).cumcount() % 2 == 1
    return fits & ~is_second.reindex(spans.index, fill_value=False)


def add_tables(analysis: Analysis) -> Iterator[Table]:
    if len(spans := analysis.once(expert_work)):
        yield Table("expert_work", WORK, spans)


def _across_ranks(job: Job) -> pd.DataFrame:
    """All ranks' rows of `WORK` whose all-to-all was matched, with its `match`, `mean_ns` and `most_ns`."""
    if (spans := job.stacked("expert_work")).empty:
        return spans
    spans = spans.merge(job.collectives[["rank", "id", "match"]], left_on=["rank", "event"], right_on=["rank", "id"])
    spans = spans[spans["match"].duplicated(keep=False)]
    of_call = spans.groupby("match")["compute_ns"]
    pipeline = job.once(stages.of_job)
    stage = spans["rank"].map(pipeline.ranks["stage"]) if pipeline else None
    return spans.assign(mean_ns=of_call.transform("mean"), most_ns=of_call.transform("max"), stage=stage)


def _by_layer(job: Job) -> pd.DataFrame:
    spans = job.once(_across_ranks).assign(count=1).astype({"stage": "Int64"})
    keys = ["stage", "layer"]
    of_ranks = spans.groupby([*keys, "rank"], dropna=False)[["count", "compute_ns", "mean_ns", "most_ns"]].sum()
    layers = of_ranks.reset_index().sort_values("compute_ns", kind="stable").groupby(keys, dropna=False)
    frame = layers.agg(count=("count", "max"), busiest_rank=("rank", "last"))
    frame[["mean_us", "busiest_us"]] = (layers[["mean_ns", "most_ns"]].mean() / 1000).round(3)
    frame["gain_us"] = (frame["busiest_us"] - frame["mean_us"]).round(3)
    return frame.assign(pct_excess=100 * frame["gain_us"] / frame["mean_us"]).reset_index()


def add_job_tables(job: Job) -> Iterator[Table]:
    if len(job.stacked("expert_work")):
        yield Table("expert_work", WORK, pd.DataFrame())
    if len(job.once(_across_ranks)):
        yield Table("experts", LAYOUT, job.once(_by_layer))


def unevenly_routed(job: Job) -> pd.DataFrame:
    """`_across_ranks`; or nothing if the routing is even, or if the busiest rank is about as slow in all else."""
    if (spans := job.once(_across_ranks)).empty or spans["most_ns"].sum() < (1 + MIN_EXCESS) * spans["mean_ns"].sum():
        return pd.DataFrame()
    by_rank = spans.groupby("rank")[["compute_ns", "mean_ns"]].sum()
    excess = by_rank["compute_ns"] / by_rank["mean_ns"] - 1
    busiest = excess.nlargest(1).index[0]
    group = spans.loc[spans["match"].isin(spans.loc[spans["rank"] == busiest, "match"]), "rank"].unique()
    other_ns = 1000 * job.stacked("timeline").groupby("rank")["compute_us"].sum()[group] - by_rank["compute_ns"][group]
    is_slow = other_ns[busiest] > (1 + max(excess[busiest] / 2, MIN_EXCESS)) * other_ns.mean()
    return pd.DataFrame() if is_slow else spans


def add_job_findings(job: Job) -> Iterator[Finding]:
    if (spans := job.once(unevenly_routed)).empty:
        return
    layers = job.once(_by_layer)
    worst = layers.nlargest(1, "gain_us").to_dict("records")[0]
    instance = spans.loc[[(spans["compute_ns"] - spans["mean_ns"]).idxmax()]].to_dict("records")[0]
    factors = spans["mean_ns"] / spans["compute_ns"]
    change, least, most = assumed(__name__, "even_work").changes(partial(rescaled, spans, factors))
    excess = layers["gain_us"].sum() / layers["mean_us"].sum()
    yield Finding(
        kind="expert_imbalance",
        title="Tokens are routed unevenly",
        where=f"layer {worst['layer']}" + ("" if pd.isna(worst["stage"]) else f" of stage {worst['stage']}"),
        evidence=f"Over {counted(len(layers), 'layer')}, the busiest rank's experts take {excess:.0%} longer than the "
        f"mean rank's, and the all-to-all waits for them; here {format_time(worst['busiest_us'])} against "
        f"{format_time(worst['mean_us'])}.",
        advice="Weight the balancing loss more (router_aux_loss_coef=0.01), cap the experts' capacity, or place busy "
        "experts on different ranks.",
        change=change,
        least=least,
        most=most,
        is_ceiling=True,
        rank=instance["rank"],
        start_ns=instance["start_ns"],
        end_ns=instance["end_ns"],
    )
