"""The first line of the screen, on synthetic traces whose limits follow from arithmetic."""

import pytest
from support import NCCL, mm, one, random_run, times

from tracelens_core.testing import TraceBuilder
from tracelens_core.toolkit.breakdown import category_breakdown
from tracelens_core.toolkit.plan_text import describe_outcome, describe_saving
from tracelens_core.toolkit.top_ops import top_ops


def paced(host_us, kernel_us, name="k"):
    """Each step is 20 launches, with host work before each."""
    trace = TraceBuilder()
    for number in range(2):
        with trace.step(number):
            for _ in range(20):
                trace.now += host_us - 2
                trace.kernel(name, kernel_us)
            trace.synchronize()
    return trace.analyze(plugins=[])


def test_kernels_limit_until_the_host_takes_over():
    report = paced(host_us=200, kernel_us=1000)
    # A step is one launch and 20 kernels. Without kernels it is 20 launches.
    assert one(report, "limits", target="kernels")["gain_us"] == pytest.approx(2 * 20 * 500, rel=0.001)
    assert report.subject.verdict == (
        "GPU kernels limit the step: twice as fast saves 49%, and at most 80% before the host takes over. "
        "The GPU is 1.0% idle."
    )


def test_the_host_limits():
    assert paced(host_us=1000, kernel_us=10).subject.verdict.startswith(
        "The host limits the step: twice as fast saves 50%."
    )


def test_a_host_that_is_right_behind_limits_together_with_the_kernels():
    report = paced(host_us=900, kernel_us=1000)
    gains = times(report, "limits", "target", "pct_gain")
    assert gains["host+kernels"] == pytest.approx(50, abs=0.1)
    assert report.subject.verdict.startswith("The host and GPU kernels limit the step together")


def test_communication_limits():
    assert paced(host_us=10, kernel_us=1000, name=NCCL).subject.verdict.startswith("Communication limits the step")


@pytest.mark.parametrize(("m", "bound"), [(4096, "compute"), (1, "memory bandwidth")])
def test_it_says_what_bounds_the_kernels(m, bound, trace):
    mm(trace, 1000, m=m, n=4096, k=4096)
    assert f"GPU kernels limit the run, bound by {bound}" in trace.analyze(plugins=[]).subject.verdict


def test_a_gpu_that_is_always_busy_is_not_said_to_wait_for_the_host(trace):
    """The host keeps pace with each kernel, and is seen in between."""
    for _ in range(10):
        trace.kernel("k", 985)
        for _ in range(100):
            trace.runtime("cudaGetDevice", 9)
    assert "waits in a way that was not found" in trace.analyze(plugins=[]).subject.verdict


def test_on_a_cpu_the_parts_of_the_hosts_time_are_the_limits(trace):
    for number in range(2):
        with trace.step(number):
            with trace.annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
                trace.now += 6000
            with trace.op("aten::mm"):
                trace.now += 3000
            trace.now += 1000
    assert trace.analyze(plugins=[]).subject.verdict == (
        "On the CPU, data loading limits the step: twice as fast saves 30%; next the ops, with 15%."
    )


KINDS = """
@hookimpl
def find_steps(tree):
    spans = enumerate(tree.find("*code*", Kind.ANNOTATION))
    return [Step(number=n, start_ns=span.start_ns, end_ns=span.end_ns, label=span.name, tokens=8) for n, span in spans]

@hookimpl
def add_findings(analysis):
    work = analysis.work[analysis.work["name"] == "k"]
    change = Change(events=work["id"], durations_ns=work["duration_ns"] * 0.9)
    yield Finding(kind="mine", title="Mine", where="", evidence="", advice="", change=change)
"""


def test_each_kind_of_step_has_its_own_verdict_and_savings(trace, extension):
    for label, us in [("encode", 50_000), *[("decode", 10_000)] * 3]:
        with trace.annotation(label):
            trace.kernel("k", us)
            trace.synchronize()
    report = trace.analyze(plugins=[], extension_files=[extension(KINDS)])

    assert report.subject.verdict.startswith("GPU kernels limit a decode step, bound by memory bandwidth: twice")
    assert report.subject.verdict.endswith("of 50.0 ms: GPU kernels, 50%.")
    saving = describe_saving(report, one(report, "findings"))
    assert saving == "saves 1.00 ms a decode step (10.0%); 5.00 ms an encode step"
    assert describe_outcome(report) == "After it, the mean decode step takes 9.01 ms instead of 10.0 ms."
    assert one(report, "steps", step=1)["tokens_per_s"] == pytest.approx(8 / 0.01, rel=0.001)


@pytest.mark.parametrize("seed", range(3))
def test_no_gain_is_more_than_half_and_each_lists_shares_are_of_its_own_total(seed):
    report = random_run(seed).analyze(plugins=[])
    gains = times(report, "limits", "target", "pct_gain")
    assert all(0 <= gain <= 50.001 for gain in gains.values())
    assert gains["host+kernels"] >= max(gains["host"], gains["kernels"])
    categories = category_breakdown(report)
    assert sum(categories.times_us.values()) == pytest.approx(categories.whole_us)
    assert sum(row["pct_time"] for row in top_ops(report, 1000)) == pytest.approx(100)


def test_holes_where_kernels_were_lost_are_not_blamed_on_the_host(trace):
    trace.kernel("k", 100)
    for _ in range(8):
        trace.runtime("cudaLaunchKernel", 100)
    trace.now += 100
    trace.kernel("k", 100)
    assert trace.analyze(plugins=[]).subject.verdict.startswith("What limits the run cannot be told")


def test_the_idle_share_of_several_gpus_is_said_to_be_their_mean(trace):
    for device, us in enumerate((1000, 500)):
        trace.add("kernel", "k", trace.now, us, pid=device, tid=7, device=device, stream=7)
    assert trace.analyze(plugins=[]).subject.verdict.endswith("The 2 GPUs are 25.0% idle on average.")


@pytest.mark.parametrize(("second_start_us", "share"), [(80, "80%"), (9990, "over 99%")])
def test_most_of_the_run_is_not_rounded_to_all_of_it(trace, second_start_us, share):
    for start_us, us in ((0, 0.001), (second_start_us, 20)):
        trace.add("kernel", "k", trace.now + start_us, us, pid=0, tid=7, device=0, stream=7)
    assert f"does not show takes {share} of the run" in trace.analyze(plugins=[]).subject.verdict
