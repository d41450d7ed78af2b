"""Products, convolutions and attention that run on 32-bit operands, on a device that is faster with 16."""

import re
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
from tracelens_core import Analysis, Cost, Finding, GpuSpec
from tracelens_core.toolkit.roofline import peak_tflops
from tracelens_core.toolkit.targets import assumed, good_time_ns
from tracelens_core.toolkit.text import format_ns

_MIN_KERNEL_NS = 30_000
"""A shorter product mostly starts up and drains, which no format speeds up."""
_MIN_FLOPS_PER_BYTE = 20
"""Below this, memory limits an fp32 product on most devices, and autocast's casts cost what it gains."""
_MIN_FULL_PEAK_RATIO = 3
"""The 16-bit peak over fp32's. It is 2 on GeForce cards since Ampere, and 4 to 30 on the others."""
_MIN_SHARE_IN_TITLE = 0.15
_VOLTA = 70
_AMPERE = 80

_AMD = re.compile(r"AMD|Radeon|Instinct")
_WORDS = {"gemm": "matrix products", "conv": "convolutions", "attention": "attention"}
_AUTOCAST = {
    "bf16": "run the forward pass under torch.autocast('cuda', dtype=torch.bfloat16)",
    "fp16": "run the forward pass under torch.autocast('cuda', dtype=torch.float16), with a GradScaler in training",
    None: "run the forward pass under torch.autocast('cuda'): in bf16 if the device has it, or else with a GradScaler",
}
_OR_TF32 = " TF32 gains less: torch.set_float32_matmul_precision('high')."


def add_findings(analysis: Analysis) -> Iterator[Finding]:
    products = analysis.once(find_products)
    wide = [product for product in products if _could_gain(product)]
    generation = _nvidia_generation(analysis, products)
    if not wide or (generation and generation < _VOLTA):
        return

    narrow = _narrow_format(analysis.gpu, generation)
    gains = [
        Gain(
            product,
            assumed(__name__, _assumption(analysis, product, generation)),
            _best_call_ns(product.cost, analysis.gpu),
        )
        for product in wide
    ]
    change, least, most = changes_of(analysis, gains)
    by_work = Counter[str]()
    for product in wide:
        by_work[_WORDS[product.computes or ""]] += product.ns
    main = [work for work, ns in by_work.most_common() if ns >= _MIN_SHARE_IN_TITLE * by_work.total()]
    is_tf32 = 2 * sum(product.ns for product in wide if product.precision == "tf32") > by_work.total()

    advice = f"If accuracy allows, {_AUTOCAST[narrow]}."
    if sum(product.ns for product in products if product.precision in SIXTEEN_BITS) > by_work.total():
        advice = "Most products have 16 bits already. If accuracy allows, cast these too, or bring them under autocast."
    elif main[0] == _WORDS["gemm"] and not is_tf32 and generation and generation >= _AMPERE:
        advice += _OR_TF32
    yield Finding(
        kind="precision",
        title=f"{' and '.join(main[:2]).capitalize()} in {'TF32' if is_tf32 else 'full fp32'}",
        where=where_products_are(analysis, wide),
        evidence=f"{format_ns(by_work.total())} in kernels with 32-bit operands.",
        advice=advice,
        change=change,
        least=least,
        most=most,
        effort="setting" if narrow == "bf16" else "edit",
    )


def _could_gain(product: Product) -> bool:
    if product.precision not in ("fp32", "tf32") or product.computes not in _WORDS:
        return False
    if product.ns < _MIN_KERNEL_NS * len(product.rows):
        return False
    if product.computes == "conv":  # its activations stay in 16 bits, so its transforms gain too
        return True
    if cost := product.cost:
        return (cost.flops or 0) >= _MIN_FLOPS_PER_BYTE * (cost.bytes or 0)
    return product.facts.bound != "memory"


def _nvidia_generation(analysis: Analysis, products: list[Product]) -> int | None:
    """Such as 80. By the device; or else the newest that a kernel was built for, since new devices run old ones too."""
    devices = analysis.tree.recording.devices
    architectures = {product.facts.architecture or "" for product in products}
    if any(_AMD.search(device.name) for device in devices) or any(one.startswith("gfx") for one in architectures):
        return None
    if analysis.gpu and analysis.gpu.warp_size == 64:
        return None
    of_devices = [10 * device.major for device in devices if device.major]
    of_kernels = [int(found[1]) for one in architectures if (found := re.fullmatch(r"sm(\d+)", one))]
    return min(of_devices, default=None) or max(of_kernels, default=None)


def _narrow_format(gpu: GpuSpec | None, generation: int | None) -> str | None:
    if gpu and gpu.matrix_tflops:
        return "bf16" if "bf16" in gpu.matrix_tflops else "fp16"
    if generation is None:
        return None
    return "bf16" if generation >= _AMPERE else "fp16"


def _assumption(analysis: Analysis, product: Product, generation: int | None) -> str:
    """Its name in assumptions.toml."""
    if product.computes == "attention":
        return "attention_from_fp32"
    name = f"{product.computes}_from_{product.precision}"
    if product.precision == "tf32":
        return name
    if gpu := analysis.gpu:
        wide_peak = peak_tflops(Cost(precision="fp32", unit="matrix"), gpu) or 0
        only_doubles = 0 < gpu.matrix_tflops.get("fp16", 0) < _MIN_FULL_PEAK_RATIO * wide_peak
    else:
        only_doubles = "GeForce" in (analysis.device_name or "") and (generation or 0) >= _AMPERE
    return "from_fp32_on_geforce" if only_doubles else name


def _best_call_ns(cost: Cost | None, gpu: GpuSpec | None) -> float | None:
    if not cost or not gpu:
        return None
    narrow = cost.model_copy(update={"precision": "fp16", "bytes": (cost.bytes or 0) / 2})
    return good_time_ns(narrow, gpu, matrix_share=1)
