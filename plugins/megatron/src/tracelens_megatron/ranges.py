"""Megatron's NVTX ranges, which Nsight Systems records under `--nvtx-ranges`.

Most are the dotted path of the function that opens them and then a word, as in
`megatron.core.transformer.mlp.forward.linear_fc1`. Forks change the path, so the last word is what counts.
"""

import re

from tracelens_core import Kind, Tree
from tracelens_core.toolkit.ranges import label_modules

_LAYER = r"\A(?:megatron\.[\w.]+|[\w.]*(?:TransformerLayer|Attention|MLP)\.\w*forward\w*)\."
_LINEARS = "qkv|linear_proj|linear_fc1|linear_fc2|in_proj|out_proj"
_MODULE = re.compile(
    rf"{_LAYER}(?:self_attention|self_attn_bda|mlp|mlp_bda|rotary_pos_emb|core_attention|activation|{_LINEARS})\Z"
    r"|\ATE[A-Z]\w+ forward\Z"  # Transformer Engine opens these, with the names of Megatron's subclasses
)
_OWN = re.compile(rf"\Amegatron\.|{_MODULE.pattern}")

_TE_LINEAR = r"\Atransformer_engine\._(?:LayerNorm)?Linear\.[\w.]+\."
BY_KIND_OF_PARALLELISM = {
    "tensor": re.compile(
        rf"{_LAYER}(?:{_LINEARS})\Z|{_TE_LINEAR}(?:\w*_comm\w*|grad_output_preprocess)\Z|\.(?:batched_)?gtp_(?:ag|rs)"
        r"|\Amegatron\.[\w.]*language_model_embedding\.forward\Z"
    ),
    "data": re.compile(rf"{_TE_LINEAR}fsdp_(?:gather|scatter)\Z"),
    "context": re.compile(r"\Atransformer_engine\.AttnFuncWithCP"),
    "pipeline": re.compile(r"\Amegatron\.[\w.]*p2p_communication\."),
}
"""The ranges that communication of each kind is launched in. Of two around one kernel, the later kind counts."""


def has_own_ranges(tree: Tree) -> bool:
    return tree.ids(_OWN, Kind.ANNOTATION, ordered=False).size > 0


def label_layers(tree: Tree) -> None:
    label_modules(tree, _MODULE, lambda name: name.rpartition(".")[2].removesuffix(" forward"))
