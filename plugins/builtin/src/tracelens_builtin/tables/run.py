"""The run, which every share and saving is of."""

import pandas as pd

from tracelens_builtin.tables.splits import device_splits
from tracelens_core import Analysis, Layout, Table
from tracelens_core.toolkit.grouping import distinct

LAYOUT = Layout(
    title="The run",
    columns={
        "run_us": "The steps' elapsed time, or where there are no steps the timeline's span.",
        "steps": "Steps that launched work.",
        "step_us": "The run over those steps.",
        "unprofiled_step_us": "A step with the profiler off, where `tl record` measured it.",
        "start_up_steps": "Steps before the run that were left out as start-up.",
        "start_up_us": "From the first of those to the first step of the run.",
        "devices": "Devices that worked.",
        "idle_us": "Time in the run with nothing running; on several devices, their mean.",
        "start_ns": "When the run begins, on the trace's clock.",
        "end_ns": "When it ends.",
        "base_time_ns": "What to add to a time on that clock, to get nanoseconds since 1970 on the host's.",
        "recorded_from_ns": "When the trace's first event began, since 1970.",
    },
    brief=("run_us", "steps", "step_us", "unprofiled_step_us", "devices", "idle_us"),
)


def table(analysis: Analysis) -> Table:
    run = analysis.run
    splits = analysis.once(device_splits).values()
    steps = int((distinct(analysis.work["step"]) >= 0).sum())
    devices = len(splits)
    busy_ns = sum(own.of_run.busy for own in splits)
    unprofiled_ns = analysis.tree.recording.unprofiled_step_ns
    start_up = analysis.start_up_steps
    row = {
        "run_us": run.ns / 1000,
        "steps": steps,
        "step_us": round(run.ns / steps) / 1000 if steps else None,
        "unprofiled_step_us": unprofiled_ns and unprofiled_ns / 1000,
        "start_up_steps": len(start_up),
        "start_up_us": (run.begin_ns - start_up[0].start_ns) / 1000 if start_up else 0,
        "devices": devices,
        "idle_us": round(run.ns - busy_ns / devices) / 1000 if devices else None,
        "start_ns": run.begin_ns,
        "end_ns": run.end_ns,
        "base_time_ns": analysis.tree.recording.base_time_ns,
        "recorded_from_ns": analysis.tree.recording.base_time_ns + analysis.tree.start_ns,
    }
    return Table("run", LAYOUT, pd.DataFrame([row]))
