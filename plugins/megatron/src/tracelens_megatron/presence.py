"""Whether a trace is Megatron's."""

import re

from tracelens_core import Analysis
from tracelens_megatron.groups import descriptions_in_header, kind_of_group
from tracelens_megatron.ranges import has_own_ranges

_OWN_OPS = re.compile(
    r"\A(?:LinearWith(?:GradAccumulation|FrozenWeight)|_\w+(?:Model|Sequence|Tensor)ParallelRegion"
    r"|_VocabParallelCrossEntropy|MakeViewlessTensor|CheckpointWithoutOutputFunction|_RegionFunction)"
)


def is_megatron(analysis: Analysis) -> bool:
    """A middle pipeline stage on TE's layers may run none of Megatron's ops, but its process groups still tell."""
    tree = analysis.tree
    if tree.ids(_OWN_OPS, ordered=False).size or has_own_ranges(tree):
        return True
    if any(map(kind_of_group, descriptions_in_header(tree).values())):
        return True
    return any(map(kind_of_group, set(analysis.on_device.collectives.get("description", [])) - {None}))
