"""Steps, groups and folding, on synthetic traces."""

import subprocess
import sys

import pandas as pd
import pytest

from tracelens_core import analyze
from tracelens_core.testing import TraceBuilder, tensor
from tracelens_vllm.groups import group_of_kernel

GEMM, ATTENTION, ARGMAX = "nvjet_tst_64x8", "kernel_unified_attention_2d", "reduce_kernel<ArgMaxOps<float>>"
WORKER = "vllm/v1/worker/gpu_worker.py(569): execute_model"


def tables(trace, **options):
    return trace.analyze(plugins=["vllm"], **options).tables


def decode(trace, batch, *kernels):
    with trace.annotation(f"execute_context_0(0)_generation_{batch}({batch})"):
        trace.graph(*kernels)


def piecewise(trace, us=10):
    trace.graph((GEMM, us))
    trace.kernel(ATTENTION, us)
    trace.graph((GEMM, us))


def test_a_step_holds_its_sampling_and_work_that_runs_after_the_next_marker():
    trace = TraceBuilder()
    for us in (1000, 300):
        decode(trace, 4, (GEMM, us), (ATTENTION, 50))
        with trace.module("Sampler_0"):
            trace.kernel("elementwise_kernel", 7)

    found = tables(trace)

    assert found["vllm_steps"]["gpu_time_us"].tolist() == found["steps"]["gpu_time_us"].tolist() == [1057, 357]
    assert found["steps"]["label"].tolist() == ["decode batch 4"] * 2
    assert found["vllm_decode"].set_index("group")["mean_us"].to_dict() == {"gemm": 650, "attention": 50, "sampling": 7}
    assert tables(trace, step=1)["vllm_steps"][["step", "gpu_time_us"]].to_numpy().tolist() == [[1, 357]]


def test_busy_idle_and_gap_make_up_the_elapsed_time():
    trace = TraceBuilder()
    with trace.annotation("step[DECODE bs=1]") as marker:
        trace.kernel(GEMM, 10, at=marker["ts"] + 20)
        trace.kernel(GEMM, 10, at=marker["ts"] + 35)

    row = tables(trace)["vllm_steps"].iloc[0]

    assert row[["elapsed_us", "gpu_time_us", "idle_us", "gap_us"]].tolist() == [45, 20, 5, 20]


def test_nested_markers_are_one_step_and_a_step_without_kernels_is_empty():
    trace = TraceBuilder()
    with trace.annotation("execute_new_0_cached_2"), trace.annotation("step[DECODE bs=2]"):
        trace.kernel(GEMM)
    with trace.annotation("step[DECODE bs=2]"):
        pass

    found = tables(trace)

    assert found["vllm_steps"]["phase"].tolist() == ["decode", "empty"]
    assert found["vllm_steps"]["tokens"].iloc[0] == 2
    assert found["vllm_decode"]["steps"].tolist() == [1]


def test_graph_mode_goes_by_where_attention_runs():
    trace = TraceBuilder()
    with trace.annotation("step[EXTEND bs=1 toks=9000]"):
        trace.kernel(ATTENTION)
    with trace.annotation("step[EXTEND bs=1 toks=9]"):
        piecewise(trace)
    with trace.annotation("step[DECODE bs=1]"):
        trace.graph((ATTENTION, 5))
        trace.graph((ATTENTION, 1))
    assert tables(trace)["vllm_steps"]["graph_mode"].tolist() == ["none", "piecewise", "full"]


def test_a_later_chunk_of_prefill_is_not_folded_into_decode():
    trace = TraceBuilder()
    with trace.annotation("execute_new_0_cached_2"):
        piecewise(trace, 900)
    with trace.annotation("execute_new_0_cached_2"):
        trace.graph((GEMM, 10), (ATTENTION, 10))
    with trace.annotation("execute_new_0_cached_600"):  # too many requests for any graph
        trace.kernel(GEMM)

    steps = tables(trace)["vllm_steps"]

    assert steps["phase"].tolist() == ["mixed", "decode", "decode"]
    assert steps["inferred"].all()


@pytest.mark.parametrize("frame", [WORKER, "python/sglang/srt/managers/scheduler.py(30): run_batch"])
def test_frames_give_steps_with_inferred_phases(frame):
    trace = TraceBuilder()
    for number in range(4):
        with trace.frame(frame), trace.frame(frame):
            if number == 0:
                trace.kernel(GEMM, 800)
            elif number < 3:
                piecewise(trace)

    report = trace.analyze(plugins=["vllm"])

    steps = report.tables["vllm_steps"]
    assert steps["phase"].tolist() == ["prefill", "decode", "decode", "empty"]
    assert steps["inferred"].tolist() == [True, True, True, False]
    assert report.tables["vllm_decode"]["batch"].isna().all()
    assert "vllm_phases_inferred" in {notice.code for notice in report.notices}


def test_samplers_close_steps_and_time_and_shapes_tell_them_apart():
    trace = TraceBuilder()
    for tokens, us in [(300, 500), (4, 40), (4, 42), (2, 39)]:
        with trace.op("vllm::unified_attention", tensor(tokens, 8, 64)):
            trace.kernel(ATTENTION, us)
        with trace.module("Sampler_0"):
            trace.kernel(ARGMAX, 1)

    found = tables(trace)

    assert found["steps"]["label"].tolist() == ["prefill", "decode batch 4", "decode batch 4", "decode batch 2"]
    assert found["steps"]["gpu_time_us"].tolist() == [501, 41, 43, 40]


def test_one_unmarked_eager_step_has_no_phase():
    trace = TraceBuilder()
    with trace.frame(WORKER):
        trace.kernel(GEMM)
    assert tables(trace)["vllm_steps"]["phase"].isna().tolist() == [True]


def test_without_launches_there_are_no_steps_rather_than_steps_of_no_time():
    trace = TraceBuilder()
    decode(trace, 4, (GEMM, 10))
    trace.events = [event for event in trace.events if event["cat"] != "cuda_runtime"]

    report = trace.analyze(plugins=["vllm"])

    assert "vllm_steps" not in report.tables
    assert "vllm_no_steps" in {notice.code for notice in report.notices}


def test_folding_keeps_batch_sizes_apart_and_names_the_outlier():
    trace = TraceBuilder()
    for number in range(101):
        decode(trace, 8, (GEMM, 100 + number / 100), (ATTENTION, 525 if number == 37 else 20))
    decode(trace, 2, (GEMM, 60), ("rms_norm_kernel", 1), ("rms_norm_kernel", 2))

    found = tables(trace)

    rows = found["vllm_decode"].set_index(["batch", "group"])
    figures = ["steps", "calls", "mean_us", "p50_us", "p99_us"]
    assert rows.index.tolist() == [(8, "gemm"), (8, "attention"), (2, "gemm"), (2, "norm")]
    assert rows.loc[(8, "gemm"), figures].tolist() == pytest.approx([101, 1, 100.5, 100.5, 100.99])
    assert rows.loc[(8, "attention"), figures].tolist() == pytest.approx([101, 1, 25, 20, 20])
    assert rows.loc[(2, "norm"), figures].tolist() == [1, 2, 3, 3, 3]
    assert rows["outliers"].dropna().to_dict() == {(8, "attention"): "37"}
    assert found["vllm_steps"].query("outlier")["step"].tolist() == [37]


def test_draft_and_verify_fold_apart():
    trace = TraceBuilder()
    for mode, us in [("DRAFT", 10), ("VERIFY", 90)] * 2:
        with trace.annotation(f"step[{mode} bs=4]"):
            trace.kernel(GEMM, us)
    assert tables(trace)["vllm_decode"].set_index("variant")["mean_us"].to_dict() == {"draft": 10, "verify": 90}


def test_the_summary_has_eight_rows_that_add_up():
    names = [
        GEMM,
        ATTENTION,
        "rms_norm_kernel",
        "act_and_mul_kernel",
        "fused_rope",
        "fused_moe_kernel",
        "store_kvcache",
    ]
    trace = TraceBuilder()
    with trace.annotation("execute_context_1(100)_generation_0(0)"):
        trace.graph(*((name, 10 * us) for us, name in enumerate(names, 1)))
    decode(trace, 1, *((name, us) for us, name in enumerate(names, 1)))

    report = trace.analyze(plugins=["vllm"])

    summary = report.tables["vllm_summary"].set_index("per_step")
    assert report.layouts["vllm_summary"].screen_rows == len(summary) == 8
    assert summary["decode_us"].tolist()[:7] == [7, 6, 5, 4, 3, 2 + 1, 28]
    assert summary.loc["GPU time", "prefill_us"] == 280
    assert summary["pct_of_prefill"].sum() == pytest.approx(100)


@pytest.mark.parametrize(
    ("kernel", "group"),
    [
        ("void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<Gemm>>>(P)", "attention"),
        ("void paged_attention_ll4mi_reduce_kernel<half>(half*)", "attention"),
        ("_fwd_kernel", "attention"),
        ("_layer_norm_fwd_kernel", "norm"),
        ("void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)", "communication"),
        ("void vllm::cross_device_reduce_1stage<half, 2>(int)", "communication"),
        ("_fused_qk_rope_reshape_and_cache_kernel", "kv_write"),
        ("void marlin_moe_wna16::Marlin<1l, 128>(int4 const*)", "moe_gemm"),
        ("void marlin::Marlin<1l, 128>(int4 const*)", "gemm"),
        ("void ck::kernel_moe_gemm<ck::GridwiseMoeGemm<int>>(int)", "moe_gemm"),
        ("_finalize_matmul_scatter_bf16", "moe_routing"),
        ("_ZN5aiter24add_rmsnorm_quant_kernelIDF16bDF16bLi64EEvPT0_", "norm"),
        ("_ZN4vllm18act_and_mul_kernelIN3c108BFloat16EEEvPT_", "activation"),
        ("void vllm::rotary_embedding_kernel<half, true>(long const*)", "rope"),
        ("per_token_group_quant_8bit_kernel", "quantize"),
        ("_lora_shrink_kernel", "lora"),
        ("_gumbel_sample_kernel", "sampling"),
        ("triton_red_fused__to_copy_add_addmm_mean_mul_pow_rsqrt_0", "norm"),
        ("triton_poi_fused_mul_silu_1", "activation"),
        ("triton_poi_fused_constant_pad_nd_moe_forward_0", None),
        ("get_device_properties_kernel", None),
    ],
)
def test_a_kernels_name_gives_its_group(kernel, group):
    assert group_of_kernel(kernel) == group


def test_a_job_shows_one_ranks_step_and_keeps_every_ranks_rows(tmp_path):
    for rank, us in enumerate([10, 12]):
        trace = TraceBuilder(rank=rank, world_size=2)
        decode(trace, 4, (GEMM, us))
        trace.save(tmp_path / f"rank{rank}.json")

    report = analyze(tmp_path, plugins=["vllm"], jobs=1)

    assert report.layouts["vllm_summary"].screen_rows
    assert report.tables["vllm_summary"].set_index("per_step").loc["GPU time", "decode_us"] == 10
    assert report.tables["vllm_decode"].set_index("rank")["mean_us"].to_dict() == {0: 10, 1: 12}


def test_a_wrapper_is_split_by_its_kernels():
    trace = TraceBuilder()
    with trace.annotation("step[DECODE bs=1]"), trace.op("vllm::moe_forward", tensor(1, 64), tensor(1, 8)):
        trace.kernel("topkGatingSoftmax", 3)
        trace.kernel("fused_moe_kernel", 40)

    ops = tables(trace)["ops"]

    assert ops.set_index("category")["gpu_time_us"].to_dict() == {"moe": 40, "moe_routing": 3}
    assert ops["flops"].isna().all()


def test_a_trace_of_no_engine_is_left_alone():
    trace = TraceBuilder()
    with trace.step(3), trace.module("Sampler_0"), trace.op("_C::rms_norm", tensor(4, 8), tensor(4, 8), tensor(8)):
        trace.kernel("rotary_embedding_kernel")

    with_plugin, without = trace.analyze(plugins=["vllm"]), trace.analyze(plugins=[])

    assert with_plugin.notices == without.notices
    assert list(with_plugin.tables) == list(without.tables)
    for name, table in without.tables.items():
        pd.testing.assert_frame_equal(with_plugin.tables[name], table)


def test_the_front_end_trace_points_to_a_workers(tmp_path):
    trace = TraceBuilder(device=None)
    with trace.op("aten::empty"):
        pass
    report = analyze(trace.save(tmp_path / "host_1.async_llm.17.pt.trace.json"), plugins=["vllm"])
    assert "worker's trace" in next(notice.message for notice in report.notices if notice.code == "vllm_front_end")


def test_help_needs_no_heavy_library():
    script = (
        "import sys, typer; from tracelens_vllm.plugin import Serving; Serving().add_commands(typer.Typer());"
        "print({'numpy', 'pandas', 'matplotlib', 'pydantic'} & sys.modules.keys())"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
