"""A synthetic trace for each dependency, with an answer by arithmetic that is wrong without that rule.

In a `TraceBuilder`, the first launch is at 1,000 µs, and each launch takes the host 2 µs.
"""

from math import inf

import pytest
from support import gain_us, notice, times, whatif_of

from tracelens_builtin.waits import between_streams
from tracelens_core.simulation import building
from tracelens_core.testing import TraceBuilder


def queued(trace):
    trace.kernel("a", 100)
    trace.kernel("b", 100)


def paced_by_the_host(trace):
    trace.kernel("a", 10)
    trace.now += 100
    trace.kernel("b", 10)


def synchronised(trace):
    trace.kernel("a", 1000)
    trace.synchronize()
    trace.now += 100
    trace.kernel("b", 10)


def read_back(trace):
    """A copy to pageable memory returns when it is done."""
    trace.kernel("a", 1000)
    copy = trace.memcpy("DtoH (Device -> Pageable)", 5)
    call = trace.events[-2]
    call["dur"] = copy["ts"] + 6 - call["ts"]
    trace.now = copy["ts"] + 100
    trace.kernel("b", 10)


def full_queue(trace):
    """With 600 pending, a launch returns when the oldest has ended. The last returns after the 100th kernel."""
    ends = []
    for number in range(700):
        waiting_us = max(ends[number - 600] - trace.now, 0) if number >= 600 else 0
        link = trace.runtime("cudaLaunchKernel", waiting_us + 1)
        trace.add("kernel", "a", 1002 + 100 * number, 100, pid=0, tid=7, device=0, stream=7, correlation=link)
        ends.append(1102 + 100 * number)
    trace.now += 100_000
    trace.kernel("b", 10)


def waits_for_a_side_stream(trace):
    """`side` ends at 1,302, and `a` at 2,004."""
    trace.kernel("side", 300, stream=8)
    trace.kernel("a", 1000)
    marked, asked = trace.runtime("cudaEventRecord"), trace.runtime("cudaStreamWaitEvent")
    trace.kernel("b", 100)
    return marked, asked


def with_the_wait_recorded(trace):
    marked, asked = waits_for_a_side_stream(trace)
    facts = {"correlation": asked, "wait_on_stream": 8, "wait_on_cuda_event_record_corr_id": marked}
    trace.add("cuda_sync", "Stream Wait Event", 1007, 0, pid=0, tid=7, device=0, stream=7, **facts)


def starts_when_another_stream_ends(trace):
    first = trace.kernel("a", 1000, stream=8)
    trace.kernel("b", 100, at=first["ts"] + 1000)


def graph_with_a_branch(trace):
    """The branch begins a tenth into `a` and takes 600. With `a` halved, it ends 650 in, and not 1,000."""
    first, branch, last = trace.graph(("a", 1000), ("branch", 600), ("b", 100))
    branch["ts"], last["ts"] = first["ts"] + 100, first["ts"] + 1000


def two_recordings(trace):
    """The profiler is off for a second. The first recording ends with its kernel, so a slower one is a loss."""
    for number in (1, 11):
        with trace.step(number):
            trace.kernel("a" if number == 1 else "b", 1000)
        trace.now += 1_000_000


CASES = [
    ("stream_order", queued, 2, 50),
    ("launches", paced_by_the_host, inf, 0),
    ("blocking_calls", synchronised, 2, 500),
    ("blocking_calls", read_back, 2, 500),
    ("blocking_calls", full_queue, 2, 5000),
    ("stream_waits", waits_for_a_side_stream, inf, 2004 - 1302),
    ("told_to_wait", with_the_wait_recorded, inf, 2004 - 1302),
    ("late_starts", starts_when_another_stream_ends, 2, 500),
    ("branches", graph_with_a_branch, 2, 350),
    ("pauses", two_recordings, 0.5, -1000),
]


def built(build, prefix="cuda"):
    build(trace := TraceBuilder())
    for event in trace.events:
        event["name"] = event["name"].replace("cuda", prefix)
    return trace


@pytest.mark.parametrize("prefix", ["cuda", "hip"])
@pytest.mark.parametrize(("rule", "build", "factor", "gain"), CASES)
def test_a_changed_kernel_gains_what_the_rule_allows(rule, build, factor, gain, prefix):
    assert gain_us(whatif_of(built(build, prefix), {"kernel:a": factor})) == gain


@pytest.mark.parametrize(("rule", "build", "factor", "gain"), CASES)
def test_without_the_rule_the_answer_is_wrong(rule, build, factor, gain, monkeypatch):
    if hasattr(between_streams, rule):
        monkeypatch.setattr(between_streams, rule, lambda analysis, tracks: [])
    monkeypatch.setattr(building, "RULES", [other for other in building.RULES if other.__name__ != rule])
    assert gain_us(whatif_of(built(build), {"kernel:a": factor})) != gain


def test_every_rule_has_a_case():
    assert {rule.__name__ for rule in building.RULES} <= {case[0] for case in CASES}


def test_a_dependent_launch_owns_only_its_time_after_the_kernel_before(trace):
    first = trace.kernel("gemm", 200)
    trace.kernel("a", 190 + 40, at=first["ts"] + 10)
    trace.kernel("gemm", 200)
    assert gain_us(whatif_of(trace, {"kernel:a": inf})) == 40


def test_the_autograd_thread_follows_the_main_one(trace):
    trace.kernel("forward", 1000)
    trace.synchronize()
    trace.thread = 2
    trace.now += 50
    trace.kernel("backward", 10)
    assert gain_us(whatif_of(trace, {"kernel:forward": 2})) == 500


def test_a_helper_threads_wait_holds_nothing_up(trace):
    trace.add("cuda_runtime", "cudaDeviceSynchronize", 1003, 1000, tid=9, correlation=10**6)
    trace.kernel("a", 1000)
    trace.now += 2000
    trace.kernel("b", 10)
    assert gain_us(whatif_of(trace, {"kernel:a": 2})) == 0


@pytest.mark.parametrize(("factor", "loss"), [(0.5, 0), (0.01, 1000 - 102)])
def test_a_slower_kernel_first_uses_up_the_idle_time_after_it(factor, loss):
    assert gain_us(whatif_of(built(paced_by_the_host), {"kernel:a": factor})) == -loss


def test_a_slower_side_stream_comes_to_hold_up_the_stream_that_waits_for_it():
    assert gain_us(whatif_of(built(waits_for_a_side_stream), {"kernel:side": 0.25})) == 2004 - (1002 + 1200)


def test_a_faster_host_gains_until_the_gpu_takes_over():
    assert gain_us(whatif_of(built(paced_by_the_host), {"host": 2})) == pytest.approx(102 / 2, abs=1)
    assert gain_us(whatif_of(built(paced_by_the_host), {"host": inf})) == 102 - 10


def test_the_path_runs_through_the_kernel_that_was_waited_for_and_then_the_host():
    parts = times(built(synchronised).analyze(), "critical_path", "part", "time_us")
    assert (parts["compute"], parts["host"] + parts["launch"]) == (1010, 104)


@pytest.mark.parametrize(("hole_us", "warns"), [(400, False), (600, True)])
def test_delay_that_no_rule_explains_is_named_and_above_5_percent_warned_of(hole_us, warns, trace):
    first = trace.kernel("a", 5000)
    trace.kernel("b", 5000, at=first["ts"] + 5000 + hole_us)
    report = trace.analyze()
    assert times(report, "critical_path", "part", "time_us")["unexplained"] == hole_us
    assert any(each.code.startswith("unexplained") and each.severity == "warning" for each in report.notices) == warns


def test_a_wait_for_unrecorded_work_is_not_blamed_on_the_program(trace):
    for number in range(5):
        with trace.step(number):
            trace.graph(("a", 100))
            trace.runtime("cudaStreamSynchronize", 1000)
    report = trace.analyze()
    assert "the host waited for a GPU that shows no work" in notice(report, "unexplained_wait")
    assert report.tables["findings"].empty


def test_the_profilers_own_stall_is_in_no_saving(trace):
    trace.kernel("a", 100)
    trace.add("overhead", "Buffer Flush", trace.now + 5, 50_000, pid=-1, tid=0)
    trace.now += 50_010
    trace.kernel("b", 100)
    report = trace.analyze()
    assert "the profiler's own stalls" in notice(report, "profiler_overhead")
    assert report.tables["findings"].empty
