"""Host work that has a cause of its own, and so its own remedy. Each function gives `start_ns` and `end_ns`."""

import numpy as np
import pandas as pd

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.schema.kinds import Kind
from tracelens_core.schema.roles import Role
from tracelens_core.simulation.simulation import Simulation
from tracelens_core.simulation.waits import WAITS_BETWEEN_CALLS
from tracelens_core.toolkit.places import launching_threads as launching_threads
from tracelens_core.toolkit.uploads import silences_before_uploads
from tracelens_core.tree.work import compilations
from tracelens_core.util.grouping import codes_of, first_rows, group_numbers
from tracelens_core.util.intervals import union

LONG_INTERVAL_NS = 1_000_000
"""With so long between two launches, the host is doing something else than launching."""
_RIGHT_AFTER_NS = 100_000
"""A launch that begins this soon after the profiler asked for a buffer, and takes longer, is filling it."""
_SLOW_CALL_NS = 500_000
"""A call that takes this long did more than it does once the code is loaded."""


def profiler_stalls(analysis: Analysis) -> pd.DataFrame:
    """What the profiler says it took, a slow launch right after that, and the code that starts and stops it."""
    reported = _reported(analysis, "profiler")
    launches = analysis.on_device.work[["launch", "launch_ns"]]
    following = np.searchsorted(launches["launch_ns"], reported["end_ns"])
    is_prompt = np.append(launches["launch_ns"], np.inf)[following] - reported["end_ns"] < _RIGHT_AFTER_NS
    calls = spans_of(analysis, _not_waiting(analysis, launches["launch"].to_numpy()[following[is_prompt]]))
    own_code = _on_launching_threads(analysis, Role.PROFILING, (Kind.FRAME, Kind.RUNTIME))
    return _joined(reported, calls[calls["duration_ns"] > _RIGHT_AFTER_NS], own_code)


def compiling(analysis: Analysis) -> pd.DataFrame:
    return spans_of(analysis, compilations(analysis.tree))


def garbage_collection(analysis: Analysis) -> pd.DataFrame:
    return _on_launching_threads(analysis, Role.GARBAGE_COLLECTION, (Kind.FRAME, Kind.ANNOTATION))


def data_loading(analysis: Analysis) -> pd.DataFrame:
    """A loader's ranges and frames, and the silences before the batches' uploads."""
    marked = analysis.once(marked_loading)
    return _joined(marked, silences_before_uploads(analysis, marked["end_ns"]))


def marked_loading(analysis: Analysis) -> pd.DataFrame:
    """Also gives `name`."""
    return _on_launching_threads(analysis, Role.DATA_LOADING, (Kind.ANNOTATION, Kind.FRAME))


def allocating(analysis: Analysis) -> pd.DataFrame:
    return _on_launching_threads(analysis, Role.ALLOCATION, (Kind.RUNTIME,))


def loading_kernels(analysis: Analysis) -> pd.DataFrame:
    """What the driver says it spent on that, slow calls that load code, and the slow first launch of a kernel."""
    work = analysis.on_device.work
    tree = analysis.tree
    rows = np.flatnonzero((work["kind"] == Kind.KERNEL) & ~work["replayed"])
    firsts = work["launch"].to_numpy()[rows[first_rows(group_numbers(codes_of(work["name"])[rows]))]]
    loading = tree.ids(Role.LOADS_CODE, Kind.RUNTIME, ordered=False)
    calls = spans_of(analysis, np.append(_not_waiting(analysis, firsts), loading))
    return _joined(calls[calls["duration_ns"] > _SLOW_CALL_NS], _reported(analysis, "loading_code"))


def searching_convolutions(analysis: Analysis) -> pd.DataFrame:
    """cuDNN and MIOpen choose an algorithm by timing each, which no ordinary convolution does. Also gives `id`."""
    tree = analysis.tree
    timing = tree.nearest(tree.recorded_ids(Role.TIMES_A_KERNEL, Kind.RUNTIME), tree.recorded_ids(Role.CONVOLUTION_OP))
    return spans_of(analysis, np.unique(timing[timing >= 0]))


def spans_of(analysis: Analysis, ids: np.ndarray) -> pd.DataFrame:
    return analysis.tree.table(ids, "id", "name", "lane", "start_ns", "duration_ns", "end_ns")


def _not_waiting(analysis: Analysis, launches: np.ndarray) -> np.ndarray:
    waits = analysis.once(Simulation).blocking_calls
    return np.setdiff1d(launches, np.append(waits["id"][~waits["reason"].isin(WAITS_BETWEEN_CALLS)], -1))


def _joined(*spans: pd.DataFrame) -> pd.DataFrame:
    both = pd.concat([own[["start_ns", "end_ns"]] for own in spans])
    starts, ends = union(both["start_ns"], both["end_ns"])
    return pd.DataFrame({"start_ns": starts, "end_ns": ends})


def _on_launching_threads(analysis: Analysis, role: Role, kinds: tuple[Kind, ...]) -> pd.DataFrame:
    events = spans_of(analysis, analysis.tree.ids(role, kinds, ordered=False))
    return events[np.isin(events["lane"], analysis.once(launching_threads))]


def _reported(analysis: Analysis, cause: str) -> pd.DataFrame:
    overheads = [overhead for overhead in analysis.tree.recording.overheads if overhead.cause == cause]
    starts, ends = union([overhead.start_ns for overhead in overheads], [overhead.end_ns for overhead in overheads])
    return pd.DataFrame({"start_ns": starts, "end_ns": ends})
