"""From a tree to an `Analysis`."""

from collections.abc import Sequence

import pandas as pd

from tracelens_core.attribute.analysis import Analysis
from tracelens_core.attribute.answers import Answers
from tracelens_core.attribute.describing import Describer
from tracelens_core.attribute.devices import identify
from tracelens_core.attribute.groups import find_groups
from tracelens_core.attribute.inner_ops import InnerOps
from tracelens_core.attribute.modules import find_modules
from tracelens_core.attribute.owners import find_owners, owner_signatures
from tracelens_core.attribute.passes import find_passes
from tracelens_core.attribute.run import find_run
from tracelens_core.attribute.steps import in_order, index_of_step, step_indices
from tracelens_core.attribute.work import find_work
from tracelens_core.link.graph import Graph
from tracelens_core.link.tree import Tree
from tracelens_core.schema.gpus import GpuSpec


def attribute(
    graph: Graph, tree: Tree, answers: Answers, known: Sequence[GpuSpec], chosen: GpuSpec | None, only_step: int | None
) -> Analysis:
    """`known` are the devices to recognise, and `chosen` is the one that the user named."""
    models, steps = answers.models(), in_order(answers.steps(tree))
    work = find_work(graph, tree)
    work = work.assign(step=step_indices(steps, work))
    run = find_run(tree, steps, work)
    if only_step is not None:
        index = index_of_step(steps, only_step, tree.recording.hints.steps)
        work = work[work["step"] == index].reset_index(drop=True).assign(step=0)
        steps, run = [steps[index]], run.of_step(index)

    work = work.assign(owner=find_owners(graph, tree, work, models))
    work = work.assign(**{"pass": find_passes(graph, tree, work), "module": find_modules(graph, tree, work)})
    inner = InnerOps(graph, models.with_children)
    signature = owner_signatures(graph, tree, work, inner)
    groups, columns = find_groups(graph, tree, work, signature, Describer(tree, answers, models, inner))

    on_host = not graph.gpu.size
    device_name, identified = (None, None) if on_host else _device(tree, work, known)
    return Analysis(
        tree=tree,
        work=work.assign(**columns),
        groups=groups,
        steps=steps,
        run=run,
        gpu=None if on_host else chosen or identified,
        device_name=device_name,
        on_host=on_host,
        only_step=only_step,
    )


def _device(tree: Tree, work: pd.DataFrame, known: Sequence[GpuSpec]) -> tuple[str | None, GpuSpec | None]:
    """The name of the devices that did the work, and their spec if they share one."""
    listed, used = tree.recording.devices, set(work["device"].cat.categories)
    # ROCm numbers its agents with the CPUs first, so an id may be in no entry.
    devices = [device for device in listed if device.id in used] or listed
    specs = [identify(device, known) for device in devices]
    name = ", ".join(dict.fromkeys(device.name for device in devices if device.name))
    return name or None, specs[0] if specs and all(spec is specs[0] for spec in specs) else None
