"""An HLO module as XLA compiled it: its instructions, each with its shapes and operands."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from tracelens_jax.schema import MESSAGES, text

_ELEMENT_TYPES: dict[int, tuple[str, float]] = {
    1: ("bool", 1),
    **{code: (f"int{bits}", bits / 8) for code, bits in {30: 1, 26: 2, 21: 4, 2: 8, 3: 16, 4: 32, 5: 64}.items()},
    **{code: (f"uint{bits}", bits / 8) for code, bits in {31: 1, 27: 2, 22: 4, 6: 8, 7: 16, 8: 32, 9: 64}.items()},
    32: ("fp4", 0.5),
    **dict.fromkeys([35, 36], ("fp6", 0.75)),
    **dict.fromkeys([19, 20, 23, 24, 25, 28, 29, 33], ("fp8", 1)),
    10: ("fp16", 2),
    16: ("bf16", 2),
    11: ("fp32", 4),
    12: ("fp64", 8),
    15: ("complex64", 8),
    18: ("complex128", 16),
}
_TUPLE = 13
_OPAQUE = 14
_TOKEN = 17
_LOCAL_ID = 2**32 - 1
"""Since JAX 0.8, the upper half of an instruction's id is its computation's."""
_MAX_DIMENSIONS = 64
_MAX_ELEMENTS = 2**62


class Array(NamedTuple):
    dtype: str
    itemsize: float
    """NaN for a type that is newer than this plugin."""
    dims: tuple[int, ...]

    @property
    def numel(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> float:
        return self.numel * self.itemsize


@dataclass(frozen=True, eq=False)
class Instruction:
    name: str
    opcode: str
    target: str
    """The function of a `custom-call`, such as `__cublas$gemm`."""
    results: list[Array]
    """The arrays of a tuple, or the one result."""
    operands: list["Instruction"]
    body: "Computation | None"
    """What a fusion or an asynchronous start runs."""
    fields: Any
    """The message, for what only some opcodes have."""

    @property
    def array(self) -> Array:
        return self.results[0]

    @property
    def numel(self) -> int:
        return sum(array.numel for array in self.results)

    @property
    def nbytes(self) -> float:
        return sum(array.nbytes for array in self.results)


@dataclass(frozen=True, eq=False)
class Computation:
    instructions: list[Instruction]
    """Each comes after its operands."""
    root: Instruction


class Module:
    def __init__(self, serialized: bytes) -> None:
        message = MESSAGES["Hlo"].FromString(serialized).module
        self.stack_frames = message.stack_frames
        by_partition = [partition.ids for partition in message.device_assignment.partitions]
        self.devices: list[int] = [device for replica in zip(*by_partition, strict=False) for device in replica]
        """Their global ids, in the order that a collective's groups count them."""
        self.instructions: dict[str, Instruction] = {}
        """Each comes after its operands."""
        uncalled: dict[int, Computation] = {}
        for listed in message.computations:  # each comes after those that it calls
            uncalled[listed.id] = _computation(listed, uncalled)
            self.instructions.update((each.name, each) for each in uncalled[listed.id].instructions)


def fused(instruction: Instruction) -> list[Instruction]:
    """All that it runs: itself, or what is inside it and inside the fusions within."""
    if instruction.body is None:
        return [instruction]
    return [inner for each in instruction.body.instructions for inner in fused(each)]


def _computation(message: Any, uncalled: dict[int, Computation]) -> Computation:
    by_id: dict[int, Instruction] = {}
    for fields in message.instructions:
        opcode = text(fields.opcode)
        has_body = opcode in ("fusion", "async-start") and fields.called_ids
        # A body belongs to one instruction. Taking it out keeps `fused` linear, whatever the file holds.
        body = uncalled.pop(fields.called_ids[0], None) if has_body else None
        by_id[fields.id & _LOCAL_ID] = Instruction(
            name=text(fields.name),
            opcode=opcode,
            target=text(fields.target),
            results=_arrays(fields.shape),
            operands=[by_id[operand & _LOCAL_ID] for operand in fields.operand_ids],
            body=body,
            fields=fields,
        )
    return Computation(list(by_id.values()), by_id[message.root_id & _LOCAL_ID])


def _arrays(shape: Any) -> list[Array]:
    if shape.element_type in (_TUPLE, _OPAQUE, _TOKEN):
        return [array for member in shape.members for array in _arrays(member)]
    dims = tuple(shape.dimensions)
    if len(dims) > _MAX_DIMENSIONS or min(dims, default=0) < 0 or math.prod(dims) > _MAX_ELEMENTS:
        raise ValueError("a shape that no array has")
    return [Array(*_ELEMENT_TYPES.get(shape.element_type, (f"type {shape.element_type}", math.nan)), dims)]
