"""Analyse whatever was handed in: one trace, a file of several processes, or a job's files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.hooks.outputs import Results
from tracelens_core.pipeline.assembling import assemble, list_files
from tracelens_core.pipeline.combining import combine, combine_notices
from tracelens_core.pipeline.local import default_jobs, run_locally
from tracelens_core.pipeline.rank import Outcome, Process, Rank, analyze_file, analyze_store, rank_of
from tracelens_core.pipeline.stages import Options, Pipeline, each_process
from tracelens_core.store.inflate import Progress
from tracelens_core.store.source import Source
from tracelens_core.store.store import Store


def analyze_source(source: Source, options: Options) -> Results:
    pipeline = Pipeline(options)
    store = pipeline.read(source)
    if len(store.workers()) > 1:
        return _as_job(analyze_store(source.path, store, pipeline), [], options, store)
    analysis = pipeline.advise(pipeline.attribute(store))
    only = rank_of(source.path, 0, analysis, pipeline)
    rank = only.report.subject.rank
    results = Results(only.report) if options.events_only else combine({0: cast(Rank, only)}, [], pipeline.registry)
    return replace(results, get_analyses=lambda: iter([(rank, analysis)]), kept={rank or 0: only.kept})


def analyze_job(
    paths: Sequence[Path],
    options: Options,
    jobs: int | None,
    scheduler: str | None,
    progress: Progress | None,
) -> Results:
    registry = options.registry()
    files, others = list_files(paths, registry)
    if scheduler:
        installed = registry.added_names[: len(registry.added_names) - len(options.extension_files)]
        task = partial(analyze_file, options=_for_other_machines(options, installed))
        results = registry.hooks.call("run_on_cluster", task=task, paths=files, address=scheduler, plugins=installed)
    else:
        task = partial(analyze_file, options=options)
        results = run_locally(task, files, jobs or default_jobs(files))
    outcomes: dict[Path, list[Outcome]] = {}
    for path, of_file in results:
        outcomes[path] = of_file
        if progress:
            progress(len(outcomes), len(files))
    return _as_job([outcome for path in files for outcome in outcomes[path]], others, options)


def _for_other_machines(options: Options, plugins: Sequence[str]) -> Options:
    """A worker has another working directory, and may have more plugins."""
    is_file = options.gpu and Path(options.gpu).is_file()
    return replace(
        options,
        plugins=tuple(plugins),
        extension_files=tuple(path.absolute() for path in options.extension_files),
        gpu=str(Path(options.gpu).absolute()) if options.gpu and is_file else options.gpu,
    )


def _as_job(outcomes: list[Outcome], others: list[Path], options: Options, store: Store | None = None) -> Results:
    processes, notices = assemble(outcomes, others)
    kept = {rank: own.kept for rank, own in processes.items()}
    if options.events_only:
        return Results(combine_notices({rank: own.report for rank, own in processes.items()}, notices), kept=kept)
    ranks = cast(dict[int, Rank], processes)
    results = combine(ranks, notices, options.registry())
    plan = results.job.plan if results.job else ()

    def analyses() -> Iterator[tuple[int | None, Analysis]]:
        for rank, own in ranks.items():
            key = rank if len(ranks) > 1 else 0
            own_plan = [replace(step, changes={0: step.changes[key]}) for step in plan if key in step.changes]
            yield rank, replace(_again(own, options, store), findings=own.findings, plan=own_plan)

    return replace(results, get_analyses=analyses, kept=kept)


def _again(rank: Process, options: Options, store: Store | None) -> Analysis:
    pipeline = Pipeline(options)
    processes = each_process(store or pipeline.read(Source(rank.path)))
    return pipeline.attribute(next(own for number, own in enumerate(processes) if number == rank.process))
