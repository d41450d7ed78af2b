"""The memory that a finding frees, in synthetic traces."""

import pytest
from memory_support import MB, Allocator, memory_of
from support import one

from tracelens_core.testing import tensor

SCORES, HEADS = tensor(8, 1024, 1024), tensor(8, 1024, 64)


def attention(gpu, is_kept):
    """Three tensors of scores, of 100 MB each, of which two are live at once."""
    first = gpu.op("aten::bmm", 100 * MB, HEADS, tensor(8, 64, 1024), us=500)
    scaled = gpu.op("aten::mul", 100 * MB, SCORES, 0.125, us=500)
    gpu.free(first)
    weights = gpu.op("aten::_softmax", 100 * MB, SCORES, -1, False, us=500)
    gpu.free(scaled)
    if is_kept:  # a mask that is broadcast to the scores
        gpu.op("aten::copy_", 20 * MB, SCORES, tensor(8, 1024, 1))
    gpu.op("aten::copy_", 3 * MB, HEADS, HEADS)
    gpu.op("aten::bmm", 5 * MB, SCORES, HEADS, us=500)
    if not is_kept:
        gpu.free(weights)


def test_unfused_attention_says_what_it_frees():
    gpu = Allocator(held=50 * MB)
    with gpu.trace.step(0):
        gpu.op("aten::zeros", 2 * MB)
    with gpu.trace.step(1):
        attention(gpu, is_kept=True)
        attention(gpu, is_kept=True)
    report, evidence = memory_of(gpu.trace, step=1, with_findings=True)
    row = one(report, "memory_savings")
    # At the peak, the first layer has kept 120 MB of scores and 8 MB besides, and the second holds 200 MB.
    assert (row["finding"], row["bytes"], row["new_peak_bytes"]) == ("Attention is not fused", 320 * MB, 68 * MB)
    assert row["pct_of_peak"] == pytest.approx(100 * 320 / 380)
    assert evidence["unfused_attention"].endswith(". It frees 320 MB (84.2%) at the memory peak.")


@pytest.mark.parametrize(("elsewhere", "ending"), [(142, "but another moment still needs 200 MB."), (190, "product).")])
def test_a_second_peak_limits_what_a_finding_frees(elsewhere, ending):
    gpu = Allocator(held=50 * MB)
    attention(gpu, is_kept=False)
    gpu.op("aten::mm", elsewhere * MB, tensor(64, 64), tensor(64, 64))
    _, evidence = memory_of(gpu.trace, with_findings=True)
    assert evidence["unfused_attention"].endswith(ending)


def test_fusing_frees_only_what_no_later_kernel_could_read():
    gpu, x = Allocator(), tensor(4096, 4096)
    inner, saved = gpu.op("aten::exp", 1 * MB, x, us=500), gpu.op("aten::sin", 2 * MB, x, us=500)
    gpu.op("aten::cos", 4 * MB, x, us=500)
    result = gpu.op("aten::tanh", 8 * MB, x, us=500)
    gpu.free(inner)
    gpu.op("aten::mm", 0, tensor(64, 64), tensor(64, 64))
    gpu.free(saved, result)
    report, _ = memory_of(gpu.trace, with_findings=True)
    row = one(report, "memory_savings")
    assert (row["bytes"], row["new_peak_bytes"]) == (1 * MB, 14 * MB)
