"""Time and achieved FLOP/s by step."""

from collections import Counter

import numpy as np
import pandas as pd

from tracelens_core import Analysis, Kind, Layout, StackedBars, Step, Table, Tree
from tracelens_core.builtin.tables.common import timed_table
from tracelens_core.builtin.tables.splits import step_splits
from tracelens_core.builtin.tables.timeline import SPAN_PARTS, SPLIT_COLUMNS, in_microseconds
from tracelens_core.toolkit.grouping import sum_by
from tracelens_core.toolkit.utilisation import flops_by_step

LAYOUT = Layout(
    title="Steps",
    columns={
        "step": "The step's number. It holds the GPU work that was launched during it.",
        "label": "What sort of step it is, where a plugin knows.",
        "wall_us": "Its length on the host.",
        "elapsed_us": "From the end of the step before until the host and the device had both finished it.",
        "gpu_time_us": "Summed duration of its GPU events.",
        **{column: SPLIT_COLUMNS[column] for column in SPAN_PARTS},
        "idle_us": "The rest of its elapsed time, before its first kernel too. On several devices, parts are summed.",
        "tflops_per_s": "GEMM, convolution and attention FLOPs per device, over its elapsed time.",
        "peak_tflops": "The device's peak for those FLOPs' mix of precisions.",
        "pct_mfu": "Model FLOPs utilisation: those FLOPs, less recompute, each against the peak of its precision.",
        "pct_modelled": "Share of its compute time that has a model. The rates leave the rest out.",
        "upper_bound": "True if some of the FLOPs are an upper bound.",
        "start_ns": "When its elapsed time begins, on the trace's clock.",
        "end_ns": "When it ends.",
    },
    brief=("step", "label", "elapsed_us", "gpu_time_us", "idle_us", "tflops_per_s", "pct_mfu", "pct_modelled"),
    plot=StackedBars(bar="step", values=SPAN_PARTS),
)


def profiler_steps(tree: Tree) -> list[Step]:
    spans = [
        (int(number), event)
        for event in tree.find("ProfilerStep#*", Kind.ANNOTATION)
        if (number := event.name.partition("#")[2]).isdecimal() and len(number) < 18
    ]
    if max(Counter(number for number, _ in spans).values(), default=0) > 1:
        tree.notice("steps_renumbered", "Step numbers repeat, so the steps are numbered from 0 in time order.")
        spans = list(enumerate(event for _, event in spans))
    return [Step(number=number, start_ns=event.start_ns, end_ns=event.end_ns) for number, event in spans]


def table(analysis: Analysis) -> Table:
    work, steps = analysis.work, analysis.steps
    splits = analysis.once(step_splits)
    frame = pd.DataFrame(
        [
            {"step": step.number, "label": step.label or None, "wall_us": (step.end_ns - step.start_ns) / 1000}
            | (in_microseconds(splits[index]) if index in splits else dict.fromkeys(SPLIT_COLUMNS, np.nan))
            for index, step in enumerate(steps)
        ]
    )
    if steps:
        frame["ns"] = sum_by(work["step"] + 1, work["duration_ns"], len(steps) + 1)[1:]
        frame = frame.join(flops_by_step(analysis)).assign(
            elapsed_us=analysis.elapsed_ns / 1000,
            start_ns=analysis.run.step_begins_ns,
            end_ns=analysis.run.step_ends_ns,
        )
    return timed_table("steps", LAYOUT, frame, analysis)
