"""A collective's kind, size and group."""

import re

from numpy.typing import ArrayLike

from tracelens_core.schema.collectives import *
from tracelens_core.schema.collectives import Collective
from tracelens_core.tree.tree import Tree

PIPELINE_GROUP = re.compile(r"(?i)\Apipeline|(?<![a-z])pp(?![a-z])")
"""Finds the description of a pipeline's process group, such as `PIPELINE_MODEL_PARALLEL_GROUP` or `mesh_pp`."""


def describe_collectives(tree: Tree, event_ids: ArrayLike) -> list[Collective]:
    """What the plugins say of each communication kernel or copy, or each range such as `gloo:all_reduce`."""
    return tree.call_hook("describe_collectives", tree=tree, event_ids=event_ids) or []
