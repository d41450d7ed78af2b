"""What good kernels reach, and what changes are assumed to give. No saving counts on 100% of a peak."""

import tomllib
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from tracelens_core.schema.findings import Change
from tracelens_core.schema.gpus import GpuSpec
from tracelens_core.schema.models import Cost
from tracelens_core.toolkit.roofline import peak_tflops

STREAMING = 0.85
"""Share of memory bandwidth, for a kernel that reads and writes in order."""
MEMORY_BOUND = 0.6
"""The same, for one that also reduces, gathers or transposes."""
MATRIX = 0.5
"""Share of the matrix peak, for a large GEMM or convolution."""
ATTENTION = 0.35
"""The same, for fused attention."""
MIN_GPU_SHARE = 0.005
"""Of all GPU time. A change that saves less is not worth describing and simulating."""
START_UP_NS = 5_000
"""What any kernel takes besides its work."""


class Assumed(NamedTuple):
    """The share of some time that a change removes. It unpacks as a finding's `change`, `least` and `most`."""

    expected: float
    least: float
    most: float

    def changes(self, change_for: Callable[[float], Change]) -> list[Change]:
        """The three changes. Equal shares get the same one, which the plan then simulates only once."""
        return list(map(cache(change_for), self))


def assumed(module: str, name: str) -> Assumed:
    """An entry of the `assumptions.toml` at the top of a module's package, as in `assumed(__name__, "graphs")`."""
    return _assumptions(module.partition(".")[0])[name]


@cache
def _assumptions(package: str) -> dict[str, Assumed]:
    entries = tomllib.loads(files(package).joinpath("assumptions.toml").read_text(encoding="utf-8"))
    return {name: Assumed(entry["expected"], entry["least"], entry["most"]) for name, entry in entries.items()}


def good_time_ns(cost: Cost, gpu: GpuSpec, matrix_share: float = MATRIX) -> float | None:
    memory_ns = (cost.bytes or 0) / (MEMORY_BOUND * gpu.memory_gb_per_s)
    if cost.unit == "vector":
        return memory_ns or None
    peak = peak_tflops(cost, gpu)
    return max(memory_ns, cost.flops / (matrix_share * peak * 1000)) if peak and cost.flops else None
