"""Decoding few tokens at a time: each step reads all the weights, and does little with them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracelens_builtin.findings.products import (
    SIXTEEN_BITS,
    Gain,
    Product,
    changes_of,
    find_products,
    where_products_are,
)
from tracelens_builtin.findings.training import is_training
from tracelens_core import Analysis, Finding
from tracelens_core.toolkit.roofline import in_small_decode_step
from tracelens_core.toolkit.targets import assumed
from tracelens_core.toolkit.text import format_share

KIND = "decode_bandwidth"
_MAX_ROWS = 16
"""Of a product's input, for it to count as decoding where no step says so."""
_MIN_SHARE = 0.3
"""Of the run, for reading the weights to be called the limit."""


class Decoding(NamedTuple):
    weights: list[Product]
    """The products that read them."""
    evidence: str


def add_findings(analysis: Analysis) -> Iterator[Finding]:
    if not (decoding := analysis.once(find_decoding)):
        return
    if wide := [product for product in decoding.weights if product.precision in (*SIXTEEN_BITS, "fp32", "tf32")]:
        change, least, most = changes_of(
            analysis, [Gain(product, assumed(__name__, "narrower_weights")) for product in wide]
        )
        yield Finding(
            kind=KIND,
            title="Memory bandwidth limits decoding",
            where=where_products_are(analysis, wide),
            evidence=decoding.evidence,
            advice="Raise the batch; or, for this saving, halve the unquantised weights: --quantization fp8 in vLLM.",
            change=change,
            least=least,
            most=most,
        )


def add_notices(analysis: Analysis) -> None:
    """A larger batch makes no step shorter, so where narrower weights gain nothing, the plan cannot tell of it."""
    decoding = analysis.on_device.once(find_decoding)
    if decoding and all(planned.finding.kind != KIND for planned in analysis.plan):
        analysis.tree.notice(KIND, f"Memory bandwidth limits decoding. {decoding.evidence}")


def find_decoding(analysis: Analysis) -> Decoding | None:
    """Ask through `analysis.once`."""
    products = [product for product in analysis.once(find_products) if product.computes in ("gemm", "moe")]
    in_decode = in_small_decode_step(analysis)
    if in_decode.any():
        weights = [own for product in products if (own := product.only(in_decode, analysis))]
        steps = np.unique(analysis.work["step"].to_numpy()[in_decode])
        elapsed_ns = int(analysis.elapsed_ns[steps].sum())
        tokens = [analysis.steps[step].tokens for step in steps]
    else:
        weights = [] if analysis.once(is_training) else list(filter(_has_few_rows, products))
        in_decode = np.ones(len(in_decode), bool)
        elapsed_ns = analysis.run.ns
        tokens = [None]
    in_run_ns = analysis.run.within(analysis.work["start_ns"], analysis.work["end_ns"]) * in_decode
    weights_ns = sum(int(in_run_ns[product.rows].sum()) for product in weights)
    if not elapsed_ns or weights_ns < _MIN_SHARE * elapsed_ns:
        return None

    low, high = _gain_from_twice_the_batch(analysis, weights, in_run_ns, elapsed_ns)
    outcome = f"{_between(f'{low:.1f}', f'{high:.1f}')} times the tokens per second"
    if all(tokens):
        rate = 1e9 * sum(filter(None, tokens)) / elapsed_ns
        outcome = f"{_between(f'{low * rate:,.0f}', f'{high * rate:,.0f}')} tokens/s instead of {rate:,.0f}"
    share = format_share(min(weights_ns, elapsed_ns), elapsed_ns)
    return Decoding(weights, f"{share} of its time goes to reading weights. Twice the batch would give {outcome}.")


def _between(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def _has_few_rows(product: Product) -> bool:
    if not product.cost:
        return product.facts.operation == "gemv"
    sizes = product.cost.sizes
    return sizes.get("batch", 1) == 1 and 0 < sizes.get("M", 0) <= _MAX_ROWS


def _gain_from_twice_the_batch(
    analysis: Analysis, weights: list[Product], in_run_ns: np.ndarray, elapsed_ns: int
) -> tuple[float, float]:
    """At worst only the dense weights are shared, as new tokens may pick new experts. At best only attention grows."""
    dense_ns = sum(in_run_ns[product.rows].sum() for product in weights if product.computes == "gemm")
    attention_ns = in_run_ns[(analysis.work["category"] == "attention").to_numpy()].sum()
    most_added_ns = min(in_run_ns.sum() - dense_ns, elapsed_ns)
    return 2 / (1 + most_added_ns / elapsed_ns), 2 / (1 + min(attention_ns, most_added_ns) / elapsed_ns)
