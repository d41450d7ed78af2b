"""Attention that is written out as product, softmax, product. The calls are spelt as letters, and searched as text."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from tracelens_builtin.findings.chains import kernel_facts, stream_order
from tracelens_builtin.findings.evidence import in_run, span_of, time_in_kernels
from tracelens_core import Analysis, Change, Cost, Finding, KernelFacts, OpGroup
from tracelens_core.toolkit.changes import shorter_calls
from tracelens_core.toolkit.kernels import is_helper
from tracelens_core.toolkit.places import where_calls_are
from tracelens_core.toolkit.targets import ATTENTION, assumed, good_time_ns

_MIN_LEFT = 0.25
"""Of the first product's time. On tiny problems a fused kernel is no quicker, whatever the peaks allow."""
_BACKWARD_FLOPS = 5 / 4
"""A fused backward pass computes the scores again, so five products stand for four."""
_MAX_TIME_RATIO = 5
"""Between the products, where only their names are known. A router's and its experts' are further apart."""
_PRODUCTS = ("aten::bmm", "aten::baddbmm")
_FALLBACK = "aten::_scaled_dot_product_attention_math"
_CPU_DROPOUT = "aten::bernoulli_"
"""The CPU has no fused attention with dropout."""

# P is a product, S a softmax and B its backward. Of the small ops, e is exp, d a division, and . any other pointwise
# one; u is a sum, r another reduction, and i an indexing op. x is anything else.
_BY_OPERATION = {"exp": "e", "div": "d", "sum": "u"}
_BY_CATEGORY = {"elementwise": ".", "copy": ".", "reduction": "r", "index": "i"}
_FORWARD = r"P[.dr]{0,12}(?:S|e\.{0,2}u\.{0,2}d)[.d]{0,8}P"
_BACKWARD = r"P\.{0,4}P[.du]{0,12}B[.du]{0,12}P[.d]{0,4}P"
_SPELT_OUT_BACKWARD = r"P\.{0,4}P(?=[^P]{0,8}d)(?=[^P]{0,16}u)[.deuri]{6,32}P[.d]{0,4}P"
_ATTENTION = re.compile(f"(?P<forward>{_FORWARD})|{_BACKWARD}|(?P<unmarked>{_SPELT_OUT_BACKWARD})")


class Unfused(NamedTuple):
    rows: np.ndarray
    """In `Analysis.calls`."""
    is_product: np.ndarray
    products_ns: int
    between_ns: int
    saving_ns: float

    def shares_gone(self, share_of_saving: float) -> np.ndarray:
        """For each call. What is between the products goes first. Above 1, a share of what is left goes too."""
        left_ns = self.products_ns + self.between_ns - self.saving_ns
        gone_ns = min(share_of_saving, 1) * self.saving_ns + max(share_of_saving - 1, 0) * left_ns
        of_products = max(gone_ns - self.between_ns, 0) / max(self.products_ns, 1)
        return np.where(self.is_product, of_products, min(gone_ns / max(self.between_ns, 1), 1))


def add_findings(analysis: Analysis) -> Iterator[Finding]:
    if not (found := analysis.once(find_unfused_attention)):
        return
    rows = np.concatenate([one.rows for one in found])
    shares = assumed(__name__, "fused_attention_on_cpu" if analysis.on_host else "fused_attention")
    change, least, most = shares.changes(partial(_change, analysis, found))
    counted_in = list(compress(found, in_run(analysis, np.array([one.rows[0] for one in found]))))
    start_ns, end_ns = span_of(analysis, max(counted_in or found, key=lambda one: one.saving_ns).rows)

    advice = "Use F.scaled_dot_product_attention(q, k, v), which never writes the scores to memory."
    if _fell_back(analysis, rows):
        advice = "SDPA fell back to plain ops. Run it under sdpa_kernel(SDPBackend.FLASH_ATTENTION) to be told why."
    yield Finding(
        kind="unfused_attention",
        title="Attention is not fused",
        where=where_calls_are(analysis, rows),
        evidence=f"{time_in_kernels(analysis, rows)}, for {len(counted_in):,} x (product, softmax, product).",
        advice=advice,
        change=change,
        least=least,
        most=most,
        start_ns=start_ns,
        end_ns=end_ns,
    )


def _change(analysis: Analysis, found: list[Unfused], share: float) -> Change:
    rows = np.concatenate([one.rows for one in found])
    lengths = [len(one.rows) for one in found]
    share_gone = np.concatenate([one.shares_gone(share) for one in found])
    if not analysis.on_host:
        return shorter_calls(analysis, rows, 1 - share_gone, gone=np.delete(rows, np.cumsum([0, *lengths[:-1]])))
    starts, durations = (analysis.calls[column].to_numpy()[rows] for column in ("start_ns", "duration_ns"))
    return Change(host_starts_ns=starts, host_ends_ns=starts + (durations * share_gone).astype(np.int64))


def _fell_back(analysis: Analysis, rows: np.ndarray) -> bool:
    """Whether most of the calls are inside `scaled_dot_product_attention` already."""
    if not len(fallbacks := analysis.tree.recorded_ids(_FALLBACK)):
        return False
    calls = analysis.calls.iloc[rows]
    launches = calls["launch"][calls["pass"] != "backward"]
    return bool(2 * (analysis.tree.nearest(launches, fallbacks) >= 0).sum() > len(launches))


def find_unfused_attention(analysis: Analysis) -> list[Unfused]:
    """Ask through `analysis.once`. Positions here are indices into `stream_order`."""
    of_groups = [
        _letter(*each, analysis.on_host) for each in zip(analysis.groups, analysis.once(kernel_facts), strict=True)
    ]
    if "P" not in of_groups or set("SBe").isdisjoint(of_groups):
        return []
    order = analysis.once(stream_order)
    group, lane, duration = (analysis.calls[column].to_numpy()[order] for column in ("group", "lane", "duration_ns"))
    letters = np.array(of_groups, "S1")[group].tobytes().decode()

    found = []
    forward_between_ns = None
    for match in _ATTENTION.finditer(letters):
        whole = slice(*match.span())
        groups = [analysis.groups[number] for number in group[whole]]
        is_product = np.array([letter == "P" for letter in match[0]])
        products = list(compress(groups, is_product))
        products_ns = duration[whole][is_product]
        between_ns = duration[whole].sum() - products_ns.sum()
        scores = next((own for own, letter in zip(groups, match[0], strict=True) if letter in "SBe"), None)
        if lane[whole.start] != lane[whole.stop - 1] or not _fit(products, products_ns, scores):
            continue
        if match["forward"]:
            forward_between_ns = between_ns
        # Nothing marks a spelt-out softmax's backward pass, but it goes over the scores more often than the forward.
        elif forward_between_ns is None or (match["unmarked"] and between_ns < forward_between_ns):
            continue
        # Without shapes or peaks, all that is sure to go is the work between the products.
        fused_ns = _fused_ns(analysis, products, scores) or products_ns.sum()
        saving_ns = max(duration[whole].sum() - max(fused_ns, _MIN_LEFT * products_ns[0]), 0)
        found.append(Unfused(order[whole], is_product, int(products_ns.sum()), int(between_ns), saving_ns))
    return found


def _letter(group: OpGroup, facts: KernelFacts, on_host: bool) -> str:
    op = group.op
    if op.name in _PRODUCTS:
        return "P"
    if op.is_kernel and group.category == "gemm":
        return "." if is_helper(op.name) else "P"
    if "log_softmax" in (facts.operation or op.name) or (on_host and op.name == _CPU_DROPOUT):
        return "x"
    if group.category == "softmax":
        return "B" if facts.is_training or "backward" in op.name else "S"
    operation = facts.operation or op.name.removeprefix("aten::").rstrip("_")
    return _BY_OPERATION.get(operation) or _BY_CATEGORY.get(group.category, "x")


def _fit(products: list[OpGroup], products_ns: np.ndarray, scores: OpGroup | None) -> bool:
    """Each product has the scores as an operand or as its result, so all do the same number of FLOPs."""
    if scores and scores.op.arg(0).dims:
        return all(scores.op.arg(0).numel in _matrix_sizes(product) for product in products)
    return not products[0].op.is_kernel or bool(products_ns.max() <= _MAX_TIME_RATIO * products_ns.min())


def _matrix_sizes(product: OpGroup) -> list[int]:
    if not product.cost:
        return []
    batch, m, n, k = (product.cost.sizes.get(axis, 1) for axis in ("batch", "M", "N", "K"))
    return [batch * m * n, batch * m * k, batch * k * n]


def _fused_ns(analysis: Analysis, products: list[OpGroup], softmax: OpGroup | None) -> float | None:
    costs = [product.cost for product in products if product.cost]
    if len(costs) < len(products) or not analysis.gpu or not softmax:
        return None
    scores = softmax.op.arg(0).numel
    traffic = sum((sum(_matrix_sizes(product)) - scores) * product.op.arg(1).itemsize for product in products)
    flops = sum(cost.flops or 0 for cost in costs) * (_BACKWARD_FLOPS if len(products) > 2 else 1)
    fused = Cost(flops=flops, bytes=traffic, precision=costs[0].precision, unit="matrix")
    return good_time_ns(fused, analysis.gpu, ATTENTION)
