"""Several recordings, as hooks are given them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.schema.findings import Finding, Planned
from tracelens_core.schema.recording import Notice
from tracelens_core.schema.report import Report, with_types
from tracelens_core.simulation.replay import Replay

T = TypeVar("T")


@dataclass(frozen=True)
class Job:
    """The ranks of one run, each already analysed. A single trace is a job of one rank, which has the key 0."""

    reports: dict[int, Report]
    """By rank, in order."""
    notices: list[Notice] = field(default_factory=list)
    findings: Sequence[Finding] = ()
    """From all plugins' `add_job_findings`. Empty while that hook runs."""
    plan: Sequence[Planned] = ()
    """Those and the ranks' own findings, in order, as the ranks' joint simulation ranks them."""
    collectives: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Every rank's, matched with the others'. `toolkit.arrivals.match_collectives` has the columns."""
    replay: Replay = field(default_factory=lambda: Replay({}), repr=False)
    extracts: dict[int, Any] = field(default_factory=dict, repr=False)
    """By rank, what the hook `prepare_whatif` gave. Only a `Session`'s job has them."""
    profiler: str | None = None
    """The first rank's `Recording.metadata["profiler"]`, which PyTorch's own leaves out."""
    _computed: dict[object, Any] = field(default_factory=dict, repr=False)

    @property
    def on_host(self) -> bool:
        """Its ranks have no GPU events. A job is never of both kinds."""
        return all(report.subject.on_host for report in self.reports.values())

    def stacked(self, table: str) -> pd.DataFrame:
        """All ranks' rows of a table, with a `rank` column. Treat it as read-only."""
        if table not in self._computed:
            frames = {rank: report.tables[table] for rank, report in self.reports.items() if table in report.tables}
            self._computed[table] = stack_ranks(frames)
        stacked: pd.DataFrame = self._computed[table]
        return stacked

    def once(self, compute: Callable[["Job"], T]) -> T:
        """`compute(self)`, remembered."""
        if compute not in self._computed:
            self._computed[compute] = compute(self)
        result: T = self._computed[compute]
        return result

    def notice(self, code: str, message: str, *, warning: bool = False) -> None:
        self.notices.append(Notice(code=code, message=message, severity="warning" if warning else "info"))


def stack_ranks(frames: Mapping[int, pd.DataFrame]) -> pd.DataFrame:
    """The rows of all frames, with the key of each as its `rank`."""
    columns = list(dict.fromkeys(c for frame in frames.values() for c in frame.columns.tolist()))
    # As objects, because a column that is empty on one rank must not decide the type for all.
    cells = [
        (frame if frame.columns.tolist() == columns else frame.reindex(columns=columns)).to_numpy(object)
        for frame in frames.values()
    ]
    rows = pd.DataFrame(np.concatenate(cells) if cells else None, columns=columns, dtype=object)
    rows = with_types(rows).drop(columns="rank", errors="ignore")
    rows.insert(0, "rank", np.repeat(np.array(list(frames), int), [len(frame) for frame in frames.values()]))
    return rows


@dataclass(frozen=True)
class Companions:
    """Other recordings that the user gave beside a trace."""

    eager: tuple[Path, ...]
    """The files that `--eager` names."""
    analyze: Callable[[Path | None], Analysis]
    """A file's analysis, or for None this trace's: with the same plugins, but whole, and without companions."""
