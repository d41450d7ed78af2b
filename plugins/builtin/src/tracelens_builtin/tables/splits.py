"""How each device's time divides: in each step, in the run, and from its first event to its last."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracelens_core import Analysis, Run
from tracelens_core.toolkit.grouping import distinct
from tracelens_core.toolkit.intervals import Split, split_within


class DeviceSplits(NamedTuple):
    of_steps: list[Split]
    of_run: Split
    of_span: Split


def device_splits(analysis: Analysis) -> dict[Hashable, DeviceSplits]:
    """For the devices that worked. Ask through `analysis.once`."""
    work = analysis.on_device.work[["device", "activity", "start_ns", "end_ns"]]
    devices = work["device"].cat.categories[distinct(work["device"].cat.codes)]
    return {
        device: _of_device(work[work["device"] == device] if len(devices) > 1 else work, analysis.run)
        for device in devices
    }


def _of_device(work: pd.DataFrame, run: Run) -> DeviceSplits:
    starts = np.append(run.step_begins_ns, [run.begin_ns, work["start_ns"].min()])
    ends = np.append(run.step_ends_ns, [run.end_ns, work["end_ns"].max()])
    *of_steps, of_run, of_span = split_within(work, starts, ends)
    return DeviceSplits(of_steps, of_run, of_span)


def step_splits(analysis: Analysis) -> dict[int, Split]:
    """By index in `Analysis.steps`: how its elapsed time divides, summed over the devices."""
    by_device = [own.of_steps for own in analysis.once(device_splits).values()]
    splits = {}
    for index, on_devices in enumerate(zip(*by_device, strict=True)):
        total = _summed(on_devices)
        span = analysis.elapsed_ns.item(index) * len(by_device)
        splits[index] = total._replace(span=span, idle=span - total.busy)
    return splits


def _summed(splits: Iterable[Split]) -> Split:
    return Split(*map(sum, zip(*splits, strict=True)))
