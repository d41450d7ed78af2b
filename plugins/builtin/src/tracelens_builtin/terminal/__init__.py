"""`tl analyze`, and how every command's report is printed. `tl --help` imports only the command."""

from __future__ import annotations

from typing import TYPE_CHECKING

from typer import Typer

from tracelens_builtin.terminal.command import analyze
from tracelens_core import hookimpl

if TYPE_CHECKING:
    from tracelens_core import Report, View


@hookimpl
def add_commands(app: Typer) -> None:
    app.command()(analyze)


@hookimpl
def print_report(report: Report, view: View) -> bool:
    if view.brief or view.as_json:
        from tracelens_builtin.terminal.for_scripts import print_json

        print_json(report, view)
    else:
        from tracelens_builtin.terminal.screen import print_text

        print_text(report, view)
    return True
