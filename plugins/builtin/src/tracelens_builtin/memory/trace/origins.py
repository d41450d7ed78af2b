"""What a thread was doing when it allocated: the pass, op, module and line."""

import re
from functools import cached_property

import numpy as np
import pandas as pd

from tracelens_builtin.memory.timeline import PASSES, Integers, Rows
from tracelens_core import Analysis, Kind
from tracelens_core.toolkit.grouping import first_rows, group_numbers
from tracelens_core.toolkit.places import describe_place, names_of, users_frames, users_ranges
from tracelens_core.toolkit.text import cut_at_word, module_class

_NONE = -1
_ENGINE_PREFIX = "autograd::engine::evaluate_function: "
_BACKWARD_NODE = re.compile(rf"\A{_ENGINE_PREFIX}|Backward\d*\Z|\Atorch::autograd::")  # 2021's have no prefix
_DEEPEST_MODULE = 64
_LONGEST_NAME = 120


class Origins:
    """Of one trace. Ask through `analysis.once`."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._tree = analysis.tree
        self.is_of_pytorch = "profiler" not in self._tree.recording.metadata
        """Other profilers see an allocation apart from its op, and so from its pass."""
        self._nodes = self._tree.ids(_BACKWARD_NODE, ordered=False)
        self._modules = self._tree.ids(kind=Kind.MODULE, ordered=False)

    def passes(self, lanes: Integers, moments_ns: Integers) -> pd.Categorical:
        if not self.is_of_pytorch:
            return pd.Categorical([None] * len(lanes), dtype=PASSES)
        in_backward = self._tree.running_on(lanes, moments_ns, self._nodes) != _NONE
        forward = np.full(len(lanes), PASSES.categories.get_loc("forward"))
        passes = pd.Categorical.from_codes(forward, pd.Index(PASSES.categories, dtype=object))
        passes[self._in_optimizer(lanes, moments_ns)] = "optimizer"
        passes[in_backward] = "backward"
        passes[in_backward & self._is_for_recompute(moments_ns)] = "recompute"
        return passes

    def describe(self, lanes: Integers, moments_ns: Integers) -> pd.DataFrame:
        """`holder op line module` for each moment."""
        analysis = self._analysis
        node = self._tree.running_on(lanes, moments_ns, self._nodes)

        def around(among: Rows) -> Rows:
            """Backward work takes what was around its forward op."""
            own = self._tree.running_on(lanes, moments_ns, among)
            forwards = self._tree.enclosing(self._tree.forward_ids(node), among)
            return np.where((node > own) & (forwards != _NONE), forwards, own)

        ops = names_of(analysis, self._tree.running_on(lanes, moments_ns, self._outermost_ops))
        frames = names_of(analysis, around(analysis.once(users_frames)))
        ranges = names_of(analysis, around(analysis.once(users_ranges)))
        modules = self._module_paths(around(self._modules))
        alike = group_numbers(ops.codes, frames.codes, ranges.codes, modules.codes)
        nameless = "no op" if self.is_of_pytorch else "blocks"
        distinct = [_in_words(ops[row], frames[row], ranges[row], modules[row], nameless) for row in first_rows(alike)]
        described = pd.DataFrame(distinct, columns=["holder", "op", "line", "module"], dtype=object)
        return described.iloc[alike].reset_index(drop=True)

    @cached_property
    def _outermost_ops(self) -> Rows:
        """A module or a backward node begins afresh, or all would go to a wrapper such as `CheckpointFunction`."""
        tree = self._tree
        ops = tree.recorded_ids()
        above = tree.enclosing(ops, ops)
        # Of two events around an op, the inner one has the greater id.
        is_outermost = (above == _NONE) | (tree.enclosing(ops, self._modules) > above)
        return np.union1d(ops[is_outermost], tree.ids(f"{_ENGINE_PREFIX}*", ordered=False))

    def _in_optimizer(self, lanes: Integers, moments_ns: Integers) -> np.ndarray:
        """Given a closure, `step` runs the model too. The update comes after the last backward node."""
        tree = self._tree
        span = tree.running_on(lanes, moments_ns, tree.ids("Optimizer.step#*", Kind.ANNOTATION))
        inside = np.flatnonzero(span != _NONE)
        spans = tree.table(span[inside])
        node_starts = np.sort(tree.table(self._nodes)["start_ns"])
        nodes_by_end = np.searchsorted(node_starts, spans["start_ns"] + spans["duration_ns"])
        return inside[np.searchsorted(node_starts, moments_ns[inside]) >= nodes_by_end]

    def _is_for_recompute(self, moments_ns: Integers) -> np.ndarray:
        """An op allocates its result and then launches the kernel. On the host, the op itself is the work."""
        work = self._analysis.work
        begun = np.searchsorted(work["launch_ns"], moments_ns, side="right")
        served = begun - 1 if self._analysis.on_host else begun
        return np.asarray(np.append(work["pass"] == "recompute", False)[served])

    def _module_paths(self, calls: Rows) -> pd.Categorical:
        """Such as `Net_0/Linear_3`; missing for -1."""
        distinct, index = np.unique(calls, return_inverse=True)
        paths = np.array(names_of(self._analysis, distinct), object)
        outer = distinct
        for _ in range(_DEEPEST_MODULE):
            outer = self._tree.enclosing(outer, self._modules)
            if not (nested := outer != _NONE).any():
                break
            paths[nested] = np.array(names_of(self._analysis, outer[nested]), object) + "/" + paths[nested]
        return pd.Categorical(paths)[index]


def _in_words(op: object, frame: object, users_range: object, module: object, nameless: str) -> dict[str, object]:
    name = cut_at_word(op.removeprefix(_ENGINE_PREFIX), _LONGEST_NAME) if isinstance(op, str) else None
    line = describe_place(None, frame)
    owner = module_class(module)
    if owner:
        # `forward` says nothing that the module's name does not.
        place = f"in {owner} {line.removeprefix('forward ')}" if line.startswith("forward ") else f"in {owner}, {line}"
    elif line:
        place = f"in {line}"
    else:
        place = f'in "{cut_at_word(users_range, _LONGEST_NAME)}"' if isinstance(users_range, str) else ""
    holder = f"{name or nameless} {place}".rstrip(", ")
    return {"holder": holder, "op": name, "line": line or None, "module": module if owner else None}
