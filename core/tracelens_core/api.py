"""The Python entry points. The command line is a thin layer over them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypedDict, Unpack, cast

from tracelens_core.attribute.analysis import Analysis
from tracelens_core.compare.diff import compare
from tracelens_core.errors import TracelensError
from tracelens_core.jobs.analyze import Analysed, analyze_job, analyze_source
from tracelens_core.jobs.files import list_files
from tracelens_core.jobs.rank import Question
from tracelens_core.link.tree import Tree
from tracelens_core.pipeline import Options, Pipeline, each_process
from tracelens_core.read.inflate import Progress
from tracelens_core.read.source import Source
from tracelens_core.render.outputs import Destinations
from tracelens_core.render.saved import is_saved_report, read_saved_report
from tracelens_core.results.outputs import Results
from tracelens_core.scenarios.answer import answer_request
from tracelens_core.scenarios.like import op_times
from tracelens_core.scenarios.request import Request
from tracelens_core.schema.report import Report
from tracelens_core.store.store import Store

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]


class PluginChoices(TypedDict, total=False):
    plugins: str | Sequence[str] | None
    """None runs all that are installed, and `[]` the built-ins alone."""
    extension_files: Sequence[PathLike]
    settings: Mapping[str, object] | None
    """From `plugin.option` to its value."""


class Choices(PluginChoices, total=False):
    """The options of `tl analyze`."""

    gpu: PathLike | None
    step: int | None
    eager: Paths | None
    """Traces, or a job's folder, of the same program without graphs."""
    jobs: int | None
    scheduler: str | None
    progress: Progress | None


def analyze(path: Paths, **choices: Unpack[Choices]) -> Report:
    """Analyse a trace, or a job (a folder, or several traces); or open a saved JSON report.

    Bad input raises `TracelensError`.
    """
    return analyze_fully(path, **choices).report


def analyze_fully(path: Paths, **choices: Unpack[Choices]) -> Results:
    """The report together with the way to its ranks' analyses, as an output gets them."""
    if (source := _single_source(path, choices)) is None:
        return _analyze_job(path, choices).results
    if not is_saved_report(source):
        return analyze_source(source, options_of(choices)).results
    if options_of(choices) != Options():
        raise TracelensError(
            f"{source.path} is a saved report; --step, --gpu, --eager and the plugin options need the trace"
        )
    return Results(read_saved_report(source))


def load(path: PathLike, **choices: Unpack[Choices]) -> Tree:
    """Read one trace into its tree, with the plugins' pseudo-ops in it."""
    pipeline = Pipeline(options_of(choices))
    return pipeline.link(_read(path, pipeline, choices))[1]


def load_analysis(path: PathLike, *, rank: int | None = None, **choices: Unpack[Choices]) -> Analysis:
    """One trace's `Analysis`, with its findings. In a file of several processes, `rank` says which."""
    pipeline = Pipeline(options_of(choices))
    stores = list(each_process(_read(path, pipeline, choices)))
    by_rank = {number if own.recording.rank is None else own.recording.rank: own for number, own in enumerate(stores)}
    if len(stores) > 1 and rank not in by_rank:
        raise TracelensError(f"{path} holds several processes; choose one of the ranks {', '.join(map(str, by_rank))}")
    return pipeline.advise(pipeline.attribute(by_rank[rank or 0] if len(stores) > 1 else stores[0]))


def whatif(
    path: Paths,
    *,
    speedups: Mapping[str, float] | None = None,
    findings: Sequence[int] = (),
    like: Paths | None = None,
    rank: int | None = None,
    **choices: Unpack[Choices],
) -> Report:
    """How long the run would take with some changes, as `tl whatif` tells. With none, a table of what matters most."""
    request = Request(speedups or {}, findings, rank)
    if like is not None:
        unstepped: Choices = {**choices, "step": None}
        request = request.like(_listed(like)[0].name, _analysed(like, unstepped, op_times).answers)
    return answer_request(request, _analysed(path, choices, request.prepare))


def diff(base: Report | PathLike, new: Report | PathLike) -> Report:
    """What changed from one report to another. A path is analysed with the default options."""
    return compare(*(side if isinstance(side, Report) else analyze(side) for side in (base, new)))


def save(report: Report | Results, *paths: PathLike, **choices: Unpack[PluginChoices]) -> None:
    """Write a report as `-o` does. An output that needs the events takes what `analyze_fully` returns."""
    destinations = Destinations(paths, options_of(cast(Choices, choices)).registry())
    destinations.write(report if isinstance(report, Results) else Results(report))


def options_of(choices: Choices) -> Options:
    if unknown := choices.keys() - Choices.__annotations__.keys():
        raise TypeError(f"there is no option {min(unknown)!r}")
    plugins, gpu = choices.get("plugins"), choices.get("gpu")
    names = plugins.split(",") if isinstance(plugins, str) else plugins
    options = Options(
        plugins=None if names is None else tuple(name.strip() for name in names if name.strip()),
        extension_files=tuple(map(Path, choices.get("extension_files", ()))),
        settings=dict(choices.get("settings") or {}),
        gpu=None if gpu is None else os.fspath(gpu),
        step=choices.get("step"),
    )
    eager = choices.get("eager")
    return replace(options, eager=_eager_files(eager, options)) if eager else options


def _eager_files(eager: Paths, options: Options) -> tuple[Path, ...]:
    """Absolute, because a cluster's workers have another working directory."""
    try:
        files, _ = list_files(_listed(eager), options.registry().collect("list_trace_suffixes"))
        for file in filter(Path.is_file, files):
            _with_events(Source(file))
    except TracelensError as error:
        raise TracelensError(f"--eager {error}") from error
    return tuple(file.absolute() for file in files)


def _listed(path: Paths) -> list[Path]:
    return [Path(path)] if isinstance(path, str | os.PathLike) else [Path(one) for one in path]


def _single_source(path: Paths, choices: Choices) -> Source | None:
    """None for a job."""
    paths = _listed(path)
    if len(paths) != 1 or paths[0].is_dir() or choices.get("scheduler"):
        return None
    return Source(paths[0], choices.get("progress"), choices.get("jobs") or None)


def _analyze_job(path: Paths, choices: Choices, question: Question | None = None) -> Analysed:
    jobs, scheduler, progress = choices.get("jobs"), choices.get("scheduler"), choices.get("progress")
    return analyze_job(_listed(path), options_of(choices), jobs, scheduler, progress, question)


def _analysed(path: Paths, choices: Choices, question: Question) -> Analysed:
    if (source := _single_source(path, choices)) is None:
        return _analyze_job(path, choices, question)
    return analyze_source(_with_events(source), options_of(choices), question)


def _read(path: PathLike, pipeline: Pipeline, choices: Choices) -> Store:
    source = Source(Path(path), choices.get("progress"), choices.get("jobs") or None)
    return pipeline.read(_with_events(source))


def _with_events(source: Source) -> Source:
    if is_saved_report(source):
        raise TracelensError(f"{source.path} is a saved report, which has no events; pass the trace")
    return source
