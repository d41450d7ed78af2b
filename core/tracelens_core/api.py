"""The Python entry points. The command line is a thin layer over them."""

import html
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypedDict, Unpack, cast

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.hooks.job import Job
from tracelens_core.hooks.outputs import Results
from tracelens_core.pipeline.analyze import analyze_job, analyze_source
from tracelens_core.pipeline.assembling import list_files
from tracelens_core.pipeline.destinations import Destinations
from tracelens_core.pipeline.saved_reports import is_saved_report, read_saved_report
from tracelens_core.pipeline.stages import Options, Pipeline, each_process
from tracelens_core.schema.report import Report
from tracelens_core.store.inflate import Progress
from tracelens_core.store.source import Source
from tracelens_core.store.store import Store
from tracelens_core.tree.tree import Tree
from tracelens_core.util.errors import TracelensError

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
    keep: Callable[[Analysis], object] | None
    """Runs on each rank while its trace is in memory, for `Results.kept`. It must be picklable."""
    events_only: bool
    """Make no findings and no tables, which is quicker where `keep` is all that is wanted."""
    drawing: bool
    """False leaves out the data of the page's timeline, which is quicker where no page will be made."""


class Session:
    """A trace or a job that is analysed once, and can then be asked many things. It takes the options of `analyze`."""

    def __init__(self, path: Paths, **choices: Unpack[Choices]) -> None:
        self._name = _listed(path)[0]
        self._choices = choices
        self._options = replace(options_of(choices), for_whatif=True)
        self.results = _analyze(path, self._options, choices)
        self.report = self.results.report

    def analyses(self) -> Iterator[tuple[int | None, Analysis]]:
        """Each rank with its `Analysis`. One trace's stays in memory; a job's traces are read again, one at a time."""
        return self.results.analyses()

    def whatif(
        self,
        *,
        speedups: Mapping[str, float] | None = None,
        findings: Sequence[int] = (),
        like: "Paths | Session | None" = None,
        batches: tuple[int, int] | None = None,
        batch: int | None = None,
        rank: int | None = None,
    ) -> Report:
        """As the function `whatif`, without reading or analysing anything again."""
        job = self._job
        unstepped: Choices = {**self._choices, "step": None}
        other = like if like is None or isinstance(like, Session) else Session(like, **unstepped)
        asked = {
            "speedups": speedups or {},
            "findings": findings,
            "rank": rank,
            "other_name": other._name.name if other else "",
            "batches": batches,
            "batch": batch,
            "is_gpu_chosen": self._options.gpu is not None,
        }
        answer = partial(self._options.registry().hooks.call, "answer_whatif", asked=asked, report=self.report)
        return cast(Report, answer(job=job, other=other._job if other else None))

    @property
    def _job(self) -> Job:
        if self.results.job is None:
            raise TracelensError(f"{self._name} is a saved report, which has no events; pass the trace")
        return self.results.job


def analyze(path: Paths, **choices: Unpack[Choices]) -> Report:
    """Analyse a trace, or a job (a folder, or several traces); or open a saved JSON report.

    Bad input raises `TracelensError`.
    """
    return analyze_fully(path, **choices).report


def analyze_fully(path: Paths, **choices: Unpack[Choices]) -> Results:
    """The report together with the way to its ranks' analyses, as an output gets them."""
    return _analyze(path, options_of(choices), choices)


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
    batches: tuple[int, int] | None = None,
    batch: int | None = None,
    rank: int | None = None,
    **choices: Unpack[Choices],
) -> Report:
    """How long the run would take with some changes, as `tl whatif` tells. With none, a table of what matters most.

    `batches` are the batch sizes of `path` and of `like`, and `batch` is the one to predict.
    """
    undrawn: Choices = {**choices, "drawing": False}
    session = Session(path, **undrawn)
    return session.whatif(speedups=speedups, findings=findings, like=like, batches=batches, batch=batch, rank=rank)


def diff(base: Report | PathLike, new: Report | PathLike, **choices: Unpack[PluginChoices]) -> Report:
    """What changed from one report to another. A path is analysed first."""
    chosen = cast(Choices, {**choices, "drawing": False})
    base, new = (side if isinstance(side, Report) else analyze(side, **chosen) for side in (base, new))
    call_hook = options_of(chosen).registry().hooks.call
    return cast(Report, call_hook("compare_reports", base=base, new=new, call_hook=call_hook))


def memory(
    *sides: Report | PathLike,
    batches: tuple[int, int] | None = None,
    capacity_bytes: int | None = None,
    **choices: Unpack[Choices],
) -> Report:
    """What `tl memory` tells of a trace, a snapshot, a job's folder or a report; or of two, compared."""
    given = [side if isinstance(side, Report) else Path(side) for side in sides]
    asked: dict[str, Any] = {"sides": given, "batches": batches, "capacity_bytes": capacity_bytes, "choices": choices}
    return cast(Report, options_of(choices).registry().hooks.call("report_memory", **asked))


def save(report: Report | Results, *paths: PathLike, force: bool = False, **choices: Unpack[PluginChoices]) -> None:
    """Write a report as `-o` does. An output that needs the events takes what `analyze_fully` returns."""
    destinations = Destinations(paths, options_of(cast(Choices, choices)).registry(), force=force)
    destinations.write(report if isinstance(report, Results) else Results(report))


def list_plugins(**choices: Unpack[PluginChoices]) -> list[dict[str, Any]]:
    """Those that would run, as `tl plugins --json` has them: `order name version builtin hooks settings`."""
    return [
        {
            "order": order,
            "name": plugin.name,
            "version": plugin.version,
            "builtin": plugin.is_builtin,
            "hooks": plugin.hooks,
            "settings": plugin.settings.model_dump(mode="json") if plugin.settings else {},
        }
        for order, plugin in enumerate(options_of(cast(Choices, choices)).registry().plugins, 1)
    ]


def _for_notebook(report: Report) -> str:
    """The frame keeps the page's styles and script apart from the notebook's."""
    with TemporaryDirectory() as folder:
        save(report, page := Path(folder, "report.html"))
        markup = html.escape(page.read_text(encoding="utf-8"))
    return f'<iframe sandbox="allow-scripts" srcdoc="{markup}" style="width:100%;height:720px;border:0"></iframe>'


Report.draw = _for_notebook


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
        keep=choices.get("keep"),
        events_only=choices.get("events_only", False),
        drawing=choices.get("drawing", True),
    )
    eager = choices.get("eager")
    return replace(options, eager=_eager_files(eager, options)) if eager else options


def _eager_files(eager: Paths, options: Options) -> tuple[Path, ...]:
    """Absolute, because a cluster's workers have another working directory."""
    try:
        files, _ = list_files(_listed(eager), options.registry())
        for file in filter(Path.is_file, files):
            _with_events(Source(file))
    except TracelensError as error:
        raise TracelensError(f"--eager {error}") from error
    return tuple(file.absolute() for file in files)


def _listed(path: Paths) -> list[Path]:
    return [Path(path)] if isinstance(path, str | os.PathLike) else [Path(one) for one in path]


def _analyze(path: Paths, options: Options, choices: Choices) -> Results:
    paths = _listed(path)
    jobs, scheduler, progress = choices.get("jobs"), choices.get("scheduler"), choices.get("progress")
    if len(paths) != 1 or paths[0].is_dir() or scheduler:
        return analyze_job(paths, options, jobs, scheduler, progress)
    source = Source(paths[0], progress, jobs or None)
    if not is_saved_report(source):
        return analyze_source(source, options)
    if options != Options():
        raise TracelensError(
            f"{source.path} is a saved report; --step, --gpu, --eager and the plugin options need the trace"
        )
    return Results(read_saved_report(source))


def _read(path: PathLike, pipeline: Pipeline, choices: Choices) -> Store:
    source = Source(Path(path), choices.get("progress"), choices.get("jobs") or None)
    return pipeline.read(_with_events(source))


def _with_events(source: Source) -> Source:
    if is_saved_report(source):
        raise TracelensError(f"{source.path} is a saved report, which has no events; pass the trace")
    return source
