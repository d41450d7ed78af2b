"""Products whose sizes rule out the fast kernels, which load 16 bytes at once."""

from collections import Counter
from collections.abc import Iterator

from tracelens_builtin.findings.products import (
    SIXTEEN_BITS,
    Gain,
    Product,
    changes_of,
    find_products,
    where_products_are,
)
from tracelens_core import Analysis, Finding
from tracelens_core.toolkit.targets import START_UP_NS, assumed, good_time_ns
from tracelens_core.toolkit.text import counted, format_ns

_FULL_ALIGNMENT = {"bf16": 8, "fp16": 8, "tf32": 4}
"""In elements. Full fp32 runs without tensor cores, on kernels that are `align1` whatever the sizes."""
_MAX_SLOW_ALIGNMENT = 2
_TILE = 64
_MIN_SIZE_FOR_TILE = 1024
"""From here on, padding to whole tiles adds at most 6% of work."""


def add_findings(analysis: Analysis) -> Iterator[Finding]:
    if not (gains := analysis.once(find_misaligned)):
        return
    products = [gain.product for gain in gains]
    change, least, most = changes_of(analysis, gains)
    launches = sum(len(product.rows) for product in products)
    alignment = max(products, key=lambda product: product.ns).facts.alignment
    kernels = counted(launches, f"align{alignment} kernel" if alignment else "kernel")
    yield Finding(
        kind="misaligned",
        title="Odd sizes rule out the fast matrix kernels",
        where=where_products_are(analysis, products),
        evidence=f"{format_ns(sum(product.ns for product in products))} in {kernels}.",
        advice=_advice(analysis, products),
        change=change,
        least=least,
        most=most,
    )


def find_misaligned(analysis: Analysis) -> list[Gain]:
    """Ask through `analysis.once`."""
    gains = []
    for product in filter(_is_misaligned, analysis.once(find_products)):
        good_ns = product.cost and analysis.gpu and good_time_ns(product.cost, analysis.gpu)
        best_call_ns = good_ns + START_UP_NS if good_ns else None
        if (best_call_ns or 0) < product.call_ns:
            gains.append(Gain(product, assumed(__name__, "misaligned"), best_call_ns))
    return gains


def _is_misaligned(product: Product) -> bool:
    facts = product.facts
    if product.precision not in _FULL_ALIGNMENT or product.computes not in ("gemm", "conv"):
        return False
    if facts.alignment:
        return facts.alignment <= _MAX_SLOW_ALIGNMENT
    if product.cost:
        return facts.bound != "memory" and bool(_odd_sizes(product))
    # Before CUDA 11, cuBLAS gave such sizes no tensor cores at all.
    is_large_gemm = product.computes == "gemm" and facts.bound == "compute"
    return is_large_gemm and product.precision in SIXTEEN_BITS and facts.tensor_cores is False


def _odd_sizes(product: Product) -> dict[str, int]:
    """Those that are the length of a matrix's rows in memory. The result's is N."""
    if not product.cost or "N" not in product.cost.sizes:
        return {}
    sizes = product.cost.sizes
    matrices = [tensor for tensor in product.group.op.tensors if len(tensor.dims) > 1]
    row_lengths = {sizes["N"], *(max(tensor.strides[-2:]) if tensor.strides else sizes["K"] for tensor in matrices)}
    multiple = _FULL_ALIGNMENT[product.precision or ""]
    odd = {length for length in row_lengths if length > 1 and length % multiple}
    return {axis: sizes[axis] for axis in "NKM" if sizes.get(axis) in odd}


def _advice(analysis: Analysis, products: list[Product]) -> str:
    by_size = Counter[int]()
    axes: dict[int, str] = {}
    for product in products:
        for axis, size in _odd_sizes(product).items():
            by_size[size] += product.ns
            axes.setdefault(size, axis)
    if by_size:
        pads = [f"{axes[size]} from {size:,} to {_padded(size):,}" for size, _ in by_size.most_common(2)]
        return f"Pad {', and '.join(pads)}."
    hint = "" if any(product.cost for product in products) else analysis.tree.recording.hints.shapes
    is_conv = max(products, key=lambda product: product.ns).computes == "conv"
    usual = "the channels or the image's area" if is_conv else "the vocabulary or the sequence"
    return f"Pad the odd size to a multiple of 8. It is often {usual}. {hint}".strip()


def _padded(size: int) -> int:
    multiple = _TILE if size >= _MIN_SIZE_FOR_TILE else max(_FULL_ALIGNMENT.values())
    return -(-size // multiple) * multiple
