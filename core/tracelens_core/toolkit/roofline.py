"""The least time in which a device could do a piece of work, and whether compute or bandwidth limits it."""

import math
from typing import Literal, NamedTuple

import numpy as np

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.schema.gpus import GpuSpec
from tracelens_core.schema.models import Cost
from tracelens_core.util.grouping import per_name

_CACHE_FULLS = 4
_TYPICAL_RIDGE = 128
"""FLOPs per byte at 16 bits, on a device whose peaks are not known."""


class Roof(NamedTuple):
    bound: Literal["compute", "memory"]
    least_ns: float


def peak_tflops(cost: Cost, gpu: GpuSpec) -> float | None:
    matrix: dict[str, float] = {str(precision): rate for precision, rate in gpu.matrix_tflops.items()}
    if cost.unit == "matrix" and cost.precision in matrix:
        return matrix[cost.precision or ""]
    if cost.precision == "fp64":
        return gpu.vector_tflops.get("fp64")
    # PyTorch's pointwise kernels compute narrower floats in fp32, and NVIDIA has no fp32 matrix unit.
    return gpu.vector_tflops.get("fp32") if cost.unit == "vector" or cost.precision == "fp32" else None


def percent_of_roofline(cost: Cost | None, gpu: GpuSpec | None, ns_per_call: float) -> float | None:
    """None also where the figure is one that the device cannot reach, and so shows that the model does not fit."""
    if not (limit := roof(cost, gpu)) or not cost or not gpu or ns_per_call <= 0:
        return None
    percent = 100 * limit.least_ns / ns_per_call
    too_many_flops = (cost.flops or 0) / ns_per_call / 1000 > (peak_tflops(cost, gpu) or math.inf)
    # An operand that the last op wrote, or that one call reads again and again, can come from cache.
    could_be_cache = (cost.bytes or 0) <= _CACHE_FULLS * (gpu.cache_mib or math.inf) * 2**20 and not cost.upper_bound
    return None if too_many_flops or (percent > 100 and not could_be_cache) else percent


def roof(cost: Cost | None, gpu: GpuSpec | None) -> Roof | None:
    """None unless both roofs that could matter are known."""
    if cost is None or gpu is None or not cost.bytes:
        return None
    peak = peak_tflops(cost, gpu)
    if cost.unit == "matrix" and (peak is None or cost.flops is None):
        return None
    memory_ns = cost.bytes / gpu.memory_gb_per_s
    compute_ns = cost.flops / peak / 1000 if cost.flops and peak else 0
    return Roof("compute", compute_ns) if compute_ns > memory_ns else Roof("memory", memory_ns)


def bounds(analysis: Analysis) -> np.ndarray:
    """`compute`, `memory` or None for each row of `work`: by its shapes, else its step, else its name."""
    work = analysis.work
    bound = per_name(work["name"], lambda name: analysis.describe_kernel(name).bound, object)
    bound[in_small_decode_step(analysis) & (work["activity"] == "compute").to_numpy()] = "memory"
    roofs = [None if group.is_transfer else roof(group.cost, analysis.gpu) for group in analysis.groups]
    by_shapes = np.array([each and each.bound for each in roofs], object)[work["group"].to_numpy()]
    return np.where(by_shapes.astype(bool), by_shapes, bound)


def in_small_decode_step(analysis: Analysis) -> np.ndarray:
    """For each row of `work`. A 16-bit weight gives one FLOP per byte and token, so few tokens leave compute idle."""
    gpu = analysis.gpu
    peak = gpu and gpu.matrix_tflops.get("fp16")
    ridge = 1000 * peak / gpu.memory_gb_per_s if gpu and peak else _TYPICAL_RIDGE
    is_small = [step.label.startswith("decode") and (step.tokens or 1) < ridge for step in analysis.steps]
    return np.asarray(np.array([*is_small, False])[analysis.work["step"].to_numpy()])
