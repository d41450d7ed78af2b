"""Runtime calls that the GPU's tracer filed under another thread than PyTorch filed their ops."""

import numpy as np
import pandas as pd

from tracelens_core import Kind
from tracelens_core.builtin.kineto.part import Part
from tracelens_core.toolkit.searching import batches


def rehome_runtime_calls(whole: Part) -> None:
    """Moves such calls to the thread of their ops.

    `External id` is often a mere copy of the correlation, so it is trusted only when, for most calls of a thread
    without ops, it names an op that was running at the time.
    """
    kind, lane, start, external = (whole.intervals[column] for column in ("kind", "lane", "start", "external"))
    has_ops, has_calls = np.zeros((2, len(whole.lanes)), bool)
    for batch in batches(len(kind)):
        has_ops[lane[batch][kind[batch] == int(Kind.OP)]] = True
        has_calls[lane[batch][kind[batch] == int(Kind.RUNTIME)]] = True
    if not has_ops.any() or not (has_calls & ~has_ops).any():
        return

    ops, calls = np.flatnonzero(kind == Kind.OP), np.flatnonzero(kind == Kind.RUNTIME)
    strays = calls[~has_ops[lane[calls]]]
    ops = ops[pd.Index(external[ops]).isin(external[strays])]
    if not ops.size:
        return
    ops = ops[np.argsort(external[ops])]
    named = ops[np.searchsorted(external[ops], external[strays], side="right") - 1]
    since = start[strays] - start[named]
    confirmed = (external[named] == external[strays]) & (external[named] != 0)
    confirmed &= (since >= 0) & (since <= whole.intervals["duration"][named])
    is_mostly_confirmed = np.bincount(lane[strays], confirmed) * 2 > np.bincount(lane[strays])
    confirmed &= is_mostly_confirmed[lane[strays]]
    lane[strays[confirmed]] = lane[named[confirmed]]
