"""TE 1's GEMM op, and the pseudo-ops that stand in for it in TE 2."""

from tracelens_core import Cost, Op
from tracelens_core.toolkit.formulas import gemm
from tracelens_core.toolkit.kernels import maths_kernel, matrix_precision
from tracelens_te_v2.formats import FP8, TE_FORMATS

# Slots of te_gemm_ts. It is a dispatcher op, so the profiler drops none.
_A = 0
_TRANSA = 4
_B = 5
_TRANSB = 9
_OUTPUT = 10
_BIAS = 14
_GELU_INPUT = 16
_ACCUMULATE = 20


def injected(op: Op) -> Cost | None:
    if len(op.inputs) < 2:
        return None
    a, b, out, bias, accumulates = op.inputs
    (m, k) = a.dims
    n = b.dims[-1]
    traffic = a.nbytes + b.nbytes + bias.nbytes + out.nbytes * (2 if accumulates.value else 1)
    narrow = TE_FORMATS.get(a.dtype)
    precision = narrow.precision if narrow else matrix_precision(maths_kernel(op.kernels), a.precision)
    may_accumulate = accumulates.value is None and out.precision == "fp32" != a.precision
    assumption = "the fp32 gradient is written, not added to" if may_accumulate else ""
    return gemm(m, n, k, traffic=traffic, precision=precision, assumption=assumption)


def te_gemm_ts(op: Op) -> Cost | None:
    """cuBLAS is column-major: in PyTorch's terms B holds the M rows and A the N columns."""
    a, b, out = op.arg(_A), op.arg(_B), op.arg(_OUTPUT)
    transa = op.arg(_TRANSA).value
    transb = op.arg(_TRANSB).value
    if transa is None or transb is None:  # no values were recorded, but the output's shape settles it
        transa = a.dims[0] == out.dims[1]
        transb = b.dims[0] != out.dims[0]
    n, k = a.dims if transa else a.dims[::-1]
    inner, m = b.dims if transb else b.dims[::-1]
    if inner != k or out.numel != m * n:
        return None

    def nbytes(slot: int) -> float:
        tensor = op.arg(slot)
        return tensor.numel * op.itemsize(FP8) if tensor.precision == "uint8" else tensor.nbytes

    traffic = sum(map(nbytes, (_A, _B, _OUTPUT, _BIAS, _GELU_INPUT)))
    if op.arg(_ACCUMULATE).value:
        traffic += nbytes(_OUTPUT)
    precision = "fp8" if a.precision == "uint8" else matrix_precision(maths_kernel(op.kernels), a.precision)
    return gemm(m, n, k, traffic=traffic, precision=precision)
