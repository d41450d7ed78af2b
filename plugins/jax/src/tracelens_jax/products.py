"""The FLOPs of dots and convolutions, whether XLA generates them or calls a library. They count as XLA's own do."""

import math
from typing import Any

import msgspec
import numpy as np

from tracelens_core import Cost
from tracelens_core.toolkit.formulas import gemm, multiply_add_flops, real_precision
from tracelens_jax.hlo import Array, Instruction, fused
from tracelens_jax.summary import Dot

_MAX_TAPS = 10**6
_HIGHEST = 2
"""Of XLA's precisions."""


class _DotDimensions(msgspec.Struct):
    lhs_contracting: list[int] = msgspec.field(name="lhs_contracting_dimensions", default_factory=list)
    rhs_contracting: list[int] = msgspec.field(name="rhs_contracting_dimensions", default_factory=list)
    lhs_batch: list[int] = msgspec.field(name="lhs_batch_dimensions", default_factory=list)
    rhs_batch: list[int] = msgspec.field(name="rhs_batch_dimensions", default_factory=list)


class _GemmConfig(msgspec.Struct):
    dot_dimension_numbers: _DotDimensions | None = None
    gemm_backend_config: "_GemmConfig | None" = None
    """Releases since 2024 nest it."""


def is_gemm(instruction: Instruction) -> bool:
    is_call = instruction.target.startswith(("__cublas$gemm", "__cublas$lt$matmul"))  # on AMD too
    return is_call or instruction.opcode in ("dot", "scaled-dot", "ragged-dot")


def is_convolution(instruction: Instruction) -> bool:
    is_call = instruction.target.startswith(("__cudnn$convForward", "__cudnn$convBackward", "__cudnn$convBias"))
    return is_call or instruction.opcode == "convolution"


def gemm_cost(instruction: Instruction) -> Cost:
    lhs, rhs = (operand.array for operand in instruction.operands[:2])
    fields = instruction.fields
    dimensions = _dot_dimensions(instruction)
    return gemm(
        m=_size_without(lhs, [*dimensions.lhs_contracting, *dimensions.lhs_batch]),
        n=_size_without(rhs, [*dimensions.rhs_contracting, *dimensions.rhs_batch, *fields.ragged_dot.rhs_group]),
        k=math.prod(lhs.dims[index] for index in dimensions.lhs_contracting),
        batch=math.prod(lhs.dims[index] for index in dimensions.lhs_batch),
        traffic=0,
        precision=max(lhs, rhs, key=lambda array: array.itemsize).dtype,
    )


def only_dot(instruction: Instruction) -> Dot | None:
    """The one plain product that an instruction with a cost is, or that it fuses."""
    products = [each for each in fused(instruction) if is_gemm(each)]
    if len(products) != 1 or products[0].opcode in ("scaled-dot", "ragged-dot"):
        return None
    (product,) = products
    lhs, rhs = (operand.array for operand in product.operands[:2])
    dimensions = _dot_dimensions(product)
    return Dot(
        shapes=(lhs.dims, rhs.dims),
        dtypes=(lhs.dtype, rhs.dtype),
        contracting=(tuple(dimensions.lhs_contracting), tuple(dimensions.rhs_contracting)),
        batch=(tuple(dimensions.lhs_batch), tuple(dimensions.rhs_batch)),
        result_dtype=product.array.dtype,
        is_exact=_HIGHEST in product.fields.precision.operands or b'"HIGHEST"' in product.fields.backend_config,
    )


def _dot_dimensions(instruction: Instruction) -> Any:
    fields = instruction.fields
    if not instruction.target:
        return fields.ragged_dot.dot if instruction.opcode == "ragged-dot" else fields.dot
    config = msgspec.json.decode(fields.backend_config, type=_GemmConfig, strict=False)
    if not (dimensions := (config.gemm_backend_config or config).dot_dimension_numbers):
        raise ValueError("a GEMM without dimensions")
    return dimensions


def convolution_cost(instruction: Instruction) -> Cost:
    first, second = (operand.array for operand in instruction.operands[:2])
    # A library's gradient is described by the dimensions of its forward convolution, and costs as much.
    if "BackwardInput" in instruction.target:
        image, kernel, output = instruction.array, second, first
    elif "BackwardFilter" in instruction.target:
        image, kernel, output = first, instruction.array, second
    else:
        image, kernel, output = first, second, instruction.array
    where = instruction.fields.convolution
    spatial = zip(instruction.fields.window.dimensions, where.input_spatial, where.output_spatial, strict=True)
    taps = math.prod(_taps(window, image.dims[read], output.dims[written]) for window, read, written in spatial)
    per_tap = (
        output.dims[where.output_batch] * output.dims[where.output_feature] * kernel.dims[where.kernel_input_feature]
    )
    return Cost(
        flops=multiply_add_flops(first.dtype) * per_tap * taps, precision=real_precision(first.dtype), unit="matrix"
    )


def _size_without(array: Array, dimensions: list[int]) -> int:
    return math.prod(size for index, size in enumerate(array.dims) if index not in dimensions)


def _taps(window: Any, inputs: int, outputs: int) -> int:
    """Along one dimension, the pairs of an output and a kernel position that meet an input, and not padding or a hole.

    A strided convolution's gradient spreads its input out with holes, which the hardware never multiplies.
    """
    spacing = window.input_dilation
    if not (min(window.stride, spacing, window.size) > 0 and window.size * spacing <= _MAX_TAPS):
        raise ValueError("a window that no convolution has")
    # Outputs that are `spacing` apart all meet inputs, or all meet holes. So take the first of each such series.
    first_output = np.arange(spacing)[:, None]
    position = first_output * window.stride + np.arange(window.size) * window.dilation - window.padding
    hop = spacing * window.stride
    first_hop = np.maximum(-(position // hop), 0)
    last_hop = np.minimum(((inputs - 1) * spacing - position) // hop, (outputs - 1 - first_output) // spacing)
    return int(((last_hop - first_hop + 1).clip(0) * (position % spacing == 0)).sum())
