"""Ops that one kernel could do, and what that would save."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tracelens_builtin.findings.evidence import in_run, span_of, time_in_kernels
from tracelens_builtin.findings.fusable import attention_chains, find_runs
from tracelens_builtin.findings.training import is_training, optimizer_calls
from tracelens_core import Analysis, Change, Finding, Layout, Table
from tracelens_core.toolkit.changes import shorter_calls
from tracelens_core.toolkit.places import main_places, where_calls_are
from tracelens_core.toolkit.targets import assumed
from tracelens_core.toolkit.text import counted

LAYOUT = Layout(
    title="Fusion",
    columns={
        "ops": "Ops on one stream whose sizes suggest that they feed each other; without shapes, small ones in a row.",
        "where": "Its Python function and module.",
        "kind": "A run of memory-bound ops, an epilogue to a GEMM, convolution or norm, or unfused attention.",
        "pass": "Forward, backward, recompute or optimizer.",
        "count": "Times that the chain occurs.",
        "kernels": "GPU events in all of them.",
        "gpu_time_us": "Their time.",
        "saving_us": "An estimate of the GPU time that one kernel per chain would save.",
    },
    brief=("ops", "where", "kind", "count", "gpu_time_us", "saving_us"),
    merge=dict.fromkeys(["saving_us", "gpu_time_us", "count", "kernels"], "sum"),
)
_MIN_NAMED_SHARE = 0.2
"""Of the saving, for a place to be named."""


def add_tables(analysis: Analysis) -> Iterator[Table]:
    """No time is listed twice: a run inside attention is left to that."""
    runs, members = analysis.once(find_runs)
    attention = attention_chains(analysis)
    runs = runs.drop(index=members["chain"][members["row"].isin(attention.members["row"])].unique())
    if not (parts := [part for part in (runs, attention.chains) if len(part)]):
        yield Table("fusion", LAYOUT, pd.DataFrame())
        return
    sums = {"count": ("ops", "size"), **{column: (column, "sum") for column in ("kernels", "ns", "saving_ns")}}
    frame = pd.concat(parts).groupby(["ops", "where", "kind", "pass"], dropna=False).agg(**sums).reset_index()
    frame = frame.assign(
        where=frame["where"].where(frame["where"] != ""),
        gpu_time_us=frame["ns"] / 1000,
        saving_us=frame["saving_ns"].astype(float).round() / 1000,
    )
    yield Table("fusion", LAYOUT, frame.sort_values("saving_us", ascending=False, kind="stable"))


def add_findings(analysis: Analysis) -> Iterator[Finding]:
    """One finding for all the runs, since one line compiles them all. The optimizer's have their own."""
    chains, members = analysis.once(find_runs)
    if chains.empty:
        return
    in_optimizer = members["chain"][members["row"].isin(analysis.once(optimizer_calls))].unique()
    chains = chains.drop(index=in_optimizer)
    members = members[members["chain"].isin(chains.index)]
    if not chains["compiled_saving_ns"].any():
        return

    fused = members[~members["stays"]]
    of_member = chains.loc[fused["chain"]]
    is_gone = ~fused["is_first"].to_numpy() & (of_member["compiled_saving_ns"] > 0).to_numpy()

    def change(saving: str, share: float, gone: np.ndarray) -> Change:
        share_gone = (share * of_member[saving] / of_member["fusable_ns"].clip(lower=1)).clip(upper=1)
        return shorter_calls(analysis, fused["row"], 1 - share_gone.to_numpy(), fused["row"][gone])

    shares = assumed(__name__, "compiled_training" if analysis.once(is_training) else "compiled_inference")
    is_counted = in_run(analysis, members["row"][members["is_first"]].to_numpy())
    largest = chains["compiled_saving_ns"].where(is_counted, 0).idxmax()
    start_ns, end_ns = span_of(analysis, members["row"][members["chain"] == largest].to_numpy())
    time = time_in_kernels(analysis, fused["row"].to_numpy())
    yield Finding(
        kind="fuse",
        title="Memory-bound ops are not fused",
        where=_where(chains) or where_calls_are(analysis, fused["row"].to_numpy()),
        evidence=f"{time} could be {counted(is_counted.sum(), 'kernel')} (--table fusion).",
        advice="Compile the model: torch.compile(model).",
        change=change("compiled_saving_ns", shares.expected, is_gone),
        least=change("compiled_saving_ns", shares.least, np.zeros(len(fused), bool)),
        most=change("saving_ns", shares.most, ~fused["is_first"].to_numpy()),
        start_ns=start_ns,
        end_ns=end_ns,
    )


def _where(chains: pd.DataFrame) -> str:
    """The place that gains most. One that gains much too follows by its function's or module's name, to save room."""
    by_place = chains.groupby("where")["compiled_saving_ns"].sum().drop("", errors="ignore").nlargest(len(chains))
    main = by_place.index[by_place >= _MIN_NAMED_SHARE * by_place.sum()]
    if len(main) < 2 or not by_place.any():
        return main_places(by_place.index, by_place, "")
    function = main[1].partition(" (")[0]
    second = main[1].rpartition(" in ")[2] if function == "forward" else function
    return f"{main[0]}; {second}{' and elsewhere' if len(by_place) > 2 else ''}"
