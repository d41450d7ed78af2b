"""Models against arithmetic, and attention against counting its mask. All traces are synthetic."""

import pytest
from model_costs import ops_table

from tracelens_core.testing import TraceBuilder, tensor

FP8 = "c10::Float8_e4m3fn"
T, H = 16, 256
PREFILL, DECODE = [(5, 5), (7, 40)], [(1, 300), (1, 9)]


def f32(*dims):
    return tensor(*dims, dtype="float")


def of(dtype, *dims):
    return tensor(*dims, dtype=dtype)


X, PACKED, SCALES, WORKSPACE = tensor(T, H), of("int", H // 16, 128), tensor(2, 64), of("int", 999)
MARLIN = 2 * T * 64 * H, 2 * T * H + H * 64 // 2 + 2 * 128 + 2 * T * 64
X8, W8, W8_T, X4 = of(FP8, T, H), of(FP8, 64, H), of(FP8, H, 64), of("unsigned char", T, H // 2)
PRODUCT = 2 * T * 64 * H
BYTES_8_BIT = T * H + 64 * H + 2 * T * 64 + 8  # with two scales
CACHE = of("unsigned char", 4_000_000, 16, 2, 64)
CASES = {
    "_C::cutlass_scaled_mm": (
        [tensor(T, 64), of(FP8, T, H), of(FP8, H, 64), f32(1), f32(1), None],
        (2 * T * 64 * H, T * H + H * 64 + 2 * T * 64 + 8),
    ),
    "_C::cutlass_scaled_fp4_mm": (
        [
            tensor(T, 64),
            of("unsigned char", T, H // 2),
            of("unsigned char", 64, H // 2),
            of(FP8, T, 16),
            of(FP8, 64, 16),
        ],
        (2 * T * 64 * H, (T + 64) * (H // 2 + 16) + 2 * T * 64),
    ),
    "_C::gptq_marlin_gemm": (
        [X, tensor(T, 64), PACKED, None, SCALES, None, None, None, None, WORKSPACE, 1125899, T, 64, H, True, False],
        MARLIN,
    ),
    "_C::marlin_gemm": ([X, None, PACKED, None, SCALES, None, None, WORKSPACE, 1125899, T, 64, H, True], MARLIN),
    "_C::machete_mm": ([X, of("int", H // 8, 64), 1125899, None, SCALES, None, 128], MARLIN),
    "vllm::rocm_unquantized_gemm": ([X, tensor(64, H), None], (2 * T * 64 * H, 2 * (T * H + 64 * H + T * 64))),
    "vllm::cuda_skinny_unquantized_gemm": ([X, tensor(64, H)], (PRODUCT, 2 * (T * H + 64 * H + T * 64))),
    "vllm::cuda_flashinfer_bf16_gemm": (
        [tensor(2, T // 2, H), tensor(64, H), tensor(64), True, None],
        (PRODUCT, 2 * (T * H + 64 * H + 64 + T * 64)),
    ),
    "vllm::marlin_gemm": ([X, PACKED, None, SCALES, None, None, WORKSPACE, 1125899, T, 64, H, True], MARLIN),
    "vllm::triton_w4a16_gemm": ([X, of("int", H, 64 // 8), SCALES, None, 128, 8, 4], MARLIN),
    "vllm::rocm_aiter_w8a8_gemm": ([X8, W8, f32(1), f32(1), None, 15], (PRODUCT, BYTES_8_BIT)),
    "vllm::mm_mxfp8": ([X8, W8_T, f32(1), f32(1), 15], (PRODUCT, BYTES_8_BIT)),
    "vllm::rocm_mxfp8_block32_gemm": ([X8, f32(1), W8, f32(1), 15], (PRODUCT, BYTES_8_BIT)),
    "vllm::fp8_gemm_nt_op": ([X8, f32(1), W8, f32(1), tensor(T, 64), True], (PRODUCT, BYTES_8_BIT)),
    "vllm::flashinfer_fp8_blockscale_gemm": ([X, W8, f32(2)], (PRODUCT, BYTES_8_BIT + T * H)),
    "vllm::bmm_fp8": ([of(FP8, 1, T, H), of(FP8, 1, H, 64), f32(), f32()], (PRODUCT, BYTES_8_BIT)),
    "vllm::flashinfer_mm_fp4": ([X4, of("unsigned char", H // 2, 64)], (PRODUCT, (T + 64) * H // 2 + 2 * T * 64)),
    "vllm::rocm_aiter_mxfp4_gemm_dynamic_quant": (
        [X, of("unsigned char", 64, H // 2)],
        (PRODUCT, 2 * T * H + 64 * H // 2 + 2 * T * 64),
    ),
    "_C::rms_norm": ([X, X, tensor(H), 1e-5], (4 * T * H, 2 * (2 * T * H + H))),
    "_C::fused_add_rms_norm": ([X, X, tensor(H), 1e-5], (5 * T * H, 2 * (4 * T * H + H))),
    "_C::silu_and_mul": ([X, tensor(T, 2 * H)], (5 * T * H, 2 * 3 * T * H)),
    "_C::static_scaled_fp8_quant": ([of(FP8, T, H), X, f32()], (T * H, 3 * T * H + 4)),
    "_C::rotary_embedding": (
        [of("long int", T), X, tensor(T, 64), 64, tensor(131072, 32), True],
        (3 * T * 5 * 32, 2 * (2 * T * 5 * 32 + T * 32) + 8 * T),
    ),
    "_C_cache_ops::reshape_and_cache_flash": (
        [tensor(T, 2, 64), tensor(T, 2, 64), CACHE, CACHE, of("long int", 10), None, f32(), f32()],
        (0, 2 * 10 * 128 * (2 + 1) + 8 * 10),
    ),
    "_C_cache_ops::concat_and_cache_mla": (
        [tensor(T, 512), tensor(T, 64), tensor(9000, 16, 576), of("long int", T)],
        (0, T * 576 * 4 + 8 * T),
    ),
    "vllm::inplace_fused_experts": (  # one token uses exactly its 2 of the 8 experts
        [tensor(1, H), tensor(8, 2 * 96, H), tensor(8, H, 96), f32(1, 2), of("int", 1, 2)],
        (6 * 2 * H * 96, 2 * (2 * H + 2 * 3 * H * 96)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_flops_and_bytes(name):
    inputs, expected = CASES[name]
    trace = TraceBuilder()
    with trace.annotation("step[DECODE bs=16]"), trace.op(name, *inputs):
        trace.kernel("some_kernel")

    row = ops_table(trace, plugins=("vllm",)).iloc[0]

    assert (row["flops"], row["bytes"]) == expected


def counted_mask(requests, window=10**9):
    """Pairs and distinct keys, one by one."""
    seen = [
        (request, key)
        for request, (new, length) in enumerate(requests)
        for query in range(length - new, length)
        for key in range(length)
        if query - window < key <= query
    ]
    return len(seen), len(set(seen))


def attention_rows(marker, layer_us=(10,), tokens=16, kernel="kernel_unified_attention_2d", **settings):
    trace = TraceBuilder()
    query, key = tensor(tokens, 8, 64), tensor(tokens, 2, 64)
    with trace.annotation(marker):
        for us in layer_us:
            with trace.op("vllm::unified_attention_with_output", query, key, key, query, None):
                with trace.op("_C_cache_ops::reshape_and_cache_flash", key, key, CACHE, CACHE, of("long int", tokens)):
                    trace.kernel("reshape_and_cache_flash_kernel", 1)
                with trace.op("_vllm_fa3_C::fwd", query):
                    trace.kernel(kernel, us)
    ops = trace.analyze(plugins=["vllm"], settings={f"vllm.{k}": v for k, v in settings.items()}).tables["ops"]
    return ops[ops["category"] == "attention"]


def cost(requests, window=10**9):
    pairs, keys = counted_mask(requests, window)
    return [4 * 64 * 8 * pairs, sum(new for new, _ in requests) * 8 * 128 * 2 + keys * 2 * 128]


def test_attention_counts_the_unmasked_pairs_and_the_caches_own_dtype(detailed_marker):
    row = attention_rows(detailed_marker(PREFILL, DECODE), sliding_window=0).iloc[0]
    assert row[["flops", "bytes"]].tolist() == cost(PREFILL + DECODE)
    assert (row["gpu_time_us"], row["upper_bound"]) == (10, False)


def test_alike_layers_are_an_upper_bound_until_the_window_is_given(detailed_marker):
    assert attention_rows(detailed_marker(PREFILL, DECODE), (10, 10))["upper_bound"].tolist() == [True]


def test_only_the_faster_layers_are_an_upper_bound(detailed_marker):
    rows = attention_rows(detailed_marker(decode=DECODE), (10, 40, 11, 42))
    assert rows.set_index("gpu_time_us")["upper_bound"].to_dict() == {82: False, 21: True}


@pytest.mark.parametrize("only", [(12, 12), (7, 40), (1, 300), (1, 3)])
def test_a_window_is_exact_for_one_request(detailed_marker, only):
    row = attention_rows(detailed_marker([only]), sliding_window=8).iloc[0]
    assert row[["flops", "bytes", "upper_bound"]].tolist() == [*cost([only], 8), False]


def test_a_window_bounds_many_requests(detailed_marker):
    row = attention_rows(detailed_marker(PREFILL, DECODE), sliding_window=16).iloc[0]
    least, most = cost(PREFILL + DECODE, 16), cost(PREFILL + DECODE)
    assert row["upper_bound"]
    assert least[0] <= row["flops"] < most[0]
    assert least[1] <= row["bytes"] < most[1]


def test_the_pattern_says_which_layers_have_the_window(detailed_marker):
    rows = attention_rows(detailed_marker([(1, 300)]), (10, 11, 12), sliding_window=8, sliding_window_pattern=3)
    assert rows.set_index("gpu_time_us")["flops"].to_dict() == {21: cost([(1, 300)], 8)[0], 12: cost([(1, 300)])[0]}


def test_attention_has_no_figures_without_lengths_that_fit_it(detailed_marker):
    assert attention_rows("execute_context_1(16)_generation_0(0)")["flops"].isna().tolist() == [True]
    assert attention_rows(detailed_marker(PREFILL), tokens=2)["flops"].isna().tolist() == [True]


def test_latent_attention_expands_for_prefill_and_not_for_decode(detailed_marker):
    trace = TraceBuilder()
    inputs = tensor(14, 4, 192), tensor(14, 512), tensor(14, 1, 64), tensor(14, 4 * 128)
    with (
        trace.annotation(detailed_marker(PREFILL, DECODE)),
        trace.op("vllm::unified_mla_attention_with_output", *inputs),
    ):
        trace.kernel("flash_fwd_mla_kernel")

    row = trace.analyze(plugins=["vllm"]).tables["ops"].iloc[0]

    assert row["flops"] == 2 * 4 * (counted_mask(PREFILL)[0] * (192 + 128) + counted_mask(DECODE)[0] * (576 + 512))


def test_growing_sequences_share_a_row_and_one_step_stays_exact(detailed_marker):
    trace = TraceBuilder()
    query, key = tensor(1, 8, 64), tensor(1, 2, 64)
    for length in (100, 101, 102):
        with (
            trace.annotation(detailed_marker(decode=[(1, length)])),
            trace.op("vllm::unified_attention", query, key, key, None),
        ):
            trace.kernel("kernel_unified_attention_2d")

    whole, last = (trace.analyze(plugins=["vllm"], step=step).tables["ops"] for step in (None, 2))

    assert whole[["count", "flops"]].to_numpy().tolist() == [[3, cost([(1, 101)])[0]]]
    assert last["flops"].tolist() == [cost([(1, 102)])[0]]
