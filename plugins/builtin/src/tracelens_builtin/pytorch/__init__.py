"""What is particular to PyTorch, in whichever format it was recorded: its names, dtypes, steps and collectives."""

from numpy.typing import ArrayLike

from tracelens_builtin.pytorch import collectives, steps
from tracelens_builtin.pytorch.recompute import compiled_replays
from tracelens_builtin.pytorch.roles import ROLES
from tracelens_core import DTYPE_BYTES, Collective, RoleNames, Step, Tree, dtype_name, hookimpl


@hookimpl
def declare_roles() -> RoleNames:
    return ROLES


@hookimpl
def dtype_bytes(dtype: str) -> float | None:
    return DTYPE_BYTES.get(dtype_name(dtype) or "")


@hookimpl
def post_process_tree(tree: Tree) -> None:
    for op in compiled_replays(tree).tolist():
        tree.label(op, pass_name="recompute")


@hookimpl
def find_steps(tree: Tree) -> list[Step]:
    return steps.find_steps(tree)


@hookimpl
def describe_collectives(tree: Tree, event_ids: ArrayLike) -> list[Collective]:
    return collectives.describe_collectives(tree, event_ids)
