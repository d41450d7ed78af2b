"""Findings from kernels' names and their order alone, as in a recording without ops; and on the CPU."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tracelens_builtin.findings import add_findings
from tracelens_core.testing import TraceBuilder, tensor
from tracelens_core.toolkit.roofline import bounds


def pointwise(functor):
    return f"void at::native::vectorized_elementwise_kernel<4, at::native::{functor}>(int)"


def foreach(functor):
    return f"void at::native::multi_tensor_apply_kernel<TensorListMetadata<2>, at::native::{functor}>(int)"


KERNELS = {
    "gemm": "ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_stages_32x5_tn",
    "gemv": "void gemv2T_kernel_val<int, int, __nv_bfloat16, __nv_bfloat16, float>(int)",
    "marlin": "void marlin::Marlin<__half, 256>(int4 const*)",
    "flash": "void flash_fwd_splitkv_kernel<Flash_fwd_kernel_traits<128, cutlass::bfloat16_t>>(Params)",
    "softmax": "void at::native::cunn_SoftMaxForward<8, c10::BFloat16, float, SoftMaxForwardEpilogue>(int)",
    "softmax_backward": "void softmax_warp_backward<float, float, float, 10, false, false>(float*)",
    "log_softmax": "void softmax_warp_forward<float, float, float, 10, true, false>(float*)",
    "max": "void at::native::reduce_kernel<512, 1, ReduceOp<float, MaxOps<float>>>(int)",
    "argmax": "void at::native::reduce_kernel<512, 1, ReduceOp<float, ArgMaxOps<float>>>(int)",
    "sum": "void at::native::reduce_kernel<512, 1, ReduceOp<float, sum_functor<float>>>(int)",
    "mul": pointwise("MulFunctor<float>"),
    "add": pointwise("CUDAFunctor_add<float>"),
    "div": pointwise("DivFunctor<float>"),
    "exp": pointwise("exp_kernel_cuda()"),
    "triton": "triton_poi_fused_add_mul_0",
    "each_mul": foreach("BinaryOpScalarFunctor<float, 1, 1, 0>"),
    "each_lerp": foreach("TernaryOpScalarFunctor<float, 2, 2, 0>, LerpFunctor<float>"),
    "fused_adam": foreach("FusedAdamMathFunctor<float, 4>"),
}


def run_of(words):
    """Each word is a kernel of 100 µs, or of as many as follow its colon."""
    trace = TraceBuilder()
    with trace.step(0):
        for word in words.split():
            name, _, us = word.partition(":")
            trace.kernel(KERNELS[name], float(us or 100))
    return trace.analysis()


def savings_us(analysis):
    """The GPU time that each finding removes, by its title."""
    durations = analysis.work.set_index("id")["duration_ns"]
    return {
        finding.title: round(np.sum(durations[finding.change.events] - finding.change.durations_ns) / 1000)
        for finding in add_findings(analysis)
    }


FORWARD = "gemm mul max add exp sum div gemm"


@pytest.mark.parametrize(
    ("words", "saving_us"),
    [
        ("gemm mul softmax:300 gemm", 400),
        (FORWARD, 600),
        ("gemm softmax gemm gemm gemm softmax_backward mul gemm gemm", 300),
        (f"{FORWARD} gemm gemm div mul mul sum add mul mul gemm gemm", 600 + 700),
        (f"{FORWARD} gemm gemm div:9 mul:9 mul:9 sum:9 add:9 mul:9 gemm gemm", 600),  # a norm's backward pass
        ("gemm log_softmax gemm", None),
        ("gemm softmax div argmax mul gemm", None),  # sampling
        ("gemm:10 softmax mul gemm:500", None),  # a router
    ],
)
def test_attention_is_told_by_the_order_of_its_kernels(words, saving_us):
    assert savings_us(run_of(words)).get("Attention is not fused") == saving_us


@pytest.mark.parametrize(
    ("words", "saving_us"),
    [
        ("gemm mul:30 sum:20 add:5 mul:40 gemm", 55),
        ("gemm mul add gemm add mul gemm", 200),
        ("mul add " * 6, 1000),
        ("gemm mul add gemm softmax_backward", 80),  # training gains less
        ("gemm mul gemm add gemm", None),
        ("add add add add add", None),
        ("gemm triton mul triton gemm", None),
    ],
)
def test_small_kernels_in_a_row_become_the_longest_of_them(words, saving_us):
    assert savings_us(run_of(words)).get("Memory-bound ops are not fused") == saving_us


@pytest.mark.parametrize(
    ("words", "saving_us"),
    [
        ("gemm each_mul each_lerp", 0.4 * 200),
        ("softmax_backward gemm " + "mul add " * 32, 0.4 * 6400),
        ("gemm each_mul each_lerp fused_adam", None),  # an average of the weights
        ("softmax_backward gemm each_mul each_mul", None),
    ],
)
def test_an_optimizer_is_told_by_its_kernels(words, saving_us):
    assert savings_us(run_of(words)) == ({"The optimizer is not fused": saving_us} if saving_us else {})


@pytest.mark.parametrize("seed", range(5))
def test_no_change_makes_a_kernel_longer_and_its_ends_are_in_order(seed):
    dice = random.Random(seed)
    words = [f"{name}:{dice.randint(1, 900)}" for name in dice.choices(list(KERNELS), k=200)]
    analysis = run_of(" ".join([*words, FORWARD]))
    durations = analysis.work.set_index("id")["duration_ns"]
    findings = list(add_findings(analysis))
    assert len(findings) >= 2
    for finding in findings:
        most, expected, least = (np.asarray(end.durations_ns) for end in (finding.most, finding.change, finding.least))
        in_order = [np.zeros(len(most)), most, expected, least, durations[finding.change.events]]
        assert (np.diff(in_order, axis=0) > -1e-6).all(), finding.title


def as_one_step(analysis, label, tokens):
    return replace(analysis, steps=[analysis.steps[0].model_copy(update={"label": label, "tokens": tokens})])


def test_decoding_is_told_what_twice_the_batch_would_give():
    """Of 10 ms, attention grows with the batch, and at worst the small kernel too."""
    analysis = as_one_step(run_of("gemm:6000 flash:2500 triton:1500"), "decode batch 8", 8)
    (finding,) = add_findings(analysis)
    assert finding.evidence == (
        "60.0% of its time goes to reading weights. Twice the batch would give 1,143 to 1,280 tokens/s instead of 800."
    )
    assert np.sum(finding.change.durations_ns) == pytest.approx(6e6 * (1 - 0.38), rel=0.001)
    assert set(bounds(analysis)) == {"memory"}


@pytest.mark.parametrize(("label", "tokens"), [("prefill", 8), ("decode batch 512", 512)])
def test_compute_limits_prefill_and_large_batches(label, tokens):
    analysis = as_one_step(run_of("gemm:6000"), label, tokens)
    assert (savings_us(analysis), list(bounds(analysis))) == ({}, ["compute"])


def test_without_labels_products_with_a_vector_are_decoding():
    (finding,) = add_findings(run_of("gemv:1000 flash:1000"))
    assert "give 1.3 times the tokens per second" in finding.evidence


def test_weights_that_are_narrow_already_are_not_told_to_be():
    assert savings_us(as_one_step(run_of("marlin:6000"), "decode", 1)) == {}


@pytest.mark.parametrize(("between", "saving_us"), [("aten::mul", 0.9 * 2000), ("aten::bernoulli_", None)])
def test_attention_on_the_cpu_saves_host_time_unless_it_has_dropout(between, saving_us):
    trace = TraceBuilder(device=None)
    heads, scores = tensor(8, 512, 64), tensor(8, 512, 512)
    for name, inputs in [
        ("aten::bmm", (heads, tensor(8, 64, 512))),
        ("aten::_softmax", (scores, -1, False)),
        (between, (scores, 0.5)),
        ("aten::bmm", (scores, heads)),
    ]:
        with trace.op("aten::view"):
            pass
        with trace.op(name, *inputs):
            trace.now += 1000
    gone = [np.sum(one.change.host_ends_ns - one.change.host_starts_ns) for one in add_findings(trace.analysis())]
    assert gone == ([pytest.approx(1000 * saving_us, rel=0.01)] if saving_us else [])
