"""From the names that an event bears to its op: the HLO instruction, with its shapes, cost and origin."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any, NamedTuple

from tracelens_jax import OP_PREFIX, collectives, costs, scopes
from tracelens_jax.hlo import Instruction, Module
from tracelens_jax.products import only_dot
from tracelens_jax.scopes import Origin
from tracelens_jax.summary import Summary

_SERIAL_NUMBER = re.compile(r"(?:\.(?:\d+|clone|remat\d*))+\Z")
_NOT_IN_A_SYMBOL = re.compile(r"\W")


class HloOp(NamedTuple):
    instruction: str
    name: str
    """Without its serial number, so that layers which do the same share a row."""
    inputs: list[dict[str, Any]]
    origin: Origin
    is_library_call: bool = False
    """One call of it may launch the same kernel many times."""
    collective: Mapping[str, Any] = {}


class Programs:
    """The modules that a profile holds, by names such as `jit_train(12)`. Only those that ran are decoded."""

    def __init__(self, serialized: Mapping[str, bytes], *, has_tf32: bool) -> None:
        self._serialized = serialized
        self._has_tf32 = has_tf32
        self._decoded: dict[str, _Program] = {}

    @property
    def modules(self) -> list[Module]:
        """Those that have been asked for."""
        return [program.module for program in self._decoded.values()]

    @cached_property
    def ranks(self) -> dict[int, int]:
        """By global id, the devices of the widest of the `modules`, numbered in order."""
        widest = max((module.devices for module in self.modules), key=len, default=[])
        return {device: rank for rank, device in enumerate(sorted(widest))}

    def module(self, name: str) -> Module | None:
        if name in self._serialized and name not in self._decoded:
            self._decoded[name] = _Program(Module(self._serialized[name]), self._has_tf32)
        return self._decoded[name].module if name in self._decoded else None

    def find(self, program: str, hlo_op: str, scope: str, kernel: str | None, rank: int | None) -> HloOp | None:
        """`kernel` is a GPU event's name, and `rank` its device's."""
        module = self.module(program)
        instruction = module and module.instructions.get(hlo_op)
        is_whole_graph = hlo_op.startswith("command_buffer") or (
            instruction and instruction.opcode in costs.CONTROL_FLOW
        )
        if kernel is not None and is_whole_graph:
            return self._decoded[program].op_of_kernel(kernel) if module else None
        if not module or not instruction:
            origin = scopes.origin_of_scope(scope)
            return HloOp(hlo_op, _op_name(hlo_op), [], origin, is_library_call="fusion" not in hlo_op)
        op = self._decoded[program].op(instruction)
        collective = collectives.collective_in(instruction)
        return op._replace(collective=collectives.describe(collective, module, rank, self.ranks)) if collective else op


class _Program:
    def __init__(self, module: Module, has_tf32: bool) -> None:
        self.module = module
        self.op = cache(self._op)
        self._has_tf32 = has_tf32
        self._origins = scopes.origins(module)

    def op_of_kernel(self, kernel: str) -> HloOp | None:
        """Inside a command buffer, only a generated kernel's own name leads to its fusion.

        Fusions that are alike share a kernel, so of their origins only what they agree on is known.
        """
        if not (fusion := self._fusions.get(kernel.removesuffix(".kd"))):
            return None
        op = self.op(fusion)
        return op._replace(origin=self._shared_origins[op.name, str(op.inputs)])

    def _op(self, instruction: Instruction) -> HloOp:
        arrays = [array for operand in instruction.operands for array in operand.results]
        category = costs.category(instruction)
        cost = costs.cost(instruction, has_tf32=self._has_tf32)
        dot = only_dot(instruction) if cost and category == "gemm" else None
        summary = Summary(category=category, cost=cost, dot=dot)
        inputs = [{"dtype": array.dtype, "dims": array.dims} for array in arrays or instruction.results[:1]]
        return HloOp(
            instruction=instruction.name,
            name=_op_name(instruction.target or instruction.name),
            inputs=[*inputs, summary.as_input()],
            origin=self._origins[instruction],
            is_library_call=instruction.opcode not in ("fusion", "copy"),
        )

    @cached_property
    def _fusions(self) -> dict[str, Instruction]:
        """By their kernels' names."""
        listed = self.module.instructions.items()
        return {_NOT_IN_A_SYMBOL.sub("_", name): each for name, each in listed if each.opcode == "fusion"}

    @cached_property
    def _shared_origins(self) -> dict[tuple[str, str], Origin]:
        alike = defaultdict(list)
        for op in map(self.op, self._fusions.values()):
            alike[op.name, str(op.inputs)].append(op.origin)
        return {
            key: Origin(*(facts[0] if len(set(facts)) == 1 else None for facts in zip(*origins, strict=True)))
            for key, origins in alike.items()
        }


def _op_name(name: str) -> str:
    return OP_PREFIX + _SERIAL_NUMBER.sub("", name[:200]).strip("_")
