"""Whether a run trains, and which of its calls are an optimizer that is not fused."""

from collections.abc import Iterator

import numpy as np

from tracelens_builtin.findings.chains import bare_calls, find_chains, kernel_facts
from tracelens_builtin.findings.evidence import time_in_kernels
from tracelens_core import Analysis, Finding
from tracelens_core.toolkit.changes import shorter_calls
from tracelens_core.toolkit.places import where_calls_are
from tracelens_core.toolkit.targets import assumed

_MIN_LOOP_CALLS = 64
_MIN_REPEATS = 16
"""Of each kernel in a chain, for it to be a loop over the parameters."""
_MIN_OPS_OF_ADAM = 5
"""SGD with momentum has two or three distinct ones, and Adam seven."""


def is_training(analysis: Analysis) -> bool:
    """Ask through `analysis.once`, as for the next."""
    if any(group.pass_name in ("backward", "optimizer") for group in analysis.groups):
        return True
    return any(analysis.describe_kernel(name).is_training for name in analysis.work["name"].cat.categories)


def optimizer_calls(analysis: Analysis) -> np.ndarray:
    """Rows of `Analysis.calls`: by their pass; or else the foreach kernels, and long loops of a few small kernels."""
    calls = analysis.calls
    group = calls["group"].to_numpy()
    facts = analysis.once(kernel_facts)
    if (in_step := (calls["pass"] == "optimizer").to_numpy()).any():
        return np.flatnonzero(in_step & np.array([own.is_fusable for own in facts], bool)[group])
    if not analysis.once(is_training):
        return np.zeros(0, np.intp)
    members = analysis.once(find_chains)
    members = members[analysis.once(bare_calls)[members["row"]]]
    by_chain = members.assign(group=group[members["row"]]).groupby("chain")["group"]
    is_loop = by_chain.transform("size") >= (_MIN_REPEATS * by_chain.transform("nunique")).clip(_MIN_LOOP_CALLS)
    is_foreach = np.array([own.operation == "foreach" for own in facts], bool)[group]
    return np.union1d(np.flatnonzero(is_foreach), members["row"][is_loop])


def add_findings(analysis: Analysis) -> Iterator[Finding]:
    rows = analysis.once(optimizer_calls)
    calls = analysis.calls.iloc[rows]
    ops = {analysis.groups[group].op.name for group in calls["group"].unique()}
    # One op alone, as in plain SGD, has nothing to be fused with.
    if len(ops) < 2 or any(own.operation == "optimizer" for own in analysis.once(kernel_facts)):
        return
    shares = assumed(__name__, "fused_adam" if len(ops) >= _MIN_OPS_OF_ADAM else "fused_sgd")
    gone = rows[calls["step"].duplicated()]
    change, least, most = shares.changes(lambda share: shorter_calls(analysis, rows, 1 - share, gone))
    yield Finding(
        kind="fuse",
        title="The optimizer is not fused",
        where=where_calls_are(analysis, rows),
        evidence=f"{time_in_kernels(analysis, rows)}.",
        advice="Create it with fused=True (Adam, AdamW, SGD), or torch.compile its step.",
        change=change,
        least=least,
        most=most,
        effort="setting",
    )
