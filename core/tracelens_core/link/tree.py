"""The tree that plugins and notebooks see, and the changes that they can make to it."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tracelens_core.link.lookup import Ref
from tracelens_core.link.nesting import NONE, Ids
from tracelens_core.link.walking import Walking
from tracelens_core.schema.events import PASSES, Pass, PseudoOp
from tracelens_core.schema.kinds import Kind
from tracelens_core.schema.notices import Notice
from tracelens_core.toolkit.searching import positions


class Tree(Walking):
    """Annotations hold ops, ops hold ops and runtime calls, and a launch holds its GPU events.

    Python frames and `nn.Module` calls cross those, so they nest apart: see `stack`. Methods that take one event
    return `Event`s. `ids`, `table`, `enclosing` and `nearest` work on arrays of ids, for loops over whole traces.
    """

    def inject(self, op: PseudoOp, over: Iterable[Ref]) -> int | None:
        """Put a pseudo-op above some GPU events, make it their owner, and return its id. No time changes.

        Events that already belong to a pseudo-op stay with it: then nothing is injected and None is returned, with
        a notice if that pseudo-op is another plugin's. So running a plugin twice changes nothing.
        """
        graph = self._graph
        if not isinstance(op, PseudoOp):
            raise TypeError(f"inject() takes a PseudoOp, not {type(op).__name__}")
        if not (events := list(dict.fromkeys(map(self._gpu_id, over)))):
            raise ValueError(f"pseudo-op {op.name} must cover at least one GPU event")
        if graph.claims.keys().isdisjoint(events):
            return graph.inject(op, events)
        holder = next(graph.claims[event] for event in events if event in graph.claims) - graph.recorded
        if (author := graph.pseudo_authors[holder]) != graph.author():
            kept = graph.pseudo_ops[holder].name
            self.notice("plugin_conflict", f"{author} and {graph.author()} claim the same kernels; {kept} keeps them.")
        return None

    def inject_each(self, op: PseudoOp, rows: ArrayLike) -> Ids:
        """`inject` once for each row of a matrix of GPU event ids, but faster. Gives -1 where that gives None."""
        matrix, graph = np.asarray(rows, np.intp), self._graph
        events = set(matrix.ravel().tolist())
        is_plain = (
            isinstance(op, PseudoOp) and 0 < len(events) == matrix.size and graph.claims.keys().isdisjoint(events)
        )
        if (
            is_plain
            and 0 <= matrix.min() <= matrix.max() < graph.recorded
            and self._columns.kind[matrix].min() >= Kind.KERNEL
        ):
            return graph.inject_each(op, matrix)
        return np.array([self.inject(op, row) or NONE for row in matrix.tolist()], np.intp)

    def label(
        self, event: Ref, *, module: str | None = None, pass_name: Pass | None = None, place: str | None = None
    ) -> None:
        """Say which module path (`A_0/B_1`), pass or place in the code the work at and below an event belongs to."""
        if pass_name is not None:
            if pass_name not in PASSES:
                raise ValueError(f"a pass is one of {', '.join(PASSES)}, not {pass_name!r}")
            self._graph.pass_labels[self._id(event)] = pass_name
        if module is not None:
            self._graph.module_labels[self._id(event)] = module
        if place is not None:
            self._graph.place_labels[self._id(event)] = place

    def labelled_places(self, ids: ArrayLike) -> pd.Categorical:
        """For each event, the place that `label` gave it or the nearest event above it; missing if there is none."""
        labels = self._graph.place_labels
        codes, places = pd.factorize(np.array(list(labels.values()), object))
        rows = positions(list(labels), self.nearest(ids, list(labels)))
        return pd.Categorical.from_codes(np.append(codes, NONE)[rows], pd.Index(places, dtype=object))

    def notice(self, code: str, message: str, *, warning: bool = False) -> None:
        """Add a notice to the report, unless it is there already."""
        notice = Notice(code=code, message=message, severity="warning" if warning else "info")
        if notice not in self.notices:
            self.notices.append(notice)
