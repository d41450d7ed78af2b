"""The part of `Tree` that works on arrays of ids, for loops over whole traces."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tracelens_core.link.lookup import Lookup
from tracelens_core.link.nesting import NONE, Ids, enclosing, nearest_marked, running
from tracelens_core.toolkit.grouping import first_rows, group_numbers
from tracelens_core.toolkit.searching import positions

_STORED = {
    "kind": ("kind", np.int8),
    "start_ns": ("start", np.int64),
    "duration_ns": ("duration", np.int64),
    "lane": ("lane", np.int32),
    "signature": ("inputs", np.int32),
    "details": ("details", np.int32),
    "link": ("link", np.int64),
}
_TABLE = ("id", "name", *_STORED)


class WholeArrays(Lookup):
    def table(self, ids: ArrayLike, *columns: str) -> pd.DataFrame:
        """A row for each recorded event's id: `id name kind start_ns duration_ns lane signature details link`.

        Equal lanes are one thread or stream. Equal signatures have the same inputs, and equal numbers in `details`
        the same details. `link` is an op's sequence number, or the correlation of a call or a GPU event.
        It is quicker to name the `columns` that you need. Those may include `end_ns`.
        """
        return pd.DataFrame({name: self.column(ids, name) for name in columns or _TABLE}, copy=False)

    def column(self, ids: ArrayLike, name: str) -> Any:
        """One column of `table`, as an array. The names are a `Categorical`."""
        rows, columns = np.asarray(ids, np.intp), self._columns
        if rows.size and not 0 <= rows.min() <= rows.max() < self._graph.recorded:
            raise ValueError("table() takes the ids of recorded events, not -1 or a pseudo-op's")
        if name == "id":
            return rows if rows.flags.writeable else rows.copy()
        if name == "end_ns":
            return columns.start[rows] + columns.duration[rows]
        if name == "name":
            codes = group_numbers(columns.name[rows])
            distinct = [self._store.names[code] for code in columns.name[rows[first_rows(codes)]].tolist()]
            return pd.Categorical.from_codes(codes, pd.Index(distinct, dtype=object), validate=False)
        stored, dtype = _STORED[name]
        return getattr(columns, stored)[rows].astype(dtype, copy=False)

    def launch_ids(self, gpu_ids: ArrayLike) -> Ids:
        """The launch of each GPU event, or -1."""
        return self._graph.recorded_parent[np.asarray(gpu_ids, np.intp)].astype(np.intp)

    def wait_calls(self, wait_ids: ArrayLike) -> Ids:
        """The call that asked for each `Kind.SYNC` record, or -1."""
        return np.array([self._graph.wait_calls[wait] for wait in np.asarray(wait_ids).tolist()], np.intp)

    def lost_launches(self) -> Ids:
        """The launches whose GPU events the profiler did not record, in time order."""
        bare, set_aside = (
            self._graph.bare_launches,
            [event.correlation for event in self.set_aside if event.kind.is_gpu],
        )
        lost = bare[~np.isin(self._columns.link[bare], set_aside)]
        return np.asarray(lost[np.argsort(self._columns.start[lost], kind="stable")])

    def parent_ids(self, ids: ArrayLike) -> Ids:
        """The parent of each event, or -1. An id of -1 gives -1."""
        wanted = np.asarray(ids, np.intp)
        return np.where(wanted == NONE, NONE, self._graph.all_parents()[wanted]).astype(np.intp)

    def forward_ids(self, node_ids: ArrayLike) -> Ids:
        """The forward op of each backward node, or -1."""
        nodes, partners = self._graph.backward_links
        return np.append(partners, NONE)[positions(nodes, node_ids)]

    def nearest(self, ids: ArrayLike, among: ArrayLike) -> Ids:
        """For each event, the first of itself and its ancestors that is `among` the given ids, or -1."""
        wanted, marks = np.asarray(ids, np.intp), np.asarray(among, np.intp)
        if not marks.size or not wanted.size:
            return np.full(len(wanted), NONE)
        parents = self._graph.all_parents()
        marked = np.zeros(len(parents), bool)
        marked[marks] = True
        return nearest_marked(parents, marked, wanted)

    def enclosing(self, host_ids: ArrayLike, among: ArrayLike) -> Ids:
        """For each recorded host event, the innermost of `among` around it on its thread, or -1. Takes frames too."""
        wanted = np.asarray(host_ids, np.intp)
        found, known = np.full(len(wanted), NONE), wanted != NONE
        if not np.size(among):
            return found
        found[known] = enclosing(self._columns, wanted[known], _in_id_order(among))
        return found

    def running(self, host_ids: ArrayLike, moments_ns: ArrayLike, among: ArrayLike) -> Ids:
        """For each moment, the innermost of `among` that was running then on its host event's thread, or -1."""
        wanted = np.asarray(host_ids, np.intp)
        return self.running_on(np.where(wanted == NONE, NONE, self._columns.lane[wanted]), moments_ns, among)

    def running_on(self, lanes: ArrayLike, moments_ns: ArrayLike, among: ArrayLike) -> Ids:
        """`running` for moments on given lanes, such as those of `instants`."""
        candidates = _in_id_order(among)
        return running(self._columns, np.asarray(lanes, np.int32), np.asarray(moments_ns, np.int64), candidates)


def _in_id_order(ids: ArrayLike) -> Ids:
    given = np.asarray(ids, np.intp)
    return np.sort(given, kind="stable") if (given[1:] < given[:-1]).any() else given
