"""The moments that the rules connect: the origin, the host's chain, and the starts and ends along each track."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from tracelens_core.analysis.run import Run
from tracelens_core.simulation.edges import ORIGIN, Indices
from tracelens_core.simulation.host import HostChain
from tracelens_core.simulation.tracks import Tracks
from tracelens_core.simulation.waits import StreamWaits
from tracelens_core.tree.tree import Tree
from tracelens_core.util.intervals import Times


@dataclass(frozen=True)
class Nodes:
    tree: Tree
    work: pd.DataFrame
    host: HostChain
    tracks: Tracks
    run: Run
    stream_waits: list[StreamWaits]

    def start_of(self, rows: ArrayLike) -> NDArray[np.int32]:
        return 1 + len(self.host.times) + 2 * self._index[np.asarray(rows, np.intp)]

    def end_of(self, rows: ArrayLike) -> NDArray[np.int32]:
        return self.start_of(rows) + 1

    @cached_property
    def times(self) -> Times:
        """When each node was recorded. The last is the end of the run."""
        rows = self._by_track
        on_gpu = np.column_stack([self.tracks.starts[rows], self.tracks.ends[rows]]).ravel()
        times = np.concatenate([[self.run.begin_ns], self.host.times, on_gpu, [self.run.end_ns]])
        times[ORIGIN] = times.min()
        return times

    @property
    def _by_track(self) -> Indices:
        return np.concatenate([np.zeros(0, np.intp), *self.tracks.rows])

    @cached_property
    def _index(self) -> NDArray[np.int32]:
        index = np.empty(len(self.work), np.int32)
        index[self._by_track] = np.arange(len(index), dtype=np.int32)
        return index
