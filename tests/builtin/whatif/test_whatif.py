import re
from math import inf

import numpy as np
import pytest
from support import collective, gain_us, mm, notice, one, pointwise, rows, small_run, whatif_of

import tracelens_core
from tracelens_core.testing import TraceBuilder, tensor
from tracelens_core.toolkit.whatif_text import describe_answer


def busy_run(gemm_us=400, relu_us=200, reduce_us=100):
    """One stream that never idles. Its copy takes 50 µs."""
    trace = TraceBuilder()
    with trace.module("Net_0"):
        with trace.module("Linear_0"):
            mm(trace, gemm_us)
        pointwise(trace, "relu", tensor(8), us=relu_us)
    collective(trace, reduce_us, stream=7)
    trace.memcpy("HtoD (Pinned -> Device)", 50)
    trace.kernel("last", 10)
    return trace


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    return tracelens_core.Session(busy_run().save(tmp_path_factory.mktemp("busy") / "t.json"))


@pytest.mark.parametrize(
    ("speedups", "gain"),
    [
        ({"kernels": 2}, 305),
        ({"communication": inf}, 100),
        ({"copies": 2}, 25),
        ({"host": 2}, 0),
        ({"kernels+copies": 2}, 330),
        ({"category:gemm": 4}, 300),
        ({"op:aten::relu": 2}, 100),
        ({"op:relu": 0.5}, -200),
        ({"kernel:nvjet*": 2}, 200),
        ({"module:Linear": 2}, 200),
        ({"module:Net_0": 2}, 300),
        ({"category:gemm": 2, "module:Net": 2}, 400),
    ],
)
def test_each_target_changes_its_own_work(speedups, gain, busy):
    assert gain_us(busy.whatif(speedups=speedups)) == gain


def test_without_options_it_surveys_what_matters_most(busy):
    found = {(row["target"], row["factor"]): row["new_us"] for row in rows(busy.whatif(), "whatif")}
    assert [found["category:gemm", factor] for factor in (1.25, 2)] == [760 - 80, 760 - 200]
    assert (found["communication", None], found["host", None]) == (660, 760)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--speedup", "op:aten::mmm=2"], "did you mean op:aten::mm"),
        (["--speedup", "kernals=2"], "did you mean kernels"),
        (["--speedup", "kernels"], "TARGET=FACTOR"),
        (["--speedup", "kernels=0"], "kernels"),
        (["--speedup", "kernels=nan"], "kernels"),
        (["--finding", "9"], "--finding 9"),
        (["--speedup", "host=2", "--rank", "3"], "the ranks here are 0"),
        (["--batch", "8"], "go together"),
        (["--batches", "8", "--batch", "8"], "two sizes"),
        (["--batches", "8,8", "--batch", "8"], "two different"),
        (["--batches", "4,8", "--batch", "0"], "from 1"),
        (["--batches", "4,8", "--batch", "16"], "--like"),
    ],
)
def test_a_bad_request_gets_one_line(options, named, tmp_path, tl):
    assert tl("whatif", busy_run().save(tmp_path / "t.json"), *options).is_refusal(named)


def test_the_screen_gives_the_step_before_and_after(tmp_path, tl):
    screen = tl("whatif", small_run([1000] * 2).save(tmp_path / "t.json"), "--speedup", "category:gemm=2").out
    assert re.search(r"the step takes 530 µs \(-48\.\d%\) instead of 1.03 ms", " ".join(screen.split()))


def test_like_gives_each_op_and_collective_the_other_traces_time(tmp_path):
    other = busy_run(gemm_us=150, relu_us=260, reduce_us=40).save(tmp_path / "other.json")
    report = whatif_of(busy_run(), like=other)
    assert one(report, "whatif")["new_span_us"] == 150 + 260 + 40 + 60
    assert notice(report, "like_matched").startswith("100% of the GPU time")


def test_another_devices_peaks_do_not_pass_for_a_prediction(tmp_path, tl):
    screen = tl("whatif", busy_run().save(tmp_path / "t.json"), "--speedup", "host=2", "--gpu", "b200").out
    assert ("only sets the peaks" in screen, "B200" in screen) == (True, False)


def paced(host_us):
    """A hundred kernels of 1,000 µs, of which the host launches one every `host_us`."""
    trace = TraceBuilder()
    with trace.step(0):
        trace.kernel("nvjet", 300)  # so that no launch comes just as a kernel ends, as after a wait
        for _ in range(100):
            trace.kernel("nvjet", 1000)
            trace.now += host_us - 2
        trace.synchronize()
    return trace


def test_the_survey_finds_where_the_best_change_stops_paying():
    report = whatif_of(paced(800))
    best = one(report, "whatif", target="kernels", factor=2)
    assert (best["enough_factor"], best["pct_enough"]) == pytest.approx((1000 / 800, 20), rel=0.02)
    assert "speed up kernels: it stops paying at 1.2" in describe_answer(rows(report, "whatif"))[0]
    assert one(report, "whatif", target="host", factor=2)["reason"] == "kernels set the pace"
    gains = [row["pct_saved"] for row in rows(report, "whatif", factor=2)]
    assert gains == sorted(gains, reverse=True)

    curve = report.tables["whatif_curves"].query("target == 'kernels'")
    removed = np.linspace(0, 100, 101)
    assert np.interp(removed, curve["pct_removed"], curve["pct_saved"]) == pytest.approx(removed.clip(0, 20), abs=1)


def test_where_no_single_change_helps_it_names_the_pair():
    report = whatif_of(paced(1000))
    first = rows(report, "whatif", factor=2)[0]
    assert (first["target"], first["pct_saved"]) == ("host+kernels", pytest.approx(50, abs=1))
    assert "No single change helps. Speed up host and kernels" in describe_answer(rows(report, "whatif"))[0]


def test_the_commonest_kind_of_step_leads():
    trace = TraceBuilder()
    for name, us in [("1(64)_generation_0(0)", 9000), *[("0(0)_generation_8(8)", 1000)] * 2]:
        with trace.annotation(f"execute_context_{name}"):
            trace.kernel("k", us)
            trace.synchronize()
    row = one(whatif_of(trace, {"kernels": 2}), "whatif")
    assert (row["kind"], row["base_typical_us"] - row["new_typical_us"]) == ("decode", pytest.approx(500))
    assert row["base_us"] - row["new_us"] == pytest.approx(5500)
    assert "the decode step takes" in describe_answer([row])[0]


def test_on_a_cpu_ops_and_modules_are_parts_of_the_host(trace, tmp_path):
    for number in range(2):
        with trace.step(number):
            with trace.module("Linear_0"), trace.op("aten::linear"):
                trace.now += 98
                with trace.op("aten::mm"):
                    trace.now += 398.5
            trace.now += 500
    session = tracelens_core.Session(trace.save(tmp_path / "t.json"))
    for speedups, gain in {("op:mm", 2): 400, ("op:mm", 0.5): -800, ("module:Linear", inf): 1000}.items():
        assert gain_us(session.whatif(speedups=dict([speedups]))) == pytest.approx(gain, abs=1)
    assert one(session.whatif(speedups={"host": 2}), "whatif")["pct_saved"] == pytest.approx(50)
    assert notice(session.whatif(speedups={"kernels": 2}), "empty_target")


def slow_host_then_slow_gemm():
    """Each 1,000 µs GEMM runs while the host works for 3,000. The GEMM could take under a third of that."""
    trace = TraceBuilder()
    for number in range(4):
        with trace.step(number), trace.frame("train.py(3): step"):
            mm(trace, 1000, 4096, 4096, 4096)
            with trace.frame("train.py(9): think"):
                trace.now += 3000
    return trace


def test_a_kernel_finding_that_the_host_hides_comes_after_the_hosts(tmp_path, tl):
    path = slow_host_then_slow_gemm().save(tmp_path / "t.json")
    host, kernel = rows(tracelens_core.analyze(path), "findings")
    assert (host["kind"], kernel["kind"], kernel["alone_us"]) == ("host_stall", "below_roofline", 0)
    assert host["saving_us"] == pytest.approx(4 * 2000, abs=50)
    assert "The profiler slowed the host" in " ".join(tl("analyze", path).out.split())
    assert gain_us(tracelens_core.whatif(path, findings=[2])) == 0
    assert gain_us(tracelens_core.whatif(path, findings=[1, 2])) == pytest.approx(
        host["saving_us"] + kernel["saving_us"]
    )


@pytest.mark.parametrize(("host_us", "saving_us"), [(0, [300]), (1000, [])])
def test_a_strangers_claims_are_simulated(host_us, saving_us, trace, tmp_path):
    (plugin := tmp_path / "mine.py").write_text("""
from tracelens_core import Finding, hookimpl
@hookimpl
def add_findings(analysis):
    claims = analysis.work["id"][analysis.work["name"] == "mine"]
    yield Finding(kind="mine", title="t", where="w", evidence="e", advice="a", saving_us=300, claims=claims)
""")
    trace.kernel("mine", 400)
    trace.graph(("other", 100))
    trace.events[-2]["dur"] += host_us  # a graph's launch is host time that no finding removes
    trace.events[-1]["ts"] += host_us
    found = rows(trace.analyze(extension_files=[plugin]), "findings", kind="mine")
    assert [row["saving_us"] for row in found] == saving_us


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Rank 0 computes for 1,000 µs and rank 1 for 900. Then an all-reduce takes 50."""
    folder = tmp_path_factory.mktemp("job")
    for rank, us in enumerate([1000, 900]):
        trace = TraceBuilder(rank=rank, world_size=2)
        mm(trace, us)
        collective(trace, 1050 - us, stream=7)
        trace.save(folder / f"rank{rank}.json")
    return folder


@pytest.fixture(scope="module")
def ranks(job):
    return tracelens_core.Session(job, jobs=1)


@pytest.mark.parametrize(
    ("speedups", "rank", "gain"),
    [
        ({"kernels": 2}, None, 500),
        ({"kernels": 2}, 0, 100),
        ({"kernels": 2}, 1, 0),
        ({"kernels": 0.5}, 1, -800),
        ({"communication": 2}, None, 25),
    ],
)
def test_a_job_gains_only_what_its_last_rank_does(speedups, rank, gain, ranks):
    assert gain_us(ranks.whatif(speedups=speedups, rank=rank)) == gain


def test_a_job_like_itself_takes_the_recorded_time(ranks):
    assert gain_us(ranks.whatif(like=ranks)) == 0


def test_communication_that_is_mostly_waiting_says_so(tmp_path):
    for rank, us in enumerate([1000, 100]):
        trace = TraceBuilder(rank=rank, world_size=2)
        mm(trace, us)
        collective(trace, 1050 - us, stream=7)
        trace.save(tmp_path / f"rank{rank}.json")
    reason = one(tracelens_core.whatif(tmp_path, jobs=1), "whatif", target="communication", factor=2)["reason"]
    assert reason.startswith("90.0% of it is waiting")


def test_one_rank_alone_says_that_the_others_must_keep_up(job):
    report = tracelens_core.whatif(job / "rank0.json", speedups={"kernels": 2})
    assert (gain_us(report), "keep up" in notice(report, "other_ranks_keep_up")) == (500, True)


def test_a_jobs_saving_is_the_mean_ranks(tmp_path):
    for rank in (0, 1):
        trace = TraceBuilder(rank=rank, world_size=2)
        trace.kernel("k", 1000)
        if rank == 0:
            pointwise(trace, "copy_", tensor(500, 1000), tensor(500, 1000, strides=(1, 500)), us=400)
        trace.save(tmp_path / f"rank{rank}.json")
    assert one(tracelens_core.analyze(tmp_path, jobs=1), "findings")["saving_us"] == 400 / 2
