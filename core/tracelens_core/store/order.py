"""The order of a store's intervals. In it, every event comes after all that lie around it on its thread."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracelens_core.schema.kinds import Kind


def interval_order(columns: Mapping[str, NDArray[Any]]) -> NDArray[np.intp]:
    """Host events come first, then the GPU's, each by lane and start."""
    lanes = columns["lane"].copy()
    lanes[columns["kind"] >= Kind.SYNC] += lanes.max(initial=0) + 1
    lanes = lanes.astype(np.min_scalar_type(int(lanes.max(initial=0))))  # numpy radix-sorts narrow integers

    # Within a lane, a file is nearly in time order already, so sorting by lane first makes the second sort quick.
    order = np.argsort(lanes, kind="stable")
    lanes, start = lanes[order], columns["start"][order]
    for first, stop in pairwise([0, *(np.flatnonzero(lanes[1:] != lanes[:-1]) + 1).tolist(), len(lanes)]):
        if (start[first:stop][1:] < start[first:stop][:-1]).any():
            by_time = np.argsort(start[first:stop], kind="stable")
            order[first:stop], start[first:stop] = order[first:stop][by_time], start[first:stop][by_time]

    ties_with_next = np.append((start[1:] == start[:-1]) & (lanes[1:] == lanes[:-1]), False)
    tied = np.flatnonzero(ties_with_next | np.roll(ties_with_next, 1))
    rows = order[tied]
    kind = columns["kind"][rows]
    weightiest_first = (
        lanes[tied],
        start[tied],
        kind == Kind.RUNTIME,  # a call that starts with an op is inside it, even if a coarse clock makes it longer
        -columns["duration"][rows],
        kind,
        columns["op_number"][rows],
        columns["link"][rows],
    )
    order[tied] = rows[np.lexsort(weightiest_first[::-1])]
    return order
