"""`tl diff`: what changed from one report to another. `tl --help` imports this file, so it imports little."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tracelens_builtin.diff.command import diff
from tracelens_core import hookimpl

if TYPE_CHECKING:
    from typer import Typer

    from tracelens_core import Report


@hookimpl
def compare_reports(base: Report, new: Report, call_hook: Callable[..., Any]) -> Report:
    from tracelens_builtin.diff.comparison import compare

    return compare(base, new, call_hook)


@hookimpl
def add_commands(app: Typer) -> None:
    app.command()(diff)
