"""Host work that has a cause of its own, and so its own remedy. Each function gives `start_ns` and `end_ns`."""

import re

import numpy as np
import pandas as pd

from tracelens_core.attribute.analysis import Analysis
from tracelens_core.schema.kinds import Kind
from tracelens_core.simulate.simulation import Simulation
from tracelens_core.toolkit.compiled import compilations
from tracelens_core.toolkit.grouping import codes_of, distinct, first_rows, group_numbers
from tracelens_core.toolkit.intervals import union

_LOADER = re.compile(r"\Aenumerate\(DataLoader\)|dataloader\.py\(\d+\): (?:__next__|__iter__)|\ADataLoader\b")
_COLLECTS_GARBAGE = re.compile(r"\A(?:Python GC|<built-in function collect>)\Z")
_ALLOCATES = re.compile(
    r"\A(?:cuda|hip)(?:Malloc|Free|MallocHost|FreeHost|Host(?:Alloc|Malloc|Free|Register|Unregister))\Z"
    r"|\A(?:cu|hip)Mem(?:Create|Map|Unmap|Release|SetAccess|Alloc|Free)(?:_v2)?\Z"
)
_LOADS_CODE = re.compile(r"(?:Module|Library)Load|FuncGetAttributes|FuncSetAttribute")
_SLOW_CALL_NS = 500_000
"""A call that takes this long did more than it does once the code is loaded."""
_CONVOLUTION = re.compile(r"\Aaten::(?:cudnn_|miopen_)convolution|\Aaten::convolution_backward\Z")
_TIMES_A_KERNEL = re.compile(r"Event(?:Synchronize|ElapsedTime)")


def launching_threads(analysis: Analysis) -> np.ndarray:
    """The lanes of the host's chain. Ask through `analysis.once`."""
    return distinct(analysis.once(Simulation).host_work["lane"])


def profiler_stalls(analysis: Analysis) -> pd.DataFrame:
    return _reported(analysis, "profiler")


def compiling(analysis: Analysis) -> pd.DataFrame:
    return spans_of(analysis, compilations(analysis.tree))


def garbage_collection(analysis: Analysis) -> pd.DataFrame:
    return _on_launching_threads(analysis, _COLLECTS_GARBAGE, (Kind.FRAME, Kind.ANNOTATION))


def data_loading(analysis: Analysis) -> pd.DataFrame:
    return _on_launching_threads(analysis, _LOADER, (Kind.ANNOTATION, Kind.FRAME))


def allocating(analysis: Analysis) -> pd.DataFrame:
    return _on_launching_threads(analysis, _ALLOCATES, (Kind.RUNTIME,))


def loading_kernels(analysis: Analysis) -> pd.DataFrame:
    """What the driver says it spent on that, slow calls that load code, and the slow first launch of a kernel."""
    work, tree = analysis.on_device.work, analysis.tree
    rows = np.flatnonzero((work["kind"] == Kind.KERNEL) & ~work["replayed"])
    firsts = work["launch"].to_numpy()[rows[first_rows(group_numbers(codes_of(work["name"])[rows]))]]
    launches = np.setdiff1d(firsts, np.append(analysis.once(Simulation).blocking_calls["id"], -1))
    calls = spans_of(analysis, np.append(launches, tree.ids(_LOADS_CODE, Kind.RUNTIME, ordered=False)))
    reported = _reported(analysis, "loading_code")
    return pd.concat([calls.loc[calls["duration_ns"] > _SLOW_CALL_NS, ["start_ns", "end_ns"]], reported])


def searching_convolutions(analysis: Analysis) -> pd.DataFrame:
    """cuDNN and MIOpen choose an algorithm by timing each, which no ordinary convolution does. Also gives `id`."""
    tree = analysis.tree
    timing = tree.nearest(tree.recorded_ids(_TIMES_A_KERNEL, Kind.RUNTIME), tree.recorded_ids(_CONVOLUTION))
    return spans_of(analysis, np.unique(timing[timing >= 0]))


def spans_of(analysis: Analysis, ids: np.ndarray) -> pd.DataFrame:
    return analysis.tree.table(ids, "id", "name", "lane", "start_ns", "duration_ns", "end_ns")


def _on_launching_threads(analysis: Analysis, names: re.Pattern[str], kinds: tuple[Kind, ...]) -> pd.DataFrame:
    events = spans_of(analysis, analysis.tree.ids(names, kinds, ordered=False))
    return events[np.isin(events["lane"], analysis.once(launching_threads))]


def _reported(analysis: Analysis, cause: str) -> pd.DataFrame:
    overheads = [overhead for overhead in analysis.tree.recording.overheads if overhead.cause == cause]
    starts, ends = union([overhead.start_ns for overhead in overheads], [overhead.end_ns for overhead in overheads])
    return pd.DataFrame({"start_ns": starts, "end_ns": ends})
