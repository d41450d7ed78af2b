"""Phases that no marker gives, on synthetic traces. Times are in milliseconds."""

import pytest

from tracelens_core.testing import TraceBuilder

WORKER = "vllm/v1/worker/gpu_worker.py(569): execute_model"
ROCM_DECODE, ROCM_PREFILL = "void paged_attention_ll4mi_QKV_mfma16_kernel<half>(half*)", "_fwd_kernel"
CUDA_DECODE, CUDA_PREFILL = "fmhaSm100Kernel_H64PagedKvForGen", "fmhaSm100Kernel_H64PagedKvPersistentContext"
FLASH = "void cutlass::device_kernel<flash::FlashAttnFwdSm90<int>>(Params)"
FLASHINFER_DECODE, FLASHINFER_PREFILL = "BatchDecodeWithPagedKVCacheKernel", "BatchPrefillWithPagedKVCacheKernel"


def step(ms, *attention, graphs="none", waiting_ms=0, marker=None):
    def run(trace):
        gemm, kernels = ("nvjet_tst_64x8", 1000 * ms - 10 * len(attention)), [(name, 10) for name in attention]
        if waiting_ms:
            kernels.append(("void vllm::cross_device_reduce_1stage<half, 2>(int)", 1000 * waiting_ms))
        with trace.annotation(marker) if marker else trace.frame(WORKER):
            if graphs == "full":
                trace.graph(gemm, *kernels)
                return
            if graphs == "piecewise":
                trace.graph(gemm)
            else:
                trace.kernel(*gemm)
            for kernel in kernels:
                trace.kernel(*kernel)

    return run


def tables(*steps):
    trace = TraceBuilder()
    for run in steps:
        run(trace)
    return trace.analyze(plugins=["vllm"]).tables


def phases(*steps):
    return [phase if isinstance(phase, str) else None for phase in tables(*steps)["vllm_steps"]["phase"]]


@pytest.mark.slow
@pytest.mark.parametrize("decode_steps", [1, 9])
@pytest.mark.parametrize("graphs", ["none", "piecewise", "full"])
@pytest.mark.parametrize(
    ("in_prefill", "in_decode"),
    [
        ([ROCM_PREFILL, ROCM_DECODE], [ROCM_DECODE]),
        ([ROCM_PREFILL, "kernel_paged_attention_2d"], ["kernel_paged_attention_2d"]),
        ([CUDA_PREFILL], [CUDA_DECODE]),
        ([FLASH], [FLASH]),
    ],
)
def test_a_long_prefill_stays_out_of_decode(in_prefill, in_decode, graphs, decode_steps):
    found = tables(step(130, *in_prefill), *[step(17, *in_decode, graphs=graphs)] * decode_steps)

    assert found["vllm_steps"]["phase"].tolist() == ["prefill"] + ["decode"] * decode_steps
    assert found["vllm_decode"]["mean_us"].sum() == pytest.approx(17_000)


def test_graphs_and_time_together_outweigh_the_decode_kernel():
    decode = step(17, ROCM_DECODE, graphs="piecewise")
    assert phases(step(130, ROCM_DECODE), decode, decode) == ["prefill", "decode", "decode"]


def test_a_short_prompt_is_known_by_its_kernel_or_its_graphs():
    assert phases(step(18, ROCM_PREFILL, ROCM_DECODE), step(17, ROCM_DECODE)) == ["prefill", "decode"]
    assert phases(step(18, FLASH, graphs="piecewise"), step(17, FLASH, graphs="full")) == ["prefill", "decode"]


@pytest.mark.parametrize(("prefill", "decode"), [(CUDA_PREFILL, CUDA_DECODE), (FLASHINFER_PREFILL, FLASHINFER_DECODE)])
def test_chunks_beside_decoding_requests_are_mixed_even_as_the_majority(prefill, decode):
    steps = [step(60, prefill), *[step(60, prefill, decode)] * 8, step(17, decode)]
    assert phases(*steps) == ["prefill"] + ["mixed"] * 8 + ["decode"]


@pytest.mark.parametrize(
    "odd",
    [
        step(25, ROCM_DECODE),  # too many requests for a graph
        step(60, ROCM_DECODE, graphs="full"),  # far longer contexts
        step(17, ROCM_PREFILL, ROCM_DECODE, graphs="full"),  # verifying draft tokens
    ],
)
def test_one_sign_of_prefill_does_not_overrule_those_of_decode(odd):
    assert phases(odd, *[step(17, ROCM_DECODE, graphs="full")] * 4) == ["decode"] * 5


def test_waiting_for_another_rank_is_no_sign_of_prefill():
    assert phases(step(17, FLASH, waiting_ms=200), *[step(17, FLASH, waiting_ms=1)] * 3) == ["decode"] * 4


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([step(130, ROCM_PREFILL, ROCM_DECODE)], ["prefill"]),
        ([step(17, ROCM_DECODE)], ["decode"]),
        ([step(130, FLASH), step(125, FLASH)], [None, None]),
        ([step(60, ROCM_DECODE), step(17, ROCM_DECODE)], [None, "decode"]),
    ],
)
def test_few_steps_get_a_phase_only_if_the_signs_lean_one_way(steps, expected):
    assert phases(*steps) == expected


def test_an_eager_chunk_under_a_marker_of_cached_requests_is_found_by_its_time():
    one, many = "execute_new_0_cached_1", "execute_new_0_cached_200"
    steps = [step(130, FLASH, marker=one), *[step(17, FLASH, marker=one)] * 3, step(60, FLASH, marker=many)]
    assert phases(*steps) == ["prefill"] + ["decode"] * 4


def test_a_prefill_kernel_in_every_cached_step_is_speculative_decoding():
    assert phases(*[step(17, ROCM_PREFILL, ROCM_DECODE, marker="execute_new_0_cached_4")] * 3) == ["decode"] * 3


def test_the_draft_models_prefill_is_labelled_apart_and_stays_out_of_decode():
    marked = [("EXTEND bs=2 toks=900", 90), ("DRAFT bs=2 toks=900", 9), ("DRAFT bs=2", 1), ("VERIFY bs=2", 10)]

    found = tables(*(step(ms, FLASH, marker=f"step[{fields}]") for fields, ms in marked))

    labels = ["prefill", "prefill draft", "decode batch 2 draft", "decode batch 2 verify"]
    assert found["steps"]["label"].tolist() == labels
    assert found["vllm_decode"].groupby("variant")["mean_us"].sum().to_dict() == {"draft": 1000, "verify": 10_000}
