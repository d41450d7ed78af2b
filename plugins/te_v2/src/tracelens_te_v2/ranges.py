"""TE's NVTX ranges, which Nsight Systems records. Most need `NVTE_NVTX_ENABLED=1`."""

import re

import numpy as np
from numpy.typing import NDArray

from tracelens_core import Kind, PseudoOp, Tree
from tracelens_core.toolkit.grouping import per_name, rows_by_group
from tracelens_core.toolkit.ranges import label_modules
from tracelens_core.toolkit.work import launched_work
from tracelens_te_v2.kernels import Purpose, purpose_of
from tracelens_te_v2.names import DGRAD, FPROP, LINEAR, NORM, NORM_LINEAR, WGRAD

Ids = NDArray[np.intp]

# The name of an overlap buffer may come before the last word, as in `_Linear.forward.proj.gemm`.
_PART = re.compile(
    rf"\Atransformer_engine\.(?:{LINEAR}|{NORM_LINEAR})\.(?:forward|backward)(?:\.\w+)?"
    r"\.(?:gemm|dgrad_gemm|wgrad_gemm|norm)\Z"
)
_ENDINGS = {"gemm": FPROP, "dgrad_gemm": DGRAD, "wgrad_gemm": WGRAD, "norm": NORM}
_OF_A_GEMM = (Purpose.GEMM, Purpose.BEFORE_GEMM, Purpose.AFTER_GEMM)

_FORWARD = re.compile(r"\Atransformer_engine\.\w+\.forward\b|\Anvte_\w+_fwd\Z")
_BACKWARD = re.compile(
    r"\Atransformer_engine\.\w+\.backward\b|\Anvte_\w+_bwd\Z|\AFusedAttnFunc\.backward\Z"
    r"|\A_\w*(?:Linear|LayerNormMLP)_(?:backward|wgrad)\Z"
)
_OPTIMIZER = re.compile(r"\Anvte_multi_tensor_(?:adam|sgd)")
# A subclass writes its own name. Megatron's begin with `TE`, and its plugin places them among its own modules.
_MODULE = re.compile(r"\A(?:Linear|LayerNormLinear|LayerNormMLP|GroupedLinear|DotProductAttention) forward\Z")
_ANY = re.compile(r"\Anvte_|\Atransformer_engine\.")


def products_of(tree: Tree, gpu_ids: Ids) -> NDArray[np.object_]:
    """For each GPU event, the product that the range around it names, or None."""
    products = np.full(len(gpu_ids), None, object)
    around = tree.nearest(gpu_ids, tree.ids(_PART, Kind.ANNOTATION, ordered=False))
    products[around >= 0] = per_name(tree.table(around[around >= 0])["name"], _product, object)
    return products


def use_ranges(tree: Tree) -> None:
    """Where ops were recorded too, those have told the passes and been given their pseudo-ops already."""
    if not tree.ids(_ANY, Kind.ANNOTATION, ordered=False).size:
        return
    label_modules(tree, _MODULE, lambda name: name.removesuffix(" forward"))
    _label_passes(tree)
    _inject_parts(tree)


def _product(range_name: str) -> str | None:
    ending = _ENDINGS[range_name.rpartition(".")[2]]
    return None if ending == NORM else ending


def _outside_ops(tree: Tree, pattern: re.Pattern[str]) -> Ids:
    ranges = tree.ids(pattern, Kind.ANNOTATION, ordered=False)
    return np.asarray(ranges[tree.nearest(ranges, tree.ids(ordered=False)) < 0])


def _label_passes(tree: Tree) -> None:
    forward, backward = (tree.table(_outside_ops(tree, pattern)) for pattern in (_FORWARD, _BACKWARD))
    # Autograd has threads of its own, and a forward pass runs there only when a checkpoint replays it.
    is_replay = forward["lane"].isin(backward["lane"])
    if is_replay.all():  # then the program runs both passes on one thread
        is_replay[:] = False
    for event in forward["id"][~is_replay].tolist():
        tree.label(event, pass_name="forward")
    for event in forward["id"][is_replay].tolist():
        tree.label(event, pass_name="recompute")
    for event in backward["id"].tolist():
        tree.label(event, pass_name="backward")
    for event in _outside_ops(tree, _OPTIMIZER).tolist():
        tree.label(event, pass_name="optimizer")


def _inject_parts(tree: Tree) -> None:
    """A pseudo-op of the usual name, without shapes, over the GEMM or the norm in each range."""
    if not (ranges := _outside_ops(tree, _PART)).size:
        return
    work = launched_work(tree)
    work = work.assign(range=tree.nearest(work["id"], ranges))
    work = work[(work["range"] >= 0) & ~work["replayed"]]
    range_names = tree.table(work["range"])["name"]
    is_gemm = per_name(work["name"], lambda name: purpose_of(name) in _OF_A_GEMM)
    is_norm = per_name(work["name"], lambda name: purpose_of(name) is Purpose.NORM)
    work = work.assign(op=per_name(range_names, _pseudo_op_name, object))
    work = work[np.where(per_name(range_names, _product), is_gemm, is_norm)]

    # Ranges of one name with equally many kernels are the rows of a matrix, which is quick to inject.
    work = work.sort_values("range", kind="stable").assign(kernels=work.groupby("range")["id"].transform("size"))
    for name, own in work.groupby("op"):
        for rows in rows_by_group(own["kernels"]):
            matrix = own["id"].to_numpy()[rows].reshape(-1, own["kernels"].iloc[rows[0]])
            tree.inject_each(PseudoOp(name=str(name)), matrix)


def _pseudo_op_name(range_name: str) -> str:
    _, op, direction, *_, part = range_name.split(".")
    return f"{op}{'Backward' if direction == 'backward' else ''}_{_ENDINGS[part]}"
