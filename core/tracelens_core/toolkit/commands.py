"""What a command needs. Results go to stdout, and all else to stderr. Importing this is quick."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from tracelens_core.util.errors import TracelensError

if TYPE_CHECKING:
    from rich.console import Console

    from tracelens_core.hooks.outputs import Results
    from tracelens_core.schema.report import Report

_QUIET_SECONDS = 0.7
_PIPED_WIDTH = 100


def console() -> Console:
    from rich.console import Console

    is_sized = sys.stdout.isatty() or "COLUMNS" in os.environ
    return Console(width=None if is_sized else _PIPED_WIDTH, highlight=False, markup=False, emoji=False)


@contextmanager
def working(label: str) -> Iterator[Callable[[int, int], None]]:
    """Shows a progress bar on a terminal once the work proves long, and keeps a plugin's prints out of the results."""
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))
        yield _progress_bar(label, stack) if sys.stderr.isatty() else lambda done, total: None


def _progress_bar(label: str, stack: ExitStack) -> Callable[[int, int], None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4, redirect_stdout=False)
    task = bar.add_task("")
    began = time.monotonic()

    def advance(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total or None)
        if not bar.live.is_started and time.monotonic() - began > _QUIET_SECONDS:
            stack.enter_context(bar)

    return advance


class OutputWriter:
    """Gives a command `-o`, `--table`, `--json` and `--brief`. It checks the paths, so make it before the work."""

    def __init__(
        self,
        outputs: Sequence[str] | None,
        inputs: Sequence[Path],
        plugin_options: Mapping[str, Any],
        force: bool = False,
    ) -> None:
        from tracelens_core.api import options_of
        from tracelens_core.pipeline.destinations import Destinations

        with redirect_stdout(sys.stderr):
            options = options_of(cast(Any, plugin_options))
            self._registry = options.registry()
            protected = [*inputs, *options.extension_files]
            self._destinations = Destinations(outputs or (), self._registry, protected, force)

    def write(
        self, results: Report | Results, table: str | None, top: int | None, as_json: bool, brief: bool = False
    ) -> None:
        from tracelens_core.hooks.outputs import Results, View

        results = results if isinstance(results, Results) else Results(results)
        report = results.report
        if table not in (None, "notices", *report.tables):
            for_reading = [name for name in report.tables if not report.layouts[name].for_drawing]
            raise TracelensError(f"--table {table}: the report has {', '.join(for_reading)} and notices")
        if brief and table:
            raise TracelensError("--brief gives the first screen, so it takes no --table; use --json for that")
        if self._destinations.planned:
            self._write_files(results)
        self._registry.hooks.call("print_report", report=report, view=View(table, top, as_json, brief))

    def _write_files(self, results: Results) -> None:
        from tracelens_core.util.formatting import printable

        with redirect_stdout(sys.stderr):
            self._destinations.write(results)
        for written in self._destinations.planned:
            others = sorted(
                f.name for f in written.path.glob("*.csv") if f.stem not in (*results.report.tables, "notices")
            )
            stale = f"; not from this report: {', '.join(others[:5])}" if others else ""
            print(printable(f"wrote {Path(written.given)}{stale}"), file=sys.stderr)
