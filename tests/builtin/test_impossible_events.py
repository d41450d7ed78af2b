"""Events whose times cannot be true, and odd ones that can. All traces are synthetic."""

import pytest
from support import mm, notice, on_gpu, one, times

from tracelens_core import Kind


def test_a_duration_far_past_the_next_kernel_is_set_aside(trace):
    for name, start, us in (("bad", 0, 1_600_000), ("good", 100, 50), ("good", 200, 50)):
        on_gpu(trace, name, start, us)
    report = trace.analyze()
    assert times(report, "kernels", "name") == {"good": 100}
    assert [one(report, "set_aside")[c] for c in ("name", "recorded_us", "plausible_us")] == ["bad", 1_600_000, 100]
    assert report.notices[0].code == "impossible_events"


def test_several_overruns_in_a_row_are_all_set_aside(trace):
    for number, us in enumerate([2_000_000, 2_000_000, 2_000_000, 50, 50, 50, 50]):
        on_gpu(trace, "k", 100 * number, us)
    assert one(trace.analyze(), "kernels")["gpu_time_us"] == 200


def test_small_overlaps_and_graph_branches_stay(trace):
    on_gpu(trace, "a", 0, 103.7)
    on_gpu(trace, "b", 100, 2)
    on_gpu(trace, "branch", 1000, 5000, correlation=9)
    on_gpu(trace, "other branch", 1001, 10, correlation=9)
    assert "set_aside" not in trace.analyze().tables


@pytest.mark.parametrize("us", [7e15, 1e30, -5])
def test_an_event_of_236_years_is_set_aside(us, trace):
    on_gpu(trace, "good", 1, 999)
    on_gpu(trace, "bad", 500, us, stream=8)
    report = trace.analyze()
    assert (one(report, "timeline")["span_us"], one(report, "set_aside")["name"]) == (999, "bad")


def test_a_kernel_longer_than_the_recording_is_set_aside(trace):
    trace.add("Trace", "PyTorch Profiler (0)", 0, 1000)
    on_gpu(trace, "good", 1, 10)
    on_gpu(trace, "bad", 500, 1_754_000)
    assert one(trace.analyze(), "set_aside")["name"] == "bad"


def test_fractions_of_a_microsecond_are_kept(trace):
    on_gpu(trace, "k", 100.7, 0.2)
    trace.add("cpu_op", "op", 100.7, 0.2)
    assert [event.duration_ns for event in trace.load().find(kind=[Kind.OP, Kind.KERNEL])] == [200, 200]


@pytest.mark.parametrize("epoch", [1000, 1_600_000_000_000_000])
def test_a_kernel_at_time_zero_is_set_aside(epoch, trace):
    for start, us in ((0, 0), (epoch, 10), (epoch + 20, 10)):
        on_gpu(trace, "k", start, us)
    report = trace.analyze()
    assert (one(report, "timeline")["span_us"], one(report, "set_aside")["reason"]) == (30, "has no timing")


def test_untimed_kernels_are_set_aside_even_when_most_are(trace):
    for start in (0, 0, 0, 0, 1_600_000_000_000_000):
        on_gpu(trace, "k", start, 10)
    assert one(trace.analyze(), "timeline")["span_us"] == 10


def test_a_bad_duration_inside_a_graph_is_set_aside(trace):
    trace.graph(*[("k", 20)] * 6)[2]["dur"] = 60_000
    assert one(trace.analyze(), "kernels")["gpu_time_us"] == 100


def test_queues_that_share_a_stream_id_are_kept_under_a_warning(trace):
    for number in range(20):
        on_gpu(trace, "long", 10_000 * number + 1, 5000)
        on_gpu(trace, "short", 10_000 * number + 2, 10)
    report = trace.analyze()
    assert (times(report, "kernels", "name")["long"], report.notices[0].code) == (100_000, "overlapping_events")


@pytest.mark.parametrize("change", [{"dur": 3.6e9}, {"ts": 2.36e10}, {"ts": 1e6}])
def test_a_last_kernel_far_outside_the_hosts_events_is_set_aside(change, trace):
    trace.now = 2e10
    mm(trace, 5)
    mm(trace, 7).update(change)
    report = trace.analyze()
    assert (one(report, "timeline")["span_us"], notice(report, "missing_gpu_events")) == (5, None)
