"""The stages that one rank goes through, from its file to its report."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.analysis.attribution import attribute
from tracelens_core.hooks.job import Companions
from tracelens_core.hooks.registry import Registry
from tracelens_core.pipeline.sharing import with_short_paths
from tracelens_core.schema.report import Report, Subject
from tracelens_core.simulation.changes import with_change
from tracelens_core.simulation.simulation import Simulation
from tracelens_core.store.source import Source, error_context
from tracelens_core.store.store import Store
from tracelens_core.tree.graph import Graph
from tracelens_core.tree.tree import Tree
from tracelens_core.util.errors import TraceError


@dataclass(frozen=True)
class Options:
    """All that decides a trace's report. It is plain data, so it can travel to a worker."""

    plugins: tuple[str, ...] | None = None
    extension_files: tuple[Path, ...] = ()
    settings: dict[str, object] = field(default_factory=dict)
    gpu: str | None = None
    step: int | None = None
    eager: tuple[Path, ...] = ()
    keep: Callable[[Analysis], object] | None = field(default=None, compare=False)
    events_only: bool = field(default=False, compare=False)
    drawing: bool = field(default=True, compare=False)
    for_whatif: bool = field(default=False, compare=False)

    def registry(self) -> Registry:
        return Registry(self.plugins, self.extension_files, self.settings)


class Pipeline:
    """The stages, with one analysis's plugins. Plugins may keep state, so it serves one store only."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.registry = options.registry()
        # Now, so that a wrong name fails before a long read.
        self._chosen_gpu = self.registry.identify_gpu(options.gpu) if options.gpu else None

    def read(self, source: Source) -> Store:
        with error_context(source.path):
            store: Store | None = self.registry.hooks.call("read_trace", source=source)
            if store is None:
                raise TraceError("no plugin reads its format")
        return with_short_paths(store).with_recording(path=str(source.path).encode(errors="replace").decode())

    def link(self, store: Store) -> tuple[Graph, Tree]:
        sound = self.registry.hooks.call("check_store", store=store) or store
        graph = Graph(sound, self.registry.roles(), self.registry.running)
        tree = Tree(graph, self.registry.itemsize, self.registry.hooks.call)
        companions = Companions(self.options.eager, partial(self._companion, store))
        self.registry.hooks.call("post_process_tree", tree=tree, companions=companions)
        for suggestion in tree.suggestions:
            graph.inject_where_free(*suggestion)
        return graph, tree

    def attribute(self, store: Store) -> Analysis:
        graph, tree = self.link(store)
        analysis = attribute(graph, tree, self.registry, self._chosen_gpu, self.options.step)
        for message in self.registry.conflicts:
            tree.notice("plugin_conflict", message)
        return analysis

    def advise(self, analysis: Analysis) -> Analysis:
        """The same analysis, with the findings and their plan."""
        if self.options.events_only:
            return analysis
        simulation = analysis.once(Simulation)
        found = self.registry.collect("add_findings", analysis=analysis)
        findings = [with_change(self.registry.worded(finding, analysis), simulation.dependencies) for finding in found]
        plan = self.registry.make_plan(simulation.replay, {0: findings})
        return replace(analysis, findings=findings, plan=plan, drawing=self.options.drawing)

    def report(self, analysis: Analysis) -> Report:
        report = Report(subject_of(analysis), self.registry.added_names)
        for table in self.registry.collect("add_tables", analysis=analysis):
            report.add(table)
        report.notices = sorted(analysis.tree.notices, key=lambda notice: notice.severity != "warning")
        self.registry.give_verdict(report)
        return report

    def _companion(self, own: Store, file: Path | None) -> Analysis:
        """Of a file with several processes, that of the same rank."""
        pipeline = Pipeline(replace(self.options, eager=(), step=None))
        stores = [own] if file is None else list(each_process(pipeline.read(Source(file))))
        of_rank = (store for store in stores if store.recording.rank == own.recording.rank)
        return pipeline.attribute(next(of_rank, stores[0]))


def subject_of(analysis: Analysis) -> Subject:
    recording = analysis.tree.recording
    work = analysis.work
    return Subject(
        paths=(recording.path,),
        device_name=analysis.device_name,
        gpu=analysis.gpu,
        rank=recording.rank,
        world_size=recording.world_size,
        start_ns=recording.base_time_ns + (int(work["start_ns"].min()) if len(work) else 0),
        step=analysis.only_step,
        on_host=analysis.on_host,
    )


def each_process(store: Store) -> Iterator[Store]:
    """The store itself, or if several processes worked in it, a store for each. Those are the ranks of a job."""
    if len(processes := store.workers()) < 2:
        yield store
        return
    for process in processes:
        recording = store.recording
        yield store.of_process(process).with_recording(
            rank=recording.ranks.get(str(process)),
            worker=recording.worker and f"{recording.worker} {process}",
            overheads=tuple(overhead for overhead in recording.overheads if overhead.process in (None, process)),
        )
