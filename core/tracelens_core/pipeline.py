"""One trace, from the file to its report."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from tracelens_core.attribute.analysis import Analysis
from tracelens_core.attribute.attribute import attribute
from tracelens_core.attribute.devices import choose
from tracelens_core.attribute.lending.eager import eager_steps
from tracelens_core.attribute.lending.graphs import replayed_graphs
from tracelens_core.attribute.lending.loans import inject_loans, lend
from tracelens_core.attribute.lending.notices import note_lending
from tracelens_core.attribute.steps import in_order
from tracelens_core.errors import TraceError, TracelensError
from tracelens_core.link.graph import Graph
from tracelens_core.link.tree import Tree
from tracelens_core.plugins.registry import Registry
from tracelens_core.read.source import Source, naming
from tracelens_core.schema.report import Report, Subject
from tracelens_core.simulate.changes import with_change
from tracelens_core.simulate.plan import Candidate, make_plan
from tracelens_core.simulate.replay import Replay
from tracelens_core.simulate.simulation import Simulation
from tracelens_core.store.store import Store
from tracelens_core.threads import beside
from tracelens_core.toolkit.companions import files_of_rank
from tracelens_core.toolkit.work import launched_work


@dataclass(frozen=True)
class Options:
    """All that decides a trace's report. It is plain data, so it can travel to a worker."""

    plugins: tuple[str, ...] | None = None
    extension_files: tuple[Path, ...] = ()
    settings: dict[str, object] = field(default_factory=dict)
    gpu: str | None = None
    step: int | None = None
    eager: tuple[Path, ...] = ()

    def registry(self) -> Registry:
        return Registry(self.plugins, self.extension_files, self.settings)


class Pipeline:
    """The stages, with one analysis's plugins. Plugins may keep state, so it serves one store only."""

    def __init__(self, options: Options) -> None:
        self.options, self.registry = options, options.registry()
        self._known_gpus = self.registry.collect("add_gpus")
        self._chosen_gpu = choose(options.gpu, self._known_gpus) if options.gpu else None  # fails before a long read

    def read(self, source: Source) -> Store:
        with naming(source.path):
            store: Store | None = self.registry.hooks.call("read_trace", source=source)
            if store is None:
                raise TraceError("no plugin reads its format")
        return store.with_recording(path=str(source.path).encode(errors="replace").decode())

    def link(self, store: Store) -> tuple[Graph, Tree]:
        if self.options.eager:
            store = _without_hint_on_graphs(store)
        graph = Graph(store, self.registry.running)
        tree = Tree(graph, self.registry.itemsize)
        if self.options.eager:
            self._borrow(store, tree)
        self.registry.hooks.call("post_process_tree", tree=tree)
        inject_loans(graph, tree)
        return graph, tree

    def attribute(self, store: Store) -> Analysis:
        graph, tree = self.link(store)
        analysis = attribute(graph, tree, self.registry, self._known_gpus, self._chosen_gpu, self.options.step)
        for message in self.registry.conflicts:
            tree.notice("plugin_conflict", message)
        if self.options.eager:
            note_lending(analysis, self._eager_files(store))
        return analysis

    def advise(self, analysis: Analysis) -> Analysis:
        """The same analysis, with the findings and their plan."""
        events, await_simulation = analysis.tree.recorded_events, analysis._begin(Simulation)
        # A replay of the plan's own frees its memory when that is made.
        await_replay = beside(lambda: Replay({0: await_simulation().dependencies}).prepared(), events)
        found = self.registry.collect("add_findings", analysis=analysis)
        simulation = analysis.once(Simulation)
        findings = [with_change(finding, simulation.dependencies) for finding in found]
        candidates = [Candidate(finding, {0: finding.change} if finding.change else {}) for finding in findings]
        # Most tables need no plan, so they are made meanwhile.
        await_plan = beside(lambda: make_plan(await_replay(), candidates), events)
        return replace(analysis, findings=findings, _await_plan=await_plan)

    def report(self, analysis: Analysis) -> Report:
        report = Report(subject_of(analysis), self.registry.added_names)
        for table in self.registry.collect("add_tables", analysis=analysis):
            report.add(table)
        report.notices = sorted(analysis.tree.notices, key=lambda notice: notice.severity != "warning")
        return report

    def _borrow(self, store: Store, tree: Tree) -> None:
        work = launched_work(tree)
        if not work["replayed"].any():
            return
        eager = eager_steps(self._eager_analysis(file, store) for file in self._eager_files(store))
        # Plugins find the steps only after they have seen the loans, so a tree without loans is asked.
        plain = self._plain()
        steps = in_order(plain.registry.steps(plain.link(store)[1]))
        lend(tree, replayed_graphs(tree, work[work["replayed"]], steps), eager)

    def _eager_files(self, store: Store) -> list[Path]:
        return files_of_rank(self.options.eager, store.recording.rank)

    def _eager_analysis(self, file: Path, borrower: Store) -> Analysis:
        pipeline = self._plain()
        try:
            stores = list(each_process(pipeline.read(Source(file))))
            of_rank = (store for store in stores if store.recording.rank == borrower.recording.rank)
            return pipeline.attribute(next(of_rank, stores[0]))
        except TraceError as error:  # as a TraceError, it would count against the borrower's file
            raise TracelensError(f"--eager {error}") from error

    def _plain(self) -> "Pipeline":
        """One with the same plugins that takes a whole trace as it is."""
        return Pipeline(replace(self.options, eager=(), step=None))


def _without_hint_on_graphs(store: Store) -> Store:
    """The user has followed it."""
    return store.with_recording(hints=store.recording.hints.model_copy(update={"graphs": ""}))


def subject_of(analysis: Analysis) -> Subject:
    recording, work = analysis.tree.recording, analysis.work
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
