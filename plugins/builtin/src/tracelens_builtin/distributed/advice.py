"""Findings on one rank's collectives: those that could hide behind compute, and those that are far too slow."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tracelens_builtin.distributed import stages
from tracelens_builtin.distributed.collectives import bus_factors
from tracelens_builtin.distributed.experts import expert_work
from tracelens_core import Analysis, Change, Finding
from tracelens_core.toolkit.collectives import TRANSFERS, UNKNOWN
from tracelens_core.toolkit.grouping import distinct, sum_by
from tracelens_core.toolkit.intervals import exposed
from tracelens_core.toolkit.places import where_calls_are
from tracelens_core.toolkit.targets import assumed
from tracelens_core.toolkit.text import counted, format_ns

_LARGE_MESSAGE_BYTES = 4_000_000
"""Below this, latency limits a collective and not the link."""
_MODEST_LINK_GB_PER_S = 10
"""The bus bandwidth of a 100 Gbit network or of PCIe 3. The saving assumes no more."""
_FAR_BELOW = 0.5
"""Of that bandwidth. Protocols and sharing can cost a healthy link up to half."""
_QUICK_QUANTILE = 0.1
"""Calls this quick are taken not to have waited. The very quickest may be a fluke."""
_MOSTLY_BACKWARD = 4
"""Tensor parallelism reduces about as much in both passes. This many times as much in backward is gradients."""

_LABELS = {UNKNOWN: "communication"} | dict.fromkeys(TRANSFERS, "sending and receiving")
_OVERLAP_GRADIENTS = (
    "Begin it sooner (DistributedDataParallel(model, bucket_cap_mb=10)), reduce less often (with model.no_sync():), "
    "or give each rank more work."
)
_IN_TRAINING = {
    "all_reduce": "It is tensor parallelism's: overlap it with its GEMM "
    "(torch._inductor.config._micro_pipeline_tp = True, under torch.compile), or use fewer ranks.",
    "all_gather": "Prefetch it (layer.set_modules_to_forward_prefetch([next_layer])), or gather half as often "
    "(fully_shard(layer, reshard_after_forward=False)).",
    "reduce_scatter": "Overlap it with the backward pass: call fully_shard(layer) on each layer, not only the model.",
} | dict.fromkeys(TRANSFERS, "Begin it with dist.isend and dist.irecv, and call wait() only where its data is needed.")
_OTHERWISE = "Begin it with async_op=True, and call wait() after independent compute; or give each rank more work."
_IN_INFERENCE = (
    "The next layer needs its result, so it cannot be hidden. Keep the ranks in step with CUDA graphs "
    '(torch.compile(model, mode="reduce-overhead"), or your server\'s option), or split the model over fewer ranks.'
)


def add_findings(analysis: Analysis) -> Iterator[Finding]:
    if (calls := analysis.on_device.collectives).empty:
        return
    work = analysis.work.loc[calls.index]
    calls = calls.assign(
        step_index=work["step"], is_backward=work["pass"] == "backward", is_forward=work["pass"] == "forward"
    )
    in_run = analysis.run.within(work["start_ns"], work["end_ns"]) > 0
    trains = bool((analysis.work["pass"] == "backward").any())
    compute_streams = distinct(analysis.work["lane"][analysis.work["activity"] == "compute"])
    calls = calls[in_run & ~calls["is_start_up"]]
    if pipeline := analysis.once(stages.of_trace):  # after its last microbatch, a stage only waits for the others
        calls = calls[calls["name"].isin(TRANSFERS) | ~calls.index.isin(pipeline.waits.index)]
    for name, own in calls.groupby("name"):
        label = _LABELS.get(str(name), str(name).replace("_", "-"))
        yield from _slow(analysis, label, own)
        if name in TRANSFERS and not trains:
            continue  # a rank that only receives has no quick call, to tell the transfer from the waiting by
        if trains or not own["lane"].isin(compute_streams).all() or not _is_known_to_infer(analysis):
            yield _exposed(analysis, str(name), label, own, trains)
        else:
            yield _uneven(analysis, label, own)


def _is_known_to_infer(analysis: Analysis) -> bool:
    """Without ops, a trace does not show whether it has a backward pass. A serving engine's steps have labels."""
    return bool(analysis.work["pass"].notna().any() or any(step.label for step in analysis.steps))


def _exposed(analysis: Analysis, name: str, label: str, calls: pd.DataFrame, trains: bool) -> Finding:
    """In each step, no more can hide than there is compute with no communication beside it yet.

    Waiting for another stage, or for the busiest experts, is waiting for work, which no overlap brings sooner.
    """
    work = analysis.work
    durations = calls["duration_ns"]
    waits_for_work = calls["name"].isin(TRANSFERS) | calls["id"].isin(analysis.once(expert_work).get("event", []))
    waiting_ns = stages.beyond_quickest(calls).where(waits_for_work, 0)
    calls = calls.assign(exposed_ns=(calls["exposed_ns"] - waiting_ns).clip(lower=0))
    backward_ns, forward_ns = durations[calls["is_backward"]].sum(), durations[calls["is_forward"]].sum()
    of_gradients = name == "all_reduce" and backward_ns > _MOSTLY_BACKWARD * forward_ns
    can_hide = work["activity"] == "compute"
    if of_gradients:
        can_hide &= (work["pass"] == "backward") | (work["pass"] == "recompute")
    free = exposed(work, can_hide, work["activity"] == "comm")
    steps = pd.RangeIndex(-1, len(analysis.steps))
    free_ns = pd.Series(sum_by(work["step"].to_numpy().compress(can_hide) + 1, free, len(steps)), steps)
    exposed_ns = calls.groupby("step_index")["exposed_ns"].sum()
    share_hidden = (free_ns.loc[exposed_ns.index] / exposed_ns).clip(upper=1).fillna(0)
    hidden_ns = calls["exposed_ns"] * calls["step_index"].map(share_hidden)

    advice = _IN_TRAINING.get(name, _OTHERWISE) if trains else _OTHERWISE
    waits = "apart from waits for other ranks" if waits_for_work.any() else "waits for other ranks included"
    evidence = f"{format_ns(exposed_ns.sum())} has no compute beside it, {waits}."
    if hidden_ns.sum() < 0.99 * exposed_ns.sum():
        evidence += f" There is compute to hide {format_ns(hidden_ns.sum())} of it behind."
    change, least, most = _shortened(calls, hidden_ns, "overlapped_communication")
    return Finding(
        kind="exposed_communication",
        title=f"Exposed {label}",
        where=where_calls_are(analysis, analysis.call_rows[calls.index]),
        evidence=evidence,
        advice=_OVERLAP_GRADIENTS if of_gradients else advice,
        change=change,
        least=least,
        most=most,
        effort="edit" if trains and name in _IN_TRAINING else "project",
    )


def _shortened(calls: pd.DataFrame, excess_ns: pd.Series, assumption: str) -> list[Change]:
    """A finding's `change`, `least` and `most`."""
    shares = assumed(__name__, assumption)
    return shares.changes(
        lambda share: Change(events=calls["id"], durations_ns=calls["duration_ns"] - share * excess_ns)
    )


def _uneven(analysis: Analysis, label: str, calls: pd.DataFrame) -> Finding:
    """Where it cannot be hidden, all that can go is what its calls take beyond the quick ones of their size."""
    alike = calls["duration_ns"].groupby(
        [calls["bytes"], analysis.work["name"][calls.index]], dropna=False, observed=True
    )
    # Steps of different sorts send different amounts, which a kernel in a graph does not record.
    labels = np.array([*(step.label for step in analysis.steps), ""], object)[calls["step_index"].to_numpy()]
    quick_ns = calls["duration_ns"].groupby([alike.ngroup(), labels]).transform("quantile", _QUICK_QUANTILE)
    beyond_ns = (calls["duration_ns"] - quick_ns).clip(lower=0).sum()
    return Finding(
        kind="exposed_communication",
        title=f"The {label} waits for other ranks",
        where=where_calls_are(analysis, analysis.call_rows[calls.index]),
        evidence=f"{format_ns(calls['duration_ns'].sum())} in {counted(len(calls), 'call')}, of which "
        f"{format_ns(beyond_ns)} is beyond what its quick calls take.",
        advice=_IN_INFERENCE,
        change=Change(events=calls["id"], durations_ns=quick_ns),
        is_ceiling=True,
    )


def _slow(analysis: Analysis, label: str, calls: pd.DataFrame) -> Iterator[Finding]:
    sizes = calls["bytes"].to_numpy(float, na_value=np.nan)
    # A receive lasts until its sender is ready, which says nothing of the link.
    is_large = (sizes >= _LARGE_MESSAGE_BYTES) & ~calls["name"].isin(TRANSFERS) & (calls["duration_ns"] > 0)
    bus_bytes = pd.Series(sizes * bus_factors(calls), calls.index)[is_large].dropna()
    rates = (bus_bytes / calls["duration_ns"]).dropna()[lambda rate: rate > 0]
    slow = rates[rates < _FAR_BELOW * _MODEST_LINK_GB_PER_S]
    # The all-to-all that ends a layer of experts waits for the busiest of them.
    if slow.empty or (len(slow) < len(rates) and (calls["name"] == "all_to_all").all()):
        return
    if len(slow) < len(rates):
        lateness = f"Others reach {rates.max():.3g} GB/s, so a late rank is the likely reason."
        advice = "To find it, put every rank's trace in one folder: tl analyze FOLDER"
    else:
        several = "Every one is slow, so a late rank is unlikely to be the whole reason."
        lateness = several if len(slow) > 2 else "A late rank could be the reason."
        advice = (
            "Run with NCCL_DEBUG=INFO to see which transport was chosen, and measure the links with nccl-tests: "
            "all_reduce_perf -b 4M -e 1G -f 2"
        )
    span = f"{slow.min():.2g}" + (f" to {slow.max():.2g}" if f"{slow.min():.2g}" != f"{slow.max():.2g}" else "")
    calls = calls.loc[slow.index]
    excess_ns = calls["duration_ns"] - bus_bytes[slow.index] / _MODEST_LINK_GB_PER_S
    change, least, most = _shortened(calls, excess_ns, "modest_link")
    yield Finding(
        kind="slow_collective",
        title=f"The {label} is far slower than any link",
        where=where_calls_are(analysis, analysis.call_rows[slow.index]),
        evidence=f"A bus bandwidth of {span} GB/s in {counted(len(slow), 'large call')}; the saving assumes "
        f"{_MODEST_LINK_GB_PER_S}. {lateness}",
        advice=advice,
        change=change,
        least=least,
        most=most,
    )
