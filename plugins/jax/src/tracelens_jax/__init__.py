"""Reads JAX's profiles. `tl --help` imports this file, so each hook imports its own implementation."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tracelens_core import hookimpl
from tracelens_jax.folders import SUFFIX, latest_profiles

if TYPE_CHECKING:
    from tracelens_core import Analysis, Finding, KernelFacts, Models, Op, OpGroup, RoleNames, Source, Step, Store, Tree

PROFILER = "JAX"
"""What `Recording.metadata["profiler"]` says of the stores that this plugin makes."""
OP_PREFIX = "xla::"

# An XPlane has no signature, but it begins with its first plane: that plane's length, perhaps its id, and its name.
_FIRST_PLANE = re.compile(rb"(?s)\n.{1,5}(?:\x08.{1,10})?\x12.(?:/host:|/device:|Task Environment)")


def is_ours(tree: Tree) -> bool:
    return tree.recording.metadata.get("profiler") == PROFILER


@hookimpl
def list_trace_suffixes() -> list[str]:
    return [SUFFIX]


@hookimpl
def find_traces(folder: Path) -> dict[Path, list[Path]]:
    return latest_profiles(folder)


@hookimpl
def read_trace(source: Source) -> Store | None:
    if not _FIRST_PLANE.match(source.head):
        return None
    from tracelens_jax.reader import read

    return read(source)


@hookimpl
def declare_roles() -> RoleNames:
    from tracelens_jax.names import ROLES

    return ROLES


@hookimpl
def post_process_tree(tree: Tree) -> None:
    if is_ours(tree):
        from tracelens_jax.labelling import label_ops

        label_ops(tree)


@hookimpl
def find_steps(tree: Tree) -> list[Step] | None:
    if not is_ours(tree):
        return None
    from tracelens_jax.steps import marked_steps

    return marked_steps(tree)


@hookimpl
def update_perf_models(models: Models) -> None:
    from tracelens_jax.summary import cost_of

    models[f"{OP_PREFIX}*"] = cost_of


@hookimpl
def categorize_op(op: Op) -> str | None:
    from tracelens_jax.names import category_of_kernel
    from tracelens_jax.summary import category_of

    if op.is_kernel:
        return category_of_kernel(op.name)
    return category_of(op) if op.name.startswith(OP_PREFIX) else None


@hookimpl
def describe_kernel(name: str) -> KernelFacts | None:
    from tracelens_jax.names import facts_of_kernel

    return facts_of_kernel(name)


@hookimpl
def word_advice(finding: Finding, analysis: Analysis) -> str | None:
    from tracelens_jax.advice import advice_for

    return advice_for(finding, analysis)


@hookimpl
def write_repro(analysis: Analysis, groups: Sequence[OpGroup]) -> str | None:
    if not is_ours(analysis.tree):
        return None
    from tracelens_jax.repro import write_script

    return write_script(analysis, groups)
