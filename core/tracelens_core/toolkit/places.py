"""Where in the user's code a piece of work was asked for."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.schema.kinds import Kind
from tracelens_core.schema.roles import Role
from tracelens_core.simulation.simulation import Simulation
from tracelens_core.toolkit.totals import sum_by_name
from tracelens_core.tree.tree import Tree
from tracelens_core.util.grouping import distinct, first_rows, group_numbers, per_name
from tracelens_core.util.text import cut_at_word, module_class, short_kernel_name

NO_PLACE = "no place recorded"

_PYTHON_FRAME = re.compile(r"\.py\(\d+\): ")
_FRAME = re.compile(r"(?:.*[/\\])?([^/\\]+)\((\d+)\): (.*)")
_MAX_PLACE_LENGTH = 80
_NEARLY_ALL = 0.9
_MIN_MAIN_SHARE = 0.25
"""A place with less of the whole is only the largest of many."""


def is_users_frame(tree: Tree, name: str) -> bool:
    return bool(_PYTHON_FRAME.search(name)) and not tree.roles[Role.LIBRARY_FRAME](name)


def users_frames(analysis: Analysis) -> np.ndarray:
    """The sorted ids of all frames outside the libraries. Ask through `analysis.once`."""
    return analysis.tree.recorded_ids(partial(is_users_frame, analysis.tree), Kind.FRAME)


def step_ranges(analysis: Analysis) -> np.ndarray:
    """The sorted ids of the annotations that are steps, and so say nothing of where in a step something is."""
    tree = analysis.tree
    ranges = tree.table(tree.ids(kind=Kind.ANNOTATION, ordered=False))
    steps = [*analysis.start_up_steps, *analysis.steps]
    ends = ranges["start_ns"].map({step.start_ns: step.end_ns for step in steps if not step.label})
    is_step = ends == ranges["start_ns"] + ranges["duration_ns"]
    return np.union1d(ranges["id"][is_step], tree.ids(Role.STEP_RANGE, Kind.ANNOTATION, ordered=False))


def users_ranges(analysis: Analysis) -> np.ndarray:
    """The sorted ids of all annotations but the steps', the collectives' and the compiler's. Ask through `once`."""
    ranges = analysis.tree.table(analysis.tree.ids(kind=Kind.ANNOTATION, ordered=False))
    is_step = ranges["id"].isin(analysis.once(step_ranges))
    is_step |= ranges["start_ns"].isin([step.start_ns for step in analysis.steps if step.label])
    return np.asarray(ranges["id"][~is_step & ~per_name(ranges["name"], analysis.tree.roles[Role.LIBRARY_RANGE])])


def frames_of(analysis: Analysis, host_ids: ArrayLike) -> np.ndarray:
    """The user's innermost Python frame around each event, or -1. Backward work gets its forward op's."""
    return _around(analysis, host_ids, analysis.once(users_frames))


def ranges_of(analysis: Analysis, host_ids: ArrayLike) -> np.ndarray:
    """The same for the user's ranges."""
    ids = np.asarray(host_ids, np.intp)
    found = _around(analysis, ids, analysis.once(users_ranges))
    if analysis.once(_asking_thread) >= 0:
        rows = np.flatnonzero((found < 0) & (ids >= 0))
        events = analysis.tree.table(ids[rows], "lane", "start_ns")
        found[rows] = _asking_ranges(analysis, events["lane"], events["start_ns"])
    return found


def _asking_ranges(analysis: Analysis, lanes: ArrayLike, moments_ns: ArrayLike) -> np.ndarray:
    """Without ops nothing links autograd's thread to the program's, which waits for it in the range that asked."""
    asking = analysis.once(_asking_thread)
    takes_turns = np.isin(lanes, analysis.once(launching_threads)) & (np.asarray(lanes) != asking)
    return analysis.tree.running_on(np.where(takes_turns, asking, -1), moments_ns, analysis.once(users_ranges))


def _asking_thread(analysis: Analysis) -> int:
    """In a trace without ops, the program's: that of the steps, or the one with ranges that launches most. Or -1."""
    tree = analysis.tree
    if tree.recorded_ids().size or not analysis.once(users_ranges).size:
        return -1
    if (steps := analysis.once(step_ranges)).size:
        return int(tree.column(steps[:1], "lane")[0])
    launched = analysis.work[["launch", "duration_ns"]][analysis.work["launch"] >= 0]
    by_thread = launched["duration_ns"].groupby(tree.column(launched["launch"], "lane")).sum()
    by_thread = by_thread[by_thread.index.isin(tree.column(analysis.once(users_ranges), "lane"))]
    return int(by_thread.index.to_numpy()[by_thread.argmax()]) if len(by_thread) else -1


def launching_threads(analysis: Analysis) -> np.ndarray:
    """The lanes of the host's chain. Ask through `analysis.once`."""
    return distinct(analysis.once(Simulation).host_work["lane"])


def _around(analysis: Analysis, host_ids: ArrayLike, among: np.ndarray) -> np.ndarray:
    tree = analysis.tree
    ids = np.asarray(host_ids, np.intp)
    if not among.size:
        return np.full(len(ids), -1)
    node = tree.nearest(ids, tree.ids(Role.BACKWARD_WRAPPER, ordered=False))
    found, forward = np.split(tree.enclosing(np.append(ids, tree.forward_ids(node)), among), 2)
    return np.where((node > found) & (forward >= 0), forward, found)


def names_of(analysis: Analysis, ids: ArrayLike) -> pd.Categorical:
    """The name of each recorded event; missing for -1."""
    wanted = np.asarray(ids, np.intp)
    known = np.flatnonzero(wanted >= 0)
    names = analysis.tree.column(wanted[known], "name")
    codes = np.full(len(wanted), -1, names.codes.dtype)
    codes[known] = names.codes
    return pd.Categorical.from_codes(codes, names.categories, validate=False)


def describe_place(module: object, frame: object) -> str:
    """Such as `forward (model.py:12) in RMSNorm`. The line is where the function begins. Empty if both are missing."""
    owner = module_class(module)
    if not isinstance(frame, str) or not (parts := _FRAME.fullmatch(frame)):
        return owner
    file, line, function = parts.groups()
    return f"{function} ({file}:{line})" + (f" in {owner}" if owner else "")


def places(analysis: Analysis, modules: pd.Series, frames: ArrayLike, ranges: ArrayLike) -> pd.Categorical:
    """Each in words: the user's function and the module, or else the user's range. Empty where none is known."""
    frame_names, range_names = names_of(analysis, frames), names_of(analysis, ranges)
    classes = pd.factorize(np.array([*map(module_class, modules.cat.categories), ""], object))[0]
    alike = group_numbers(classes[modules.cat.codes.to_numpy()], frame_names.codes, range_names.codes)
    described = [
        describe_place(modules.iloc[row], frame_names[row]) or describe_range(range_names[row])
        for row in first_rows(alike)
    ]
    return pd.Categorical(np.array(described, object))[alike]


def places_at(analysis: Analysis, lanes: ArrayLike, moments_ns: ArrayLike) -> pd.Categorical:
    """`places` for some moments, each on its own thread."""
    running = partial(analysis.tree.running_on, lanes, moments_ns)
    modules = pd.Series(names_of(analysis, running(analysis.tree.recorded_ids(kind=Kind.MODULE))))
    ranges = running(analysis.once(users_ranges))
    if analysis.once(_asking_thread) >= 0:
        ranges = np.where(ranges >= 0, ranges, _asking_ranges(analysis, lanes, moments_ns))
    return places(analysis, modules, running(analysis.once(users_frames)), ranges)


def describe_range(name: object) -> str:
    """Such as `the range "forward"`. Empty if the name is missing."""
    return f'the range "{cut_at_word(name, _MAX_PLACE_LENGTH)}"' if isinstance(name, str) else ""


def call_frames(analysis: Analysis) -> np.ndarray:
    """The user's Python frame for each row of `Analysis.calls`. Ask through `analysis.once`, as for the next two.

    A call whose place is labelled has none, since the frame around a graph's launch is not where its ops are written.
    """
    return np.where(analysis.once(_labelled_places).isna(), frames_of(analysis, analysis.calls["launch"]), -1)


def call_ranges(analysis: Analysis) -> np.ndarray:
    return ranges_of(analysis, analysis.calls["launch"])


def call_places(analysis: Analysis) -> pd.Categorical:
    return places_of_calls(analysis, np.arange(len(analysis.calls)), analysis.once(call_frames))


def places_of_calls(analysis: Analysis, call_rows: np.ndarray, frames: ArrayLike) -> pd.Categorical:
    """`places` for some rows of `Analysis.calls` in frames of your choice. A place from `Tree.label` comes first."""
    found = places(analysis, analysis.calls["module"].iloc[call_rows], frames, analysis.once(call_ranges)[call_rows])
    labelled = analysis.once(_labelled_places)[call_rows]
    if labelled.isna().all():
        return found
    either = pd.Categorical(np.array([*found.categories, *labelled.categories], object))
    return either[np.where(labelled.isna(), found.codes, labelled.codes.astype(np.intp) + len(found.categories))]


def _labelled_places(analysis: Analysis) -> pd.Categorical:
    return analysis.tree.labelled_places(analysis.calls["id"])


def main_places(where: Iterable[object], weights: Iterable[float], otherwise: str = NO_PLACE) -> str:
    """The heaviest place, and the runner-up if it is close and there is room."""
    totals: Counter[str] = Counter()
    for place, weight in zip(where, weights, strict=True):
        if isinstance(place, str) and place and weight > 0:
            totals[place] += int(weight)
    if not (top := totals.most_common(2)):
        return otherwise
    heaviest, most = top[0]
    if most < _MIN_MAIN_SHARE * totals.total():
        return f"{len(totals):,} places, most of all {heaviest}"
    named = [place for place, weight in top if weight * 2 >= most]
    named = named if sum(map(len, named)) <= _MAX_PLACE_LENGTH else named[:1]
    is_nearly_all = sum(totals[place] for place in named) >= _NEARLY_ALL * totals.total()
    return "; ".join(named) + ("" if is_nearly_all else " and elsewhere")


def where_calls_are(analysis: Analysis, call_rows: np.ndarray) -> str:
    """The main places of some rows of `Analysis.calls`. Without any, their ops, each with its costliest shape."""
    calls = analysis.calls[["duration_ns", "group"]].iloc[call_rows]
    by_place = sum_by_name(analysis.once(call_places)[call_rows], calls["duration_ns"])
    by_group = calls.groupby("group")["duration_ns"].sum().sort_values(ascending=False, kind="stable")
    labels: dict[str, str] = {}
    ops = [analysis.groups[group].op for group in by_group.index]
    for op in ops:
        name = short_kernel_name(op.name) if op.is_kernel else op.name
        labels.setdefault(op.name, cut_at_word(f"{name} {list(op.arg(0).dims) or ''}".strip(), _MAX_PLACE_LENGTH))
    return main_places(by_place.index, by_place, main_places((labels[op.name] for op in ops), by_group))
