"""An op's category and cost. Plugins are asked once per distinct op and inputs, however many calls there are."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Protocol

from numpy.typing import ArrayLike

from tracelens_core.analysis.owners import InnerOps
from tracelens_core.schema.collectives import Collective
from tracelens_core.schema.events import Step
from tracelens_core.schema.gpus import DeviceProperties, GpuSpec
from tracelens_core.schema.kernels import KernelFacts
from tracelens_core.schema.kinds import Kind
from tracelens_core.schema.models import Cost, Models
from tracelens_core.schema.ops import BY_KERNEL, Op
from tracelens_core.schema.roles import Role
from tracelens_core.tree.nesting import NONE
from tracelens_core.tree.tree import Tree
from tracelens_core.util.errors import PluginError


class Plugins(Protocol):
    """What attribution asks of the plugins."""

    @property
    def itemsize(self) -> Callable[[str | int], float]: ...

    def models(self) -> Models: ...

    def steps(self, tree: Tree) -> list[Step]: ...

    def identify_gpu(self, device: DeviceProperties) -> GpuSpec | None: ...
    def categorize(self, op: Op) -> str | None: ...

    def describe_kernel(self, name: str) -> KernelFacts: ...

    def note_conflict(self, winner: str, loser: str, what: str, op: str) -> None: ...

    def describe_collectives(self, tree: Tree, event_ids: ArrayLike) -> list[Collective]: ...


class Description(NamedTuple):
    op: Op
    category: str
    """It may be `BY_KERNEL`."""
    cost: Cost | None = None
    gap: str | None = None
    """Why it has no cost, as in `OpGroup`."""


class Describer:
    def __init__(self, tree: Tree, plugins: Plugins, models: Models, inner: InnerOps) -> None:
        self.plugins = plugins
        self._tree = tree
        self._models = models
        self._inner = inner
        self.kernel_category = cache(self._kernel_category)

    def describe(self, event_id: int, forward_id: int, kernels: tuple[str, ...]) -> Description:
        """An op with the kernels that its calls own, or a GPU event that has no op."""
        event = self._tree.event(event_id)
        if event.kind != Kind.OP:
            return Description(_as_op(event.name), self.kernel_category(event.name))
        op = self._op(event_id, kernels, None if forward_id == NONE else self._op(forward_id, (), None))
        cost, gap = self._cost(op)
        category = self.plugins.categorize(op) or BY_KERNEL
        if category == BY_KERNEL and (cost or len(kernels) > 1):
            category = self._shared_category(kernels, cost) or BY_KERNEL
        return Description(op, category, cost, gap)

    def _kernel_category(self, name: str) -> str:
        category = self.plugins.categorize(_as_op(name))
        return category if category and category != BY_KERNEL else "other"

    def _op(self, event_id: int, kernels: tuple[str, ...], forward: Op | None) -> Op:
        event = self._tree.event(event_id)
        inside = map(self._tree.event, self._inner.of(event_id))
        children = tuple(Op(name=child.name, inputs=child.inputs) for child in inside)
        if pseudo := self._tree.pseudo_op(event):
            forward = pseudo.forward
            children = pseudo.children
        return Op(
            name=event.name,
            inputs=event.inputs,
            kernels=kernels,
            forward=forward,
            children=children,
            attributes=event.attributes,
            itemsize=self.plugins.itemsize,
        )

    def _shared_category(self, kernels: tuple[str, ...], cost: Cost | None) -> str | None:
        """An uncategorised op stays whole if it has a cost, or has only helpers beside its maths."""
        maths = [name for name in kernels if not self._tree.roles[Role.HELPER_KERNEL](name)]
        if cost is None and len(set(map(self.kernel_category, maths))) != 1:
            return None
        return self.kernel_category((maths or kernels)[0]) if kernels else "other"

    def _cost(self, op: Op) -> tuple[Cost | None, str | None]:
        claim = self._models.claim_for(op.name)
        if claim and claim.displaced:
            self.plugins.note_conflict(claim.author, claim.displaced, "model", op.name)
        if not op.inputs and not op.attributes:
            return None, "no_shapes"
        if not claim:
            return None, "no_model"
        try:
            cost = claim.model(op)
        except PluginError:
            raise
        except Exception:  # arguments change between releases, and one row must not stop the report
            return None, "model_failed"
        if cost is None:
            return None, "model_failed"
        if not isinstance(cost, Cost):
            raise PluginError(f"plugin {claim.author}: its model of {op.name} must return a Cost or None, not {cost!r}")
        if cost.bytes is None:
            return cost, "unknown_dtype" if any(math.isnan(t.itemsize) for t in op.tensors) else "model_failed"
        return cost, None


def _as_op(kernel: str) -> Op:
    return Op(name=kernel, kernels=(kernel,), is_kernel=True)
