"""Analyse whatever was handed in: one trace, a file of several processes, or a job's files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tracelens_core.attribute.analysis import Analysis
from tracelens_core.jobs.assembling import assemble
from tracelens_core.jobs.cluster import run_on_cluster
from tracelens_core.jobs.combining import combine
from tracelens_core.jobs.files import list_files
from tracelens_core.jobs.local import default_jobs, run_locally
from tracelens_core.jobs.rank import Outcome, Question, Rank, analyze_file, analyze_store
from tracelens_core.pipeline import Options, Pipeline, each_process
from tracelens_core.read.inflate import Progress
from tracelens_core.read.source import Source
from tracelens_core.results.job import Job
from tracelens_core.results.outputs import Results
from tracelens_core.schema.findings import Planned
from tracelens_core.simulate.replay import Replay
from tracelens_core.simulate.simulation import Simulation
from tracelens_core.store.store import Store


@dataclass(frozen=True)
class Analysed:
    """A single trace goes by the key 0 here, whatever its rank."""

    results: Results
    replay: Replay
    plan: Sequence[Planned]
    answers: dict[int, Any]
    """By rank, to the question that was asked."""


def analyze_source(source: Source, options: Options, question: Question | None = None) -> Analysed:
    pipeline = Pipeline(options)
    store = pipeline.read(source)
    if len(store.workers()) > 1:
        return _as_job(analyze_store(source.path, store, pipeline, question), [], options, store)
    analysis = pipeline.advise(pipeline.attribute(store))
    report = pipeline.report(analysis)
    results = Results(report, lambda: iter([(report.subject.rank, analysis)]))
    answers = {0: question(analysis) if question else None}
    return Analysed(results, analysis.once(Simulation).replay, analysis.plan, answers)


def analyze_job(
    paths: Sequence[Path],
    options: Options,
    jobs: int | None,
    scheduler: str | None,
    progress: Progress | None,
    question: Question | None = None,
) -> Analysed:
    registry = options.registry()
    files, strays = list_files(paths, registry.collect("list_trace_suffixes"))
    if scheduler:
        installed = registry.added_names[: len(registry.added_names) - len(options.extension_files)]
        results = run_on_cluster(files, options, question, installed, scheduler)
    else:
        task = partial(analyze_file, options=options, question=question)
        results = run_locally(task, files, jobs or default_jobs(files))
    outcomes: dict[Path, list[Outcome]] = {}
    for path, of_file in results:
        outcomes[path] = of_file
        if progress:
            progress(len(outcomes), len(files))
    return _as_job([outcome for path in files for outcome in outcomes[path]], strays, options)


def _as_job(outcomes: list[Outcome], strays: list[Path], options: Options, store: Store | None = None) -> Analysed:
    ranks, notices = assemble(outcomes, strays)
    report, replay, plan = combine(ranks, notices, options.registry())

    def analyses() -> Iterator[tuple[int | None, Analysis]]:
        for rank, own in ranks.items():
            changed = [replace(step, changes={0: step.changes[rank]}) for step in plan if rank in step.changes]
            yield rank, replace(_again(own, options, store), findings=own.findings, _await_plan=changed.copy)

    results = Results(report, analyses, Job({rank: own.report for rank, own in ranks.items()}))
    return Analysed(results, replay, plan, {rank: own.answer for rank, own in ranks.items()})


def _again(rank: Rank, options: Options, store: Store | None) -> Analysis:
    pipeline = Pipeline(options)
    processes = each_process(store or pipeline.read(Source(rank.path)))
    return pipeline.attribute(next(own for number, own in enumerate(processes) if number == rank.process))
