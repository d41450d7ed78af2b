"""From the calls of an op to what a script needs to make one of them again, or to the reason why it cannot."""

import re
from dataclasses import dataclass

from tracelens_builtin.repro.arguments import add_devices, add_python_numbers, add_recorded, add_strings
from tracelens_builtin.repro.calls import Calls
from tracelens_builtin.repro.draft import CannotRebuild, Draft
from tracelens_builtin.repro.lists import add_list_dtypes
from tracelens_builtin.repro.subscripts import add_subscripts
from tracelens_builtin.repro.values import add_values
from tracelens_core import Analysis, Event, Role
from tracelens_core.toolkit.cells import short_name
from tracelens_core.toolkit.text import cut_at_word

_REGISTERED_OP = re.compile(r"[A-Za-z_]\w*::[A-Za-z_]\w*", re.ASCII)
_LONGEST_NAME = 80


@dataclass(frozen=True)
class Case:
    draft: Draft
    calls: int
    median_ns: int
    uses_tf32: bool


def rebuilt_cases(analysis: Analysis, wanted: list[Calls]) -> tuple[list[Case], list[str]]:
    """Those that can be rebuilt, and a sentence for each that cannot."""
    cases, reasons = [], []
    for calls in wanted:
        try:
            cases.append(_case(analysis, calls))
        except CannotRebuild as reason:
            reasons.append(f"{_label(calls)} cannot be rebuilt: {reason}.")
    return cases, reasons


def _label(calls: Calls) -> str:
    op = calls.groups[0].op
    sizes = next((list(tensor.dims) for tensor in op.tensors if tensor.dims), None)
    return cut_at_word(short_name(op.name), _LONGEST_NAME) + (f" on {sizes}" if sizes else "")


def _case(analysis: Analysis, calls: Calls) -> Case:
    _check_that_it_can_be_called(analysis, calls)
    tree = analysis.tree
    times = {owner: _time_ns(analysis, tree.event(owner)) for owner in calls.owners}
    typical = sorted(times, key=times.__getitem__)[(len(times) - 1) // 2]

    kernels = [event.name for event in tree.gpu_events(typical)]
    category = next((group.category for group in calls.groups if group.gap != "no_model"), None)
    draft = Draft(tree, tree.event(typical), kernels, category, arguments=[])
    try:
        add_recorded(draft)
        add_python_numbers(draft)
        add_strings(draft)
        add_devices(draft)
        add_list_dtypes(draft, analysis)
        add_subscripts(draft)
        add_values(draft)
    except (LookupError, TypeError, ValueError) as error:  # arguments change between releases
        raise CannotRebuild("its recorded arguments are not those that this op is known to take") from error
    if any(group.gap == "incomplete" for group in calls.groups):
        draft.note("The profiler lost kernels of some of these calls, so the recorded time may be too short.")
    if not draft.call.name.startswith("aten::"):
        draft.note("PyTorch does not come with this op. Import the library that registers it, above.")
        if None in draft.arguments:
            draft.note("A string or a list of more than 30 numbers is recorded as None. If the op took one, put it in.")
    uses_tf32 = any(group.cost and group.cost.precision == "tf32" for group in calls.groups)
    return Case(draft, len(times), times[typical], uses_tf32)


def _time_ns(analysis: Analysis, call: Event) -> int:
    """With that of the ops inside it, which the tables count apart, since a script times the whole call."""
    if analysis.on_host:
        return call.duration_ns
    return sum(event.duration_ns for event in analysis.tree.gpu_events(call))


def _check_that_it_can_be_called(analysis: Analysis, calls: Calls) -> None:
    group = calls.groups[0]
    hints = analysis.tree.recording.hints
    op = group.op
    if any(each.collective for each in calls.groups):
        raise CannotRebuild("it is communication, which needs the other ranks")
    if op.is_kernel:
        raise CannotRebuild(f"it is a kernel that the trace gives no op and no inputs ({group.origin})")
    if "profiler" in analysis.tree.recording.metadata and not analysis.tree.recorded_ids(Role.FRAMEWORK_OP).size:
        raise CannotRebuild("the script would be for PyTorch, and the trace has none of its ops")
    if op.name.startswith("triton_"):
        raise CannotRebuild("it is a generated Triton kernel, whose source is not in the trace")
    if not _REGISTERED_OP.fullmatch(op.name):
        what = "a plugin's name for some kernels" if group.origin == "pseudo-op" else "a function of the program"
        raise CannotRebuild(f"it is {what}, and not an op that PyTorch can look up")
    if not op.inputs:
        raise CannotRebuild(f"its inputs are not recorded. {hints.shapes}".strip(". "))
    if op.attributes:
        raise CannotRebuild("its work depends on more than its arguments")
    # Older traces have no strides to tell by, but the model knows the kernels.
    if any(tensor.is_sparse for tensor in op.tensors) or (group.cost and "sparse" in group.cost.assumption):
        raise CannotRebuild("an input is sparse, and its nonzeros are not recorded")
