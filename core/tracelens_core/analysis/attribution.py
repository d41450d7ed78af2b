"""From a tree to an `Analysis`."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.analysis.collectives import find_collectives
from tracelens_core.analysis.describing import Describer, Plugins
from tracelens_core.analysis.groups import find_groups
from tracelens_core.analysis.modules import find_modules
from tracelens_core.analysis.owners import InnerOps, find_owners, owner_signatures
from tracelens_core.analysis.passes import Surroundings, find_passes
from tracelens_core.analysis.run import find_run, in_order, index_of_step, step_indices
from tracelens_core.schema.gpus import GpuSpec
from tracelens_core.schema.kinds import Kind
from tracelens_core.tree.graph import Graph
from tracelens_core.tree.nesting import NONE
from tracelens_core.tree.tree import Tree
from tracelens_core.tree.work import compilations, launched_work


def attribute(graph: Graph, tree: Tree, plugins: Plugins, chosen: GpuSpec | None, only_step: int | None) -> Analysis:
    """`chosen` is the device that the user named."""
    models = plugins.models()
    found = in_order(plugins.steps(tree))
    # One that is asked for by its number is wanted all the same.
    steps = [step for step in found if not step.is_start_up or only_step is not None]
    # A trace without GPU events is a run whose one device is the host.
    on_host = not graph.gpu.size
    work = _host_work(graph, tree) if on_host else launched_work(tree)
    work = work.assign(step=step_indices(steps, work))
    run = find_run(tree, steps, work)
    if only_step is not None:
        index = index_of_step(steps, only_step, tree.recording.hints.steps)
        work = work[work["step"] == index].reset_index(drop=True).assign(step=0)
        steps = [steps[index]]
        run = run.of_step(index)

    work = work.assign(owner=find_owners(graph, tree, work, models))
    around = Surroundings(graph, tree, work["launch"].to_numpy())
    work["pass"] = find_passes(graph, tree, work, around)
    work["module"] = find_modules(graph, tree, work, around)
    inner = InnerOps(graph, models.with_children)
    signature = owner_signatures(graph, tree, work, inner)
    groups, columns = find_groups(graph, tree, work, signature, Describer(tree, plugins, models, inner))

    device_name, identified = (None, None) if on_host else _device(tree, work, plugins)
    numbers = pd.array([*(step.number for step in steps), None], "Int64")
    analysis = Analysis(
        tree=tree,
        work=work.assign(**columns, step_number=numbers[work["step"].to_numpy()]),
        groups=groups,
        steps=steps,
        run=run,
        gpu=None if on_host else chosen or identified,
        device_name=device_name,
        on_host=on_host,
        describe_kernel=cache(plugins.describe_kernel),
        only_step=only_step,
        start_up_steps=[step for step in found if step.is_start_up and only_step is None],
    )
    return replace(analysis, collectives=find_collectives(analysis, plugins))


def _device(tree: Tree, work: pd.DataFrame, plugins: Plugins) -> tuple[str | None, GpuSpec | None]:
    """The name of the devices that did the work, and their spec if they share one."""
    listed = tree.recording.devices
    used = set(work["device"].cat.categories)
    # ROCm numbers its agents with the CPUs first, so an id may be in no entry.
    devices = [device for device in listed if device.id in used] or listed
    specs = [plugins.identify_gpu(device) for device in devices]
    name = ", ".join(dict.fromkeys(device.name for device in devices if device.name))
    return name or None, specs[0] if specs and all(spec == specs[0] for spec in specs) else None


def _host_work(graph: Graph, tree: Tree) -> pd.DataFrame:
    """A row per op, with its self time. The ops that the compiler runs while it traces are not the program's."""
    columns = graph.columns
    ops = graph.of_kind(Kind.OP)
    ops = ops[tree.enclosing(ops, compilations(tree)) == NONE]
    above = tree.nearest(graph.recorded_parent[ops], ops)
    inner, outer = ops[above != NONE], above[above != NONE]
    end = columns.start + columns.duration
    own = columns.duration.copy()
    np.subtract.at(own, outer, np.minimum(end[inner], end[outer]) - columns.start[inner])

    ops = ops[np.argsort(columns.start[ops], kind="stable")]
    start = columns.start[ops]
    duration = own[ops].clip(0)
    return tree.table(ops, "id", "name", "kind", "start_ns", "duration_ns", "lane", "details").assign(
        duration_ns=duration,
        end_ns=start + duration,
        device=pd.Categorical(["host"] * len(ops)),
        launch=ops,
        launch_ns=start,
        replayed=False,
    )
