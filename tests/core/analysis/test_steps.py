"""Elapsed time, the run and the headline, on synthetic traces."""

import pytest
from support import mm, notice, one, rows, small_run

from tracelens_core.toolkit.headline import describe_subject
from tracelens_core.toolkit.top_ops import top_ops


def elapsed(report):
    return [row["elapsed_us"] for row in rows(report, "steps")]


def test_where_the_host_runs_ahead_a_step_takes_its_period(trace):
    for number in range(6):
        with trace.step(number):
            trace.kernel("k", 10_000)
            trace.now += 2000
    assert elapsed(trace.analyze()) == [10_003] + [10_000] * 5


def test_host_time_before_the_first_kernel_is_part_of_the_step(trace):
    with trace.step(0):
        trace.now += 8000
        trace.kernel("k", 2000)
    report = trace.analyze()
    assert (elapsed(report), one(report, "timeline")["span_us"]) == ([10_003], 2000)


@pytest.mark.parametrize("is_recorded", [True, False])
def test_waiting_behind_work_from_before_the_recording_is_not_the_steps(is_recorded, trace):
    if is_recorded:
        trace.add("kernel", "earlier", 900, 8100, pid=0, tid=7, device=0, stream=7)
    with trace.step(0):
        trace.kernel("k", 10_000, at=9000)
    assert elapsed(trace.analyze()) == [10_000]


def test_the_median_of_two_steps_is_their_mean_and_leaves_out_empty_ones(trace):
    for number, us in enumerate([9997, 30_000]):
        with trace.step(number):
            trace.kernel("k", us)
    with trace.step(2):
        pass
    assert "2 steps (of 3), median 20.0 ms" in describe_subject(trace.analyze())[2]


def test_the_headline_keeps_to_the_commonest_sort_of_step():
    report = small_run([100_000, 990, 990]).analyze()
    report.tables["steps"]["label"] = ["prefill", "decode batch 4", "decode batch 4"]
    assert "2 decode steps (of 3), median 1.02 ms" in describe_subject(report)[2]


def test_the_headline_shows_the_peak_that_mfu_is_taken_against(trace):
    with trace.step(0):
        mm(trace, 30_000, 8192, 8192, 8192, kernel="ampere_sgemm_128x64_nn", dtype="float")
    report = trace.analyze()
    step = one(report, "steps")
    assert step["pct_mfu"] == pytest.approx(100 * step["tflops_per_s"] / 66.9, rel=0.01)
    assert "66.9 TFLOP/s at this step's precisions" in describe_subject(report)[1]


def test_the_time_between_two_merged_recordings_is_not_the_programs(trace):
    for number in (3, 4, 13, 14):
        trace.now += 10_000_000 if number == 13 else 0
        with trace.step(number):
            trace.kernel("k", 1000)
            trace.synchronize()
    report = trace.analyze()
    assert elapsed(report) == pytest.approx([1005] * 4, abs=1)
    assert "10.00 s" in notice(report, "several_recordings")
    assert report.tables["findings"]["saving_us"].sum() <= 4 * 5


def test_the_top_ops_count_only_what_is_in_the_run(trace):
    for _ in range(5):
        mm(trace, 1)
    trace.synchronize()
    with trace.step(0):
        mm(trace, 100)
    (row,) = top_ops(trace.analyze(), 5)
    assert (row["count"], row["gpu_time_us"]) == (1, 100)
