"""What each hook must return. An answer is checked as it is given, while it is still known whose it is."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.hooks.outputs import Output
from tracelens_core.schema.collectives import Collective
from tracelens_core.schema.contracts import checked_table
from tracelens_core.schema.events import Step
from tracelens_core.schema.findings import Finding, Planned
from tracelens_core.schema.gpus import GpuSpec
from tracelens_core.schema.kernels import KernelFacts
from tracelens_core.schema.roles import RoleNames, Roles
from tracelens_core.schema.tables import Table
from tracelens_core.simulation.waits import HostWaits, StreamWaits
from tracelens_core.store.store import SetAside, Store


def _each(wanted: type | tuple[type, ...], answer: Any, check: Callable[[Any], Any] | None = None) -> list[Any]:
    items = [answer] if isinstance(answer, wanted) else list(answer)
    for item in items:
        if not isinstance(item, wanted):
            raise TypeError(f"it returned a value of type {type(item).__name__}")
    return list(map(check, items)) if check else items


def _one(wanted: type, answer: object) -> object:
    if not isinstance(answer, wanted):
        raise TypeError(f"it must return a {wanted.__name__} or None, not a {type(answer).__name__}")
    return answer


def _text(answer: object) -> str:
    if not isinstance(answer, str) or not answer:
        raise TypeError(f"it must return a text or None, not {answer!r}")
    return answer


def _size(answer: object) -> float:
    if not isinstance(answer, int | float) or not 0 < answer < math.inf:
        raise TypeError(f"it must return a size or None, not {answer!r}")
    return answer


def _steps(answer: object) -> list[Step] | None:
    """No steps are no answer."""
    steps = _each(Step, answer)
    if len({step.number for step in steps}) < len(steps):
        raise ValueError("two steps have the same number")
    return steps or None


def _roles(answer: Any) -> RoleNames:
    Roles([answer])  # raises for what is no role or no pattern
    return dict(answer)


def _traces(answer: Any) -> dict[Path, list[Path]] | None:
    """No traces are no answer."""
    return {Path(trace): _each(Path, others) for trace, others in answer.items()} or None


def _sound_store(answer: Any) -> Any:
    _one(Store, answer)
    _each(SetAside, answer.set_aside)
    return answer


def _was_printed(answer: Any) -> bool | None:
    """False is no answer."""
    return True if _one(bool, answer) else None


def _waits(analysis: Analysis, waits: HostWaits | StreamWaits) -> HostWaits | StreamWaits:
    """With an array in each field."""
    fields = {name: np.asarray(own, object if name == "reason" else np.int64) for name, own in waits._asdict().items()}
    if len({own.shape for own in fields.values()}) > 1 or any(own.ndim != 1 for own in fields.values()):
        raise ValueError(f"the fields of its {type(waits).__name__} are not lists of one length")
    rows = range(-1, len(analysis.on_device.work))
    allowed = {"id": range(analysis.tree.recorded_events), "awaited": rows, "earlier": rows, "later": rows}
    for name in allowed.keys() & fields.keys():
        if (wrong := fields[name][(fields[name] < allowed[name].start) | (fields[name] >= allowed[name].stop)]).size:
            raise ValueError(f"its `{name}` holds {wrong[0]}, which this trace does not have")
    return type(waits)(**fields)


def _partners(transfers: pd.DataFrame, answer: Any) -> Any:
    _one(pd.Series, answer)
    if not answer.isin([-1, *transfers.index]).all():
        raise ValueError("it names a partner that is not among the transfers")
    return answer


def checked(hook: str, answer: Any, arguments: Mapping[str, Any]) -> Any:
    if hook == "find_waits":
        return _each((HostWaits, StreamWaits), answer, partial(_waits, arguments["analysis"]))
    if hook == "pair_transfers":
        return _partners(arguments["transfers"], answer)
    return _CHECKS[hook](answer) if hook in _CHECKS else answer


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "read_trace": partial(_one, Store),
    "list_trace_suffixes": partial(_each, str),
    "find_traces": _traces,
    "check_store": _sound_store,
    "declare_roles": _roles,
    "describe_collectives": partial(_each, Collective),
    "categorize_op": _text,
    "describe_kernel": partial(_one, KernelFacts),
    "word_advice": _text,
    "give_verdict": _text,
    "write_repro": _text,
    "dtype_bytes": _size,
    "find_steps": _steps,
    "add_gpus": partial(_each, GpuSpec),
    "identify_gpu": partial(_one, GpuSpec),
    "add_findings": partial(_each, Finding),
    "make_plan": partial(_each, Planned),
    "add_job_findings": partial(_each, Finding),
    "add_tables": partial(_each, Table, check=checked_table),
    "add_job_tables": partial(_each, Table, check=checked_table),
    "print_report": _was_printed,
    "add_outputs": partial(_each, Output),
}
