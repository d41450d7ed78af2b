"""Find the copies within a device and the libraries' hidden transposes, and say which could go."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from tracelens_builtin.findings.layouts import classify_copy
from tracelens_core import Analysis, Change, Finding
from tracelens_core.toolkit.changes import shorter_calls
from tracelens_core.toolkit.grouping import codes_of, per_name
from tracelens_core.toolkit.kernels import is_layout_change
from tracelens_core.toolkit.places import names_of, where_calls_are
from tracelens_core.toolkit.targets import assumed
from tracelens_core.toolkit.text import counted, format_ns, short_kernel_name

TRANSPOSING = ("copy_inner", "copy_outer")
_CAUSE = re.compile(r"\A(?!aten::(?:copy_|clone|_to_copy)\Z)")
"""Any op but those through which every copy passes."""


def add_findings(analysis: Analysis) -> Iterator[Finding]:
    copies, library = analysis.once(find_copies), analysis.once(find_library_transposes)
    # A cast has to move its data anyway.
    if len(copies := copies[copies["kind"].isin(TRANSPOSING) & ~copies["is_cast"]]):
        cause = str(copies.groupby("cause", observed=True)["ns"].sum().idxmax()).removeprefix("aten::")
        yield Finding(
            kind="layout_copies",
            title="Transposes copy their data",
            where=where_calls_are(analysis, copies["row"].to_numpy()),
            evidence=f"{format_ns(copies['ns'].sum())} in {len(copies):,} copies, mostly for {cause}.",
            advice="Pass the strided view on, or produce the tensor in the layout that its consumer needs.",
            change=shorter_calls(analysis, copies["row"], 0, gone=copies["row"]),
            is_ceiling=True,
        )
    # nvFuser's transposes are no convolution's, and recomputed ones would go with the recompute.
    is_recomputed = analysis.calls["pass"].iloc[library["row"]].to_numpy() == "recompute"
    if len(library := library[~per_name(library["shape"], lambda kernel: "nvfuser" in kernel) & ~is_recomputed]):
        shares = assumed(__name__, "channels_last")
        change, least, most = shares.changes(
            lambda share: Change(events=library["id"], durations_ns=library["ns"] * (1 - share))
        )
        yield Finding(
            kind="layout_copies",
            title="Convolutions change layout on every call",
            where=where_calls_are(analysis, np.unique(library["row"])),
            evidence=f"{format_ns(library['ns'].sum())} in {counted(len(library), 'kernel')} of cuDNN or MIOpen.",
            advice="Convert the model and its inputs with .to(memory_format=torch.channels_last).",
            change=change,
            least=least,
            most=most,
            effort="setting",
        )


def find_copies(analysis: Analysis) -> pd.DataFrame:
    """A row per `copy_` within the device."""
    described = {}
    for number, group in enumerate(analysis.groups):
        if group.op.name == "aten::copy_" and not group.is_transfer:
            destination, source = group.op.arg(0), group.op.arg(1)
            kind = classify_copy(destination, source)
            is_cast = destination.dtype != source.dtype
            shape = "x".join(map(str, destination.dims))
            moved = group.cost.bytes if group.cost else None
            described[number] = ("cast" if is_cast and kind == "plain" else kind, shape, is_cast, moved)
    groups = pd.DataFrame(described.values(), list(described), ["kind", "shape", "is_cast", "bytes"])
    groups = groups.astype({"kind": "category", "shape": "category", "is_cast": bool, "bytes": float})
    calls = analysis.calls[["group", "owner", "duration_ns"]]
    tree = analysis.tree
    calls = calls[np.isin(calls["group"], list(described))]
    cause = tree.nearest(calls["owner"], tree.recorded_ids(_CAUSE))
    copies = groups.loc[calls["group"]].assign(row=calls.index, ns=calls["duration_ns"].to_numpy())
    return copies.assign(cause=_named(names_of(analysis, cause), "aten::copy_"))


def find_library_transposes(analysis: Analysis) -> pd.DataFrame:
    work = analysis.work
    names = work["name"].cat.categories
    codes = codes_of(work["name"])
    is_transpose = np.array([is_layout_change(name) for name in names], bool)
    rows = np.flatnonzero(is_transpose[codes])
    kernels = pd.Categorical([short_kernel_name(name) for name in names[is_transpose]])
    owners = pd.Categorical(["(no op)" if group.op.is_kernel else group.op.name for group in analysis.groups])
    return pd.DataFrame(
        {
            "kind": pd.Categorical(["library"]).repeat(len(rows)),
            "shape": kernels[(is_transpose.cumsum() - 1)[codes[rows]]],
            "cause": owners[work["group"].to_numpy()[rows]],
            "is_cast": False,
            "bytes": np.nan,
            "id": work["id"].to_numpy()[rows],
            "row": analysis.call_rows[rows],
            "ns": work["duration_ns"].to_numpy()[rows],
        }
    )


def _named(names: pd.Categorical, otherwise: str) -> pd.Categorical:
    return pd.Categorical([*names.categories, otherwise])[names.codes]
