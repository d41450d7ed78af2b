"""Arithmetic on intervals of host work: frames with `start_ns` and `end_ns`, whose other columns are kept."""

import numpy as np
import pandas as pd

from tracelens_core import Analysis, Change, Simulation
from tracelens_core.toolkit.intervals import Times, union


def shortened(intervals: pd.DataFrame, share_gone: float = 1) -> Change:
    starts, ends = intervals["start_ns"].to_numpy(), intervals["end_ns"].to_numpy()
    return Change(host_starts_ns=starts, host_ends_ns=starts + ((ends - starts) * share_gone).round().astype(np.int64))


def split(intervals: pd.DataFrame, spans: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The parts of some intervals that lie outside the spans, and inside. The intervals are in order and apart."""
    if spans.empty or intervals.empty:
        return intervals, intervals.iloc[:0]
    return outside(intervals, spans), parts_in(intervals, *union(spans["start_ns"], spans["end_ns"]))


def outside(intervals: pd.DataFrame, spans: pd.DataFrame) -> pd.DataFrame:
    if spans.empty or intervals.empty:
        return intervals
    starts, ends = union(spans["start_ns"], spans["end_ns"])
    before = intervals["start_ns"].min()
    after = intervals["end_ns"].max()
    between = np.append(min(before, starts[0]), ends), np.append(starts, max(after, ends[-1]))
    return parts_in(intervals, *between)


def parts_in(intervals: pd.DataFrame, zone_starts: Times, zone_ends: Times) -> pd.DataFrame:
    """An interval has a part in each zone that it meets. The zones are in order and apart."""
    starts, ends = intervals["start_ns"].to_numpy(), intervals["end_ns"].to_numpy()
    # Either list can be the long one, and the search is for the items of the other.
    if len(zone_starts) < len(starts):
        zone, row = _overlapping_pairs(zone_starts, zone_ends, starts, ends)
    else:
        row, zone = _overlapping_pairs(starts, ends, zone_starts, zone_ends)
    first = np.maximum(starts[row], zone_starts[zone])
    last = np.minimum(ends[row], zone_ends[zone])
    if not (has_length := last > first).all():
        row, first, last = row[has_length], first[has_length], last[has_length]
    cut = {"start_ns": first, "end_ns": last}
    return pd.DataFrame(
        {name: cut[name] if name in cut else intervals[name].array[row] for name in intervals}, copy=False
    )


def _overlapping_pairs(
    starts: Times, ends: Times, other_starts: Times, other_ends: Times
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair that overlaps, in time order, its index in the one list and in the other."""
    first = np.searchsorted(other_ends, starts, side="right")
    counts = np.maximum(np.searchsorted(other_starts, ends) - first, 0)
    own = np.repeat(np.arange(len(starts)), counts)
    return own, np.arange(len(own)) + (first + counts - counts.cumsum())[own]


def on_critical_path(analysis: Analysis, intervals: pd.DataFrame) -> pd.DataFrame:
    return parts_in(intervals, *analysis.once(host_on_path))


def host_on_path(analysis: Analysis) -> tuple[Times, Times]:
    """Ask through `analysis.once`."""
    path = analysis.once(Simulation).path
    is_host = (path["part"] == "host").to_numpy()
    return union(path["start_ns"].to_numpy().compress(is_host), path["end_ns"].to_numpy().compress(is_host))


def lengths_ns(intervals: pd.DataFrame) -> Times:
    return np.asarray(intervals["end_ns"].to_numpy() - intervals["start_ns"].to_numpy())


def total_ns(intervals: pd.DataFrame) -> int:
    return int(lengths_ns(intervals).sum())
