"""How an op carries its category and cost.

A fusion's operands do not tell what it does, and a model sees only an op's inputs. So the reader works both out from
the HLO, and adds them as the op's last input.
"""

from typing import Any

from pydantic import BaseModel

from tracelens_core import Cost, Op
from tracelens_core.toolkit.kernels import maths_kernel, matrix_precision


class Dot(BaseModel, frozen=True):
    """A matrix product, as `jax.lax.dot_general` takes it. Each pair is for the left and the right operand."""

    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    dtypes: tuple[str, str]
    contracting: tuple[tuple[int, ...], tuple[int, ...]]
    batch: tuple[tuple[int, ...], tuple[int, ...]]
    result_dtype: str
    is_exact: bool = False
    """The program asked for the highest precision."""


class Summary(BaseModel, frozen=True):
    category: str | None = None
    cost: Cost | None = None
    dot: Dot | None = None

    def as_input(self) -> dict[str, Any]:
        return {"value": self.model_dump_json(exclude_defaults=True)}


def category_of(op: Op) -> str | None:
    return summary_of(op).category


def cost_of(op: Op) -> Cost | None:
    cost = summary_of(op).cost
    if cost is None or cost.unit != "matrix":
        return cost
    return cost.model_copy(update={"precision": matrix_precision(maths_kernel(op.kernels), cost.precision)})


def summary_of(op: Op) -> Summary:
    """Empty for another framework's op that is named as ours are."""
    value = op.inputs[-1].value if op.inputs else None
    return Summary.model_validate_json(value) if isinstance(value, str) and value.startswith("{") else Summary()
