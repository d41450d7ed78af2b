"""The moments that the rules connect: the origin, the host's chain, and the starts and ends along each track."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from tracelens_core.attribute.run import Run
from tracelens_core.link.tree import Tree
from tracelens_core.simulate.edges import ORIGIN, Indices
from tracelens_core.simulate.host import HostChain
from tracelens_core.simulate.tracks import NONE, Tracks
from tracelens_core.toolkit.intervals import Times

_MOST_TRACKS = 24
"""Rules that look at every pair of tracks take only the busiest, which keeps them linear."""


@dataclass(frozen=True)
class Points:
    tree: Tree
    work: pd.DataFrame
    host: HostChain
    tracks: Tracks
    run: Run

    def start_of(self, rows: ArrayLike) -> NDArray[np.int32]:
        return 1 + len(self.host.times) + 2 * self._place[np.asarray(rows, np.intp)]

    def end_of(self, rows: ArrayLike) -> NDArray[np.int32]:
        return self.start_of(rows) + 1

    @cached_property
    def times(self) -> Times:
        """When each point was recorded. The last is the end of the run."""
        rows = self._by_track
        on_gpu = np.column_stack([self.tracks.starts[rows], self.tracks.ends[rows]]).ravel()
        times = np.concatenate([[self.run.begin_ns], self.host.times, on_gpu, [self.run.end_ns]])
        times[ORIGIN] = times.min()
        return times

    @cached_property
    def launched_ns(self) -> Times:
        """For each row, when it was launched. Work from before the recording comes before all else."""
        launched = np.where(self.work["launch"] < 0, np.iinfo(np.int64).min, self.work["launch_ns"])
        for track in self.tracks.rows:
            launched[track] = np.maximum.accumulate(launched[track])
        return launched

    @cached_property
    def busiest_tracks(self) -> list[Indices]:
        return sorted(self.tracks.rows, key=len, reverse=True)[:_MOST_TRACKS]

    def last_launched(self, track: Indices, before_ns: ArrayLike) -> Indices:
        """For each moment, the last row of the track that was launched before it, or NONE."""
        return np.append(track, NONE)[np.searchsorted(self.launched_ns[track], np.asarray(before_ns)) - 1]

    def last_ended(self, by_ns: ArrayLike) -> Indices:
        """For each moment, the row that had ended last by then, or NONE."""
        order = self._by_end
        return np.append(order, NONE)[np.searchsorted(self.tracks.ends[order], np.asarray(by_ns), side="right") - 1]

    @property
    def _by_track(self) -> Indices:
        return np.concatenate([np.zeros(0, np.intp), *self.tracks.rows])

    @cached_property
    def _place(self) -> NDArray[np.int32]:
        place = np.empty(len(self.work), np.int32)
        place[self._by_track] = np.arange(len(place), dtype=np.int32)
        return place

    @cached_property
    def _by_end(self) -> Indices:
        return np.argsort(self.tracks.ends, kind="stable")
