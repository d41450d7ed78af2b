"""Say when finding nothing is no evidence that there is nothing."""

import numpy as np

from tracelens_core import Analysis, OpGroup, Simulation
from tracelens_core.toolkit.grouping import per_name
from tracelens_core.toolkit.text import format_share

_MAX_OPAQUE = 0.5
"""Of the run. With more whose work is not known, finding nothing is no evidence that there is nothing."""
_TELLS_NOTHING = (None, "other", "graph", "fused")
"""Categories."""


def note_what_cannot_be_judged(analysis: Analysis) -> None:
    """Opaque are kernels of which neither an op nor their name tells what they do, and time that nothing explains."""
    path = analysis.once(Simulation).path
    work = analysis.on_device.work
    is_compute = (path["part"] == "compute").to_numpy()
    rows, ns = (path[column].to_numpy().compress(is_compute) for column in ("row", "ns"))
    is_known = np.array([_is_known(group) for group in analysis.on_device.groups], bool)[work["group"].to_numpy()]
    is_known |= per_name(work["name"], lambda name: analysis.describe_kernel(name).computes not in _TELLS_NOTHING)
    opaque_ns = ns[~is_known[rows]].sum()
    in_graphs_ns = ns[~is_known[rows] & work["replayed"].to_numpy()[rows]].sum()
    unknown_ns = opaque_ns + path.loc[path["part"] == "unexplained", "ns"].sum()
    if unknown_ns <= _MAX_OPAQUE * analysis.run.ns:
        return

    hints = analysis.tree.recording.hints
    if 2 * opaque_ns <= unknown_ns:
        cause = "unexplained time."
    elif 2 * in_graphs_ns > opaque_ns:
        cause = f"graph replay. {hints.graphs}"
    else:
        cause = f"kernels whose names do not say what they do. {'' if len(analysis.tree.recorded_ids()) else hints.ops}"
    share = format_share(unknown_ns, analysis.run.ns)
    analysis.tree.notice("cannot_judge", f"{share} of the run cannot be judged: it is mostly {cause}".strip())


def _is_known(group: OpGroup) -> bool:
    return bool(group.cost or group.collective) or group.category not in _TELLS_NOTHING
