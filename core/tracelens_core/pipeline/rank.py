"""What is kept of one rank's analysis. It is small, so a process holds only one trace at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.pipeline.saved_reports import is_saved_report
from tracelens_core.pipeline.stages import Options, Pipeline, each_process, subject_of
from tracelens_core.schema.findings import Finding, Planned
from tracelens_core.schema.report import Report
from tracelens_core.simulation.edges import Dependencies
from tracelens_core.simulation.simulation import Simulation
from tracelens_core.store.source import Source
from tracelens_core.store.store import Store
from tracelens_core.util.errors import StepError, TraceError, TracelensError


@dataclass(frozen=True)
class Process:
    """Enough to tell which rank it is. With `events_only` there is no more, and its report has no tables."""

    path: Path
    process: int
    """Its index among the processes of its file."""
    worker: str | None
    report: Report
    kept: Any

    @property
    def name(self) -> str:
        return self.path.name + (f" (process {self.process + 1})" if self.process else "")


@dataclass(frozen=True)
class Rank(Process):
    dependencies: Dependencies
    collectives: pd.DataFrame
    findings: Sequence[Finding]
    plan: Sequence[Planned]
    """As if it ran alone."""
    extract: object
    profiler: str | None


Outcome = Process | TracelensError


def analyze_file(path: Path, options: Options) -> list[Outcome]:
    """A file's own fault is returned, so that it costs no other rank. A plugin's or an option's is raised."""
    try:
        source = Source(path)
        if is_saved_report(source):
            return [TraceError(f"{path}: it is a saved report, not a trace")]
        pipeline = Pipeline(options)
        return analyze_store(path, pipeline.read(source), pipeline)
    except TraceError as error:
        return [error]
    except MemoryError:
        return [TraceError(f"{path}: out of memory")]


def analyze_store(path: Path, store: Store, reader: Pipeline) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for process, own in enumerate(each_process(store)):
        pipeline = Pipeline(reader.options) if process else reader
        try:
            outcomes.append(rank_of(path, process, pipeline.advise(pipeline.attribute(own)), pipeline))
        except StepError as error:
            outcomes.append(StepError(f"{path}: {error}"))
    return outcomes


def rank_of(path: Path, process: int, analysis: Analysis, pipeline: Pipeline) -> Process:
    worker = analysis.tree.recording.worker
    kept = pipeline.options.keep(analysis) if pipeline.options.keep else None
    if pipeline.options.events_only:
        return Process(path, process, worker, Report(subject_of(analysis), notices=analysis.tree.notices), kept)
    hooks = pipeline.registry.hooks
    return Rank(
        path=path,
        process=process,
        worker=worker,
        report=pipeline.report(analysis),
        kept=kept,
        dependencies=analysis.once(Simulation).dependencies,
        collectives=_collectives(analysis),
        findings=analysis.findings,
        plan=analysis.plan,
        profiler=analysis.tree.recording.metadata.get("profiler"),
        extract=hooks.call("prepare_whatif", analysis=analysis) if pipeline.options.for_whatif else None,
    )


def _collectives(analysis: Analysis) -> pd.DataFrame:
    """As `match_collectives` takes them, and each with its `row` of the work, or -1 if it is none."""
    if (calls := analysis.collectives).empty:
        return calls
    return calls.assign(
        row=pd.Index(analysis.work["id"]).get_indexer(pd.Index(calls["id"])),
        start_ns=calls["start_ns"] + analysis.tree.recording.base_time_ns,
        time_us=calls["duration_ns"] / 1000,
        exposed_us=calls["exposed_ns"] / 1000,
    )
