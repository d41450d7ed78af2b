"""Findings on the host's work in every step: launching, allocating, collecting garbage, and all else."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from tracelens_builtin.host.division import in_the_run
from tracelens_builtin.host.evidence import describe, is_worth_describing
from tracelens_builtin.host.intervals import total_ns
from tracelens_builtin.host.recurrence import split_one_offs
from tracelens_builtin.host.synchronisation import allocators_waits
from tracelens_core import Analysis, Finding, Role
from tracelens_core.toolkit import causes
from tracelens_core.toolkit.grouping import per_name
from tracelens_core.toolkit.targets import assumed

_MIN_FREES_WITHOUT_CACHE = 20
_MIN_FREES_PER_CALL = 0.2
"""Of the GPU's calls. Most ops make a tensor, and with a cache hardly any is given back to the driver."""


def add_findings(analysis: Analysis) -> Iterator[Finding]:
    by_cause = analysis.once(in_the_run)
    for cause, finding in {"host_stall": _stalls, "launch_bound": _launching, "garbage_collection": _garbage}.items():
        if is_worth_describing(analysis, by_cause[cause]):
            yield finding(analysis, by_cause[cause])
    # However short a free is, it waits for the GPU.
    if len(by_cause["allocator"]):
        yield _allocating(analysis, by_cause["allocator"])


def _stalls(analysis: Analysis, intervals: pd.DataFrame) -> Finding:
    title = "Slow Python holds up the ops" if analysis.on_host else "Long host work leaves the GPU waiting"
    finding = describe(analysis, intervals, "host_stall", title).finding
    advice = "Speed it up, do it less often, or move it to another thread or a DataLoader's workers."
    return replace(finding, advice=advice, is_ceiling=True)


def _launching(analysis: Analysis, intervals: pd.DataFrame) -> Finding:
    finding = describe(
        analysis, intervals, "launch_bound", "The host launches too slowly", assumed(__name__, "graphs")
    ).finding
    tree = analysis.tree
    work = analysis.work
    if 2 * work["replayed"].sum() > len(work):
        advice = "Bring what is still outside the graphs inside, or give each kernel more work."
        return replace(finding, advice=advice, effort="project")
    compiled = np.append(tree.recorded_ids("Torch-Compiled Region*"), tree.recorded_ids("CompiledFunction*"))
    if 2 * (tree.nearest(work["launch"], compiled) >= 0).sum() > len(work):
        advice = 'Compiled code launches most, so let it use graphs: torch.compile(model, mode="reduce-overhead").'
        return replace(finding, advice=advice, effort="setting")
    advice = 'Use CUDA graphs: torch.cuda.graph(g), or torch.compile(model, mode="reduce-overhead").'
    return replace(finding, advice=advice, effort="project")


def _garbage(analysis: Analysis, intervals: pd.DataFrame) -> Finding:
    title = "Python's garbage collector stops the host"
    finding = describe(
        analysis, intervals, "garbage_collection", title, assumed(__name__, "garbage_collection")
    ).finding
    _, once = split_one_offs(analysis, intervals)
    return replace(
        finding,
        advice="Call gc.freeze() after start-up, or gc.disable() and collect every N steps, on all ranks at once.",
        effort="setting",
        happens_once=2 * total_ns(once) > total_ns(intervals),
    )


def _allocating(analysis: Analysis, intervals: pd.DataFrame) -> Finding:
    if _has_no_cache(analysis):
        title = "The allocator's cache is turned off"
        finding = describe(analysis, intervals, "allocator", title, assumed(__name__, "caching_allocator")).finding
        advice = "Every tensor comes from the driver. Unset PYTORCH_NO_CUDA_MEMORY_CACHING (or its HIP twin)."
        finding = replace(finding, advice=advice)
    else:
        finding = describe(analysis, intervals, "allocator", "The allocator goes to the driver").finding
        advice = "Drop empty_cache(), keep sizes steady, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        finding = replace(finding, advice=advice, is_ceiling=True)
    waits = allocators_waits(analysis)["id"]
    change, least, most = (
        each and replace(each, waits=waits) for each in (finding.change, finding.least, finding.most)
    )
    return replace(finding, change=change, least=least, most=most, effort="setting")


def _has_no_cache(analysis: Analysis) -> bool:
    """Memory is given back between the kernels all the time, and not in a burst as by `empty_cache`."""
    calls = analysis.once(causes.allocating)
    frees_ns = calls["start_ns"][per_name(calls["name"], analysis.tree.roles[Role.FREE])]
    bursts = len(np.unique(np.searchsorted(analysis.calls["launch_ns"], frees_ns)))
    return bursts >= max(_MIN_FREES_WITHOUT_CACHE, _MIN_FREES_PER_CALL * len(analysis.calls))
