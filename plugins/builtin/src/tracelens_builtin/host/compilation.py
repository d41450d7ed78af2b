"""`torch.compile`: its regions, and the time lost to compiling, recompiling and graph breaks."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from tracelens_builtin.host.intervals import shortened, split, total_ns
from tracelens_builtin.host.recurrence import is_in_most_steps
from tracelens_core import Analysis, Change, Finding, Kind, Layout, PseudoOp, Table, Tree
from tracelens_core.toolkit.causes import compiling, spans_of
from tracelens_core.toolkit.grouping import rows_by_group
from tracelens_core.toolkit.intervals import overlap, union
from tracelens_core.toolkit.places import frames_of, main_places, names_of, places, ranges_of
from tracelens_core.toolkit.targets import assumed
from tracelens_core.toolkit.text import counted, format_ns
from tracelens_core.toolkit.work import compilations, launched_work

LAYOUT = Layout(
    title="Compiled regions",
    columns={
        "region": "The number that torch.compile gave the Python frame.",
        "where": "The function that calls it, or else the range.",
        "inside": "The region that it runs inside, as after a graph break, or in a custom op.",
        "count": "Calls.",
        "versions": "Versions of it that ran. Each but the first is a recompilation.",
        "host_time_us": "The host's time in it, without compiling and without the regions inside it.",
        "gpu_time_us": "Of the work that it launched, its backward pass included.",
        "guard_us": "The host's time in checking its guards.",
        "compile_us": "The time in compiling it during the recording.",
    },
    merge=dict.fromkeys(["host_time_us", "gpu_time_us", "guard_us", "compile_us", "count"], "sum")
    | {"versions": "max"},
)
_REGION = re.compile(r"\ATorch-Compiled Region(?:: !?(?:\d+/)??(\d{1,9})/(\d{1,9}))?")
_COMPILE_ID = re.compile(r"_data: .*compile_id=(\d{1,9})/(\d{1,9})")
_GUARDS = "TorchDynamo Cache Lookup"
_GRAPH = re.compile(r"\A(?:CompiledFunction|## Call CompiledFxGraph .*)\Z")
_BACKWARD = "CompiledFunctionBackward"
_DYNAMOS_PHASE = re.compile(r"dynamo|\A(?:entire_\w+|inductor)_compile\Z")


def post_process_tree(tree: Tree) -> None:
    """Kernels that the compiler runs, to trace or to tune, are not the program's ops."""
    if not (ranges := compilations(tree)).size:
        return
    work = launched_work(tree)
    trial = PseudoOp(name=f"{_compiler(tree)} (compiling)")
    around = tree.enclosing(work["launch"], ranges)
    for rows in rows_by_group(around[around >= 0]):
        tree.inject(trial, work["id"].to_numpy()[around >= 0][rows].tolist())


def add_tables(analysis: Analysis) -> Iterator[Table]:
    if not _uses_compile(analysis) or (calls := analysis.once(_region_calls)).empty:
        return
    phases = analysis.once(_compilations)
    by_region = calls.groupby("region", dropna=False)
    frame = (by_region[["host_ns", "gpu_ns", "guard_ns"]].sum() / 1000).set_axis(
        ["host_time_us", "gpu_time_us", "guard_us"], axis=1
    )
    frame = frame.assign(
        where=by_region["id"].agg(lambda ids: _where(analysis, ids.to_numpy(), "") or None),
        inside=by_region["inside"].first(),
        count=by_region.size(),
        versions=by_region["version"].nunique(dropna=False),
        compile_us=(phases.groupby("region")["duration_ns"].sum() / 1000).reindex(frame.index, fill_value=0),
    )
    yield Table("compiled_regions", LAYOUT, frame.reset_index())


def add_findings(analysis: Analysis) -> Iterator[Finding]:
    if not _uses_compile(analysis):
        return
    phases = analysis.once(_compilations)
    is_again = (phases["version"] > 0).fillna(False).astype(bool)
    if len(first := phases[~is_again]):
        advice = "Run every input shape through the forward and the backward pass before recording."
        finding = _compiling(analysis, first, "compiles during the recording", advice)
        yield replace(finding, happens_once=not is_in_most_steps(analysis, first))
    if len(again := phases[is_again]):
        advice = "TORCH_LOGS=recompiles shows which guard failed. If sizes vary: torch.compile(model, dynamic=True)."
        finding = _compiling(analysis, again, "compiles the same code again", advice)
        has_settled = (
            len(analysis.steps) > 1 and again["end_ns"].max() < analysis.steps[len(analysis.steps) // 2].start_ns
        )
        yield replace(finding, happens_once=has_settled, is_ceiling=not has_settled)
    yield from _graph_breaks(analysis)


def _compiler(tree: Tree) -> str:
    return "torch.compile" if tree.recorded_ids(_DYNAMOS_PHASE, (Kind.OP, Kind.ANNOTATION)).size else "JIT"


def _uses_compile(analysis: Analysis) -> bool:
    return bool(analysis.tree.ids(_REGION, ordered=False).size or len(analysis.once(compiling)))


def _compiling(analysis: Analysis, phases: pd.DataFrame, what: str, advice: str) -> Finding:
    work = analysis.on_device.work
    ids = phases["id"].to_numpy()
    compiler = _compiler(analysis.tree)
    regions = phases["region"].dropna().unique()
    of_regions = f"region{'s' if len(regions) > 1 else ''} {', '.join(map(str, sorted(regions)[:6]))}"
    return Finding(
        kind="compilation",
        effort="setting",
        title=f"{compiler} {what}",
        where=_where(analysis, ids, of_regions if len(regions) else compiler),
        evidence=f"{format_ns(total_ns(phases))} in {counted(len(phases), 'compilation')}"
        + (f", of {of_regions}." if len(regions) else "."),
        advice=advice,
        change=Change(
            host_starts_ns=phases["start_ns"],
            host_ends_ns=phases["end_ns"],
            events=work["id"][analysis.tree.enclosing(work["launch"], ids) >= 0],
        ),
    )


def _graph_breaks(analysis: Analysis) -> Iterator[Finding]:
    """A break has no event. It shows as a region inside another, and costs the time from one graph to the next."""
    tree = analysis.tree
    calls = analysis.once(_region_calls)
    resumed = calls[calls["is_resumed"]]
    if resumed.empty:
        return
    graphs = spans_of(analysis, tree.ids(_GRAPH, (Kind.OP, Kind.ANNOTATION))).sort_values("end_ns")
    last_graph_end = np.append(graphs["end_ns"], 0)[np.searchsorted(graphs["end_ns"], resumed["start_ns"], "right") - 1]
    begins = np.maximum(last_graph_end, tree.table(resumed["outer_id"])["start_ns"].to_numpy())
    starts, ends = union(begins, resumed["start_ns"])
    between = pd.DataFrame({"start_ns": starts, "end_ns": ends})
    # The ops that run there must run anyway.
    for staying in (analysis.once(compiling), spans_of(analysis, tree.ids("aten::*", ordered=False))):
        between, _ = split(between, staying)
    regions = resumed["region"].nunique(dropna=False)
    change, least, most = assumed(__name__, "graph_breaks").changes(partial(shortened, between))
    yield Finding(
        kind="graph_break",
        title="Graph breaks send compiled code back to Python",
        where=_where(analysis, resumed["id"].to_numpy(), f"region {resumed['inside'].iloc[0]}"),
        evidence=f"{format_ns(total_ns(between))} of Python and guards, in {counted(len(resumed), 'pass')} through "
        f"{counted(regions, 'break')}.",
        advice="TORCH_LOGS=graph_breaks shows their reasons. Remove them, and pass fullgraph=True to keep it so.",
        change=change,
        least=least,
        most=most,
    )


def _where(analysis: Analysis, ids: np.ndarray, otherwise: str) -> str:
    tree = analysis.tree
    modules = pd.Series(names_of(analysis, tree.enclosing(ids, tree.ids(kind=Kind.MODULE, ordered=False))))
    place = places(analysis, modules, frames_of(analysis, ids), ranges_of(analysis, ids))
    return main_places(place, tree.table(ids)["duration_ns"], otherwise)


def _in_steps(analysis: Analysis, events: pd.DataFrame) -> pd.DataFrame:
    if analysis.only_step is None:
        return events
    return events[events["start_ns"].between(analysis.steps[0].start_ns, analysis.steps[0].end_ns, "left")]


def _numbered(events: pd.DataFrame, pattern: re.Pattern[str]) -> pd.DataFrame:
    numbers = events["name"].astype(str).str.extract(pattern).astype(float).astype("Int64")
    return events.assign(region=numbers[0], version=numbers[1])


def _compilations(analysis: Analysis) -> pd.DataFrame:
    """With the `region` and `version` that each made: by its marker, or else by the region that ran next."""
    tree = analysis.tree
    phases = _in_steps(analysis, analysis.once(compiling))
    markers = _numbered(tree.table(tree.ids(_COMPILE_ID, Kind.ANNOTATION)), _COMPILE_ID)
    marked = markers.groupby(tree.enclosing(markers["id"], phases["id"]))[["region", "version"]].first()
    regions = _numbered(tree.table(tree.ids(_REGION)), _REGION)
    following = regions[["region", "version"]].reindex(np.searchsorted(regions["start_ns"], phases["end_ns"]))
    numbers = marked.reindex(phases["id"]).set_axis(phases.index).fillna(following.set_axis(phases.index))
    return phases.assign(region=numbers["region"], version=numbers["version"])


def _is_resumed(tree: Tree, calls: pd.DataFrame) -> np.ndarray:
    """Whether its outer region's Python called it. One that an op or the outer graph calls is a function of its own."""
    callers = np.append(tree.recorded_ids("*::*"), tree.recorded_ids(_GRAPH, (Kind.OP, Kind.ANNOTATION)))
    return np.asarray((calls["outer_id"] >= 0) & (tree.enclosing(calls["id"], callers) < calls["outer_id"]))


def _region_calls(analysis: Analysis) -> pd.DataFrame:
    tree = analysis.tree
    work = analysis.on_device.work
    ids = np.sort(tree.ids(_REGION, ordered=False))
    calls = _numbered(spans_of(analysis, ids), _REGION).assign(outer_id=tree.enclosing(ids, ids), is_resumed=False)
    if calls.empty:
        return calls
    phases = analysis.once(compiling)
    running_ns = calls["duration_ns"] - overlap(
        calls["start_ns"], calls["end_ns"], phases["start_ns"], phases["end_ns"]
    )

    def of_each(ns: pd.Series, call_ids: np.ndarray) -> np.ndarray:
        return np.asarray(ns.groupby(call_ids).sum().reindex(ids, fill_value=0))

    # A backward graph runs outside its region, and is found through its forward op.
    node = tree.nearest(work["launch"], tree.ids(_BACKWARD, ordered=False))
    launcher = np.where(node >= 0, tree.forward_ids(node), work["launch"])
    is_programs = tree.enclosing(work["launch"], phases["id"]) < 0
    # The guards of a call are checked just before it, on its thread.
    guards = tree.table(tree.ids(_GUARDS, ordered=False))
    guarded = np.append(ids, -1)[np.searchsorted(ids, guards["id"])]
    calls = calls.assign(
        is_resumed=_is_resumed(tree, calls),
        inside=calls["outer_id"].map(calls.set_index("id")["region"]),
        host_ns=running_ns - of_each(running_ns, calls["outer_id"].to_numpy()),
        gpu_ns=of_each(work["duration_ns"][is_programs], tree.enclosing(launcher, ids)[is_programs]),
        guard_ns=of_each(guards["duration_ns"], guarded),
    )
    return _in_steps(analysis, calls)
