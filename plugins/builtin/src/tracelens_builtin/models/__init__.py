"""What ops cost and what devices can do. A file per family of ops has their models by category and name."""

import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from tracelens_builtin.models import categories, convolution, copies, devices, indexing, kernel_facts, triton
from tracelens_builtin.models.sparse import unless_sparse
from tracelens_core import DeviceProperties, GpuSpec, KernelFacts, Models, Op, hookimpl


@hookimpl
def update_perf_models(models: Models) -> None:
    for _, named in categories.BY_CATEGORY:
        models.update({name: unless_sparse(model) for name, model in named.items()})
    models["triton_*"] = triton.kernel
    models.with_children.update(convolution.WITH_CHILDREN, copies.WITH_CHILDREN, indexing.WITH_CHILDREN)


@hookimpl
def categorize_op(op: Op) -> str | None:
    return categories.categorize_op(op)


@hookimpl
def describe_kernel(name: str) -> KernelFacts | None:
    return kernel_facts.describe_kernel(name)


@hookimpl
def add_gpus() -> list[GpuSpec]:
    return _listed_gpus()


@hookimpl
def identify_gpu(device: DeviceProperties | str, known: Sequence[GpuSpec]) -> GpuSpec | None:
    return devices.choose(device, known) if isinstance(device, str) else devices.identify(device, known)


@cache
def _listed_gpus() -> list[GpuSpec]:
    entries = tomllib.loads(files(__package__).joinpath("gpus.toml").read_text(encoding="utf-8"))["gpu"]
    return [GpuSpec.model_validate(entry) for entry in entries]
