"""Waits that no name gives away. Each what-if is held against a rerun on the toy GPU."""

import random
from functools import partial

import pytest
from support import analysis_of
from toy_gpu import EMPTY, MAIN, SIDE, Toy, run

from tracelens_builtin.verdict.counterfactuals import Counterfactuals
from tracelens_core import Simulation


def spin(toy, us=2000, wake=30):
    toy.launch(us)
    toy.sleep_until(toy.launch(100, "signal") + wake)
    toy.launch(200, "after")


def poll(toy, us=3000, every=80):
    toy.poll(toy.launch(us), every)
    toy.work(300)


def block(toy, us=300):
    toy.work(80)
    toy.launch_and_wait(us)


def unregister(toy, us=2000):
    toy.launch(us)
    toy.synchronize("cudaHostUnregister")
    toy.work(400)


def synchronise(toy, us=1000):
    toy.launch(us)
    toy.synchronize()


def think(toy, us=900):
    """The host is silent for longer than the GPU runs, and waits for nothing."""
    toy.launch(us, "short")
    toy.work(2 * us + 500)


def think_ahead(toy, us=4000):
    """It is silent for less, and then waits for the rest."""
    toy.launch(us, "long")
    toy.work(0.6 * us)
    toy.synchronize()


def overlap(toy, us=1000, record=None, via=None):
    toy.stream_waits(SIDE, MAIN, record and (record if record < 0 else MAIN))
    toy.launch(0.9 * us, "ncclDevKernel_AllGather", SIDE)
    if via:
        toy.stream_waits(via, SIDE)
    toy.launch(us)
    toy.stream_waits(MAIN, via or SIDE, record and (record if record < 0 else via or SIDE))
    toy.launch(us, "add")


def repeated(*parts, steps=5):
    def program(toy):
        for _ in toy.steps(steps):
            for part in parts:
                part(toy)

    return program


def full_queue(toy, depth=40):
    for _ in toy.steps(3):
        for _ in range(100):
            toy.launch(90, blocked_until=toy.ends[-depth] if len(toy.ends) >= depth else 0)


def woken_by_another_thread(toy, scheduling_us=1500):
    """A step is prepared only once another thread has seen the last but one end."""
    done = []
    for number in toy.steps(12):
        if number >= 2:
            toy.sleep_until(done[-2] + 10)
            toy.work(scheduling_us)
        end = [toy.launch(1000) for _ in range(8)][-1]
        toy.wait_in_another_thread(max([toy.now, *done[-1:]]) + 10, end)
        done.append(end)


def comes_true(program, noise=0.05, seed=0, speeds=("kernels", "host")):
    recorded = run(program, noise=noise, seed=seed)
    analysis = analysis_of(recorded.trace, plugins=[], events_only=True)
    simulation = analysis.once(Simulation)
    for target in speeds:
        speedups = {target: 2} | ({"communication": 2} if target == "kernels" else {})
        gain = Counterfactuals(simulation.replay).gain_if_faster(speedups) / analysis.run.ns
        truth = 1 - run(program, noise=noise, seed=seed, **{target: 2}).elapsed / recorded.elapsed
        assert gain == pytest.approx(truth, abs=0.03), target
    return set(simulation.blocking_calls["reason"])


@pytest.mark.parametrize(
    ("program", "reasons"),
    [
        (repeated(spin), {"spin"}),
        (repeated(partial(spin, wake=-40)), {"spin"}),
        (repeated(poll), {"poll"}),
        (repeated(partial(poll, us=20_000, every=500)), {"poll"}),
        (repeated(block, block), {"launch"}),
        (repeated(unregister, steps=1), {"call"}),
        (full_queue, {"queue"}),
        (woken_by_another_thread, {"thread"}),
        (repeated(think), set()),
        (repeated(think_ahead), {"synchronize"}),
    ],
)
def test_a_wait_is_found_by_its_evidence_and_work_stays_work(program, reasons):
    assert comes_true(program) == reasons


@pytest.mark.parametrize(("record", "via"), [(None, None), (1, None), (-1, None), (1, EMPTY)])
def test_a_stream_waits_however_little_its_record_says(record, via):
    def program(toy):
        repeated(partial(overlap, record=record, via=via), Toy.synchronize)(toy)

    analysis = analysis_of(run(program).trace, plugins=[], events_only=True)
    gain_ns = Counterfactuals(analysis.once(Simulation).replay).gain_if_faster({"kernels": 2})
    # In each step the kernel beside the collective gains 100 µs, and the one after it 500.
    assert gain_ns / 5000 == pytest.approx(600, abs=30)


def test_one_coincidence_is_no_wait():
    def program(toy):
        for _, work_us in zip(toy.steps(6), [1400, 700, 1010, 1900, 500, 1300], strict=True):
            toy.launch(1000)
            toy.work(work_us)
            toy.launch(10, "next")
            toy.synchronize()

    assert comes_true(program, noise=0) == {"synchronize"}


def test_steady_work_that_happens_to_take_as_long_as_the_kernels_is_no_wait():
    def program(toy):
        for _, kernel_us in zip(toy.steps(6), [1900, 1980, 1920, 1990, 1940, 1890], strict=True):
            toy.launch(kernel_us)
            toy.work(2000)
            toy.launch(10, "next")

    assert comes_true(program, noise=0) == set()


def test_the_drivers_record_of_a_full_queue_is_enough():
    toy = Toy()
    for _ in range(3):
        end = toy.launch(5000)
        toy.trace.add("overhead", "Command Buffer Full", toy.now + 1, end - toy.now - 1, pid=-1, tid=0)
        toy.launch(10, "next", blocked_until=end)
    waits = analysis_of(toy.trace, plugins=[], events_only=True).once(Simulation).blocking_calls
    assert waits["reason"].tolist() == ["queue"] * 3


def test_a_copy_without_a_route_in_its_name_gets_the_one_in_its_args(trace):
    copy = trace.memcpy(**{"copy kind": "DtoH", "src kind": "device", "dst kind": "pageable"})
    copy["name"] = "Memcpy"
    analysis = analysis_of(trace, plugins=[], events_only=True)
    assert analysis.work["name"].tolist() == ["Memcpy DtoH (Device -> Pageable)"]
    assert analysis.once(Simulation).blocking_calls["reason"].tolist() == ["copy"]


def test_kernels_alone_on_two_queues_follow_each_other(trace):
    for number in range(10):
        trace.add("kernel", "k", 1000 + 1100 * number, 1000, pid=0, tid=1 + (number == 9))
    simulation = trace.analysis().once(Simulation)
    assert Counterfactuals(simulation.replay).gain_if_faster({"kernels": 2}) == 10 * 500_000


@pytest.mark.parametrize("seed", range(12))
def test_a_random_program_comes_true(seed):
    dice = random.Random(seed)
    parts = dice.sample([spin, poll, unregister, synchronise, think, think_ahead], 3)
    comes_true(repeated(*(partial(part, us=dice.randint(1500, 6000)) for part in parts)), seed=seed)
