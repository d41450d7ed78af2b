"""What each hook must return. An answer is checked as it is given, while it is still known whose it is."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tracelens_core.hooks.calling import Check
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
from tracelens_core.store.store import Store


def _each(wanted: type | tuple[type, ...], answer: Any, check: Callable[[Any], Any] | None = None) -> list[Any]:
    items = [answer] if isinstance(answer, wanted) else list(answer)
    for item in items:
        if not isinstance(item, wanted):
            raise TypeError(f"it returned a {type(item).__name__}")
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


CHECKS: dict[str, Check] = {
    "read_trace": partial(_one, Store),
    "list_trace_suffixes": partial(_each, str),
    "find_traces": _traces,
    "check_store": partial(_one, Store),
    "declare_roles": _roles,
    "describe_collectives": partial(_each, Collective),
    "categorize_op": _text,
    "describe_kernel": partial(_one, KernelFacts),
    "word_advice": _text,
    "give_verdict": _text,
    "write_repro": _text,
    "dtype_bytes": _size,
    "find_steps": _steps,
    "find_waits": partial(_each, (HostWaits, StreamWaits)),
    "add_gpus": partial(_each, GpuSpec),
    "identify_gpu": partial(_one, GpuSpec),
    "add_findings": partial(_each, Finding),
    "make_plan": partial(_each, Planned),
    "add_job_findings": partial(_each, Finding),
    "add_tables": partial(_each, Table, check=checked_table),
    "add_job_tables": partial(_each, Table, check=checked_table),
    "add_outputs": partial(_each, Output),
}
