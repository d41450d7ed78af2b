"""Sends and receives without peers are paired by their times alone. The jobs are synthetic."""

import random

import pandas as pd
import pytest
import toy_job as toy

from tracelens_core.hooks.registry import Registry
from tracelens_core.toolkit.arrivals import match_collectives


def matched(traces, clocks=None, **recorded):
    """The job's transfers, each with its `true_end` from before the clocks were changed."""
    rows = []
    for rank, trace in traces.items():
        ahead_us, drift = clocks[rank] if clocks else (0, 0)
        rows += [
            {
                "rank": rank,
                "start_ns": round(1000 * (event["ts"] * (1 + drift) + ahead_us)),
                "time_us": event["dur"] * (1 + drift),
                "true_end": round(event["ts"] + event["dur"], 2),
            }
            for event in trace.events
            if event["name"] == toy.SEND_RECV
        ]
    unknown = dict.fromkeys(["group", "group_size", "bytes", "sequence", "source", "destination"]) | recorded
    runs = pd.DataFrame({"rank": list(traces), "recorded_from_ns": 0, "step_us": 1e9, "run_us": 1e9, "base_time_ns": 0})
    return match_collectives(
        pd.DataFrame(rows).assign(name="send_recv", step=0, **unknown), runs, Registry([]).hooks.call
    )


def uneven(programs, dice):
    def changed(turn):
        return turn._replace(us=turn.us * dice.uniform(0.95, 1.05)) if isinstance(turn, toy.Compute) else turn

    return {rank: list(map(changed, program)) for rank, program in programs.items()}


@pytest.mark.parametrize("seed", range(8))
def test_neighbours_are_found_whatever_the_order_of_ranks_and_their_clocks(seed):
    dice = random.Random(seed)
    order = dice.sample(range(stages := dice.choice([2, 4, 6])), stages)
    schedule = dice.choice([toy.gpipe, toy.one_forward_one_backward])
    programs = toy.pipeline(schedule, (5000,) * stages, dice.choice([1, 4, 16]), ranks=order, norm=False)
    clocks = {rank: (dice.uniform(0, 1e6), dice.uniform(-2e-4, 2e-4)) for rank in order}
    calls = matched(toy.run(uneven(programs, dice) if seed % 2 else programs), clocks)

    pairs = calls.assign(stage=calls["rank"].map(order.index)).groupby("match")
    assert (pairs["stage"].max() - pairs["stage"].min() == 1).all()
    assert (pairs["true_end"].nunique() == 1).all()
    assert calls["time_ns"].to_numpy() == pytest.approx(1000 * toy.TRANSFER_US, rel=0.001)


@pytest.mark.parametrize("replicas", [1, 2])
def test_even_stages_and_identical_replicas_are_not_mixed_up(replicas):
    """Every third stage exchanges at the same moments. With 16 ranks, not all pairs of them are compared."""
    job = toy.replicated(replicas, (5000,) * 8, schedule=toy.one_forward_one_backward, microbatches=32)
    ranks = matched(toy.run(job, steps=1)).groupby("match")["rank"]
    assert (ranks.max() - ranks.min() == replicas).all()


def test_ranks_that_are_no_neighbours_are_not_paired():
    traces = toy.run(toy.replicated(2, (5000,) * 4))
    assert not matched({rank: traces[rank] for rank in (2, 3)})["is_paired"].any()


def test_a_batch_with_both_neighbours_waits_for_the_later_one():
    programs = uneven(toy.pipeline(toy.interleaved, microbatches=8), random.Random(0))
    calls = matched(toy.run(programs), group="0", group_size=4)
    waited = calls[calls["duration_ns"] > 2000 * toy.TRANSFER_US]
    assert waited["time_ns"].between(500 * toy.TRANSFER_US, 1250 * toy.TRANSFER_US).all()
    assert ((calls["rank"][waited["awaited"]].to_numpy() - waited["rank"]) % 2).mean() > 0.9
