"""What `torch.compile` leaves in a trace."""

import re

import numpy as np
from numpy.typing import NDArray

from tracelens_core.link.tree import Tree
from tracelens_core.schema.kinds import Kind

_COMPILING = re.compile(
    r"\A(?:dynamo|entire_(?:frame|backward)_compile|backend_compile|inductor_compile)\Z| \(dynamo_timed\)\Z"
)


def compilations(tree: Tree) -> NDArray[np.intp]:
    """The outermost ranges in which the compiler ran, in id order. Its phases nest, and most appear twice."""
    phases = np.sort(tree.recorded_ids(_COMPILING, (Kind.OP, Kind.ANNOTATION)))
    return np.asarray(phases[tree.enclosing(phases, phases) < 0])
