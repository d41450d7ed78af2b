"""`tl repro`: a stand-alone PyTorch script for an op's costliest inputs. `tl --help` imports this file alone."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from tracelens_core import TracelensError, hookimpl
from tracelens_core.toolkit import options
from tracelens_core.toolkit.commands import working


@hookimpl
def add_commands(app: Typer) -> None:
    app.command()(repro)


def repro(
    trace: Annotated[Path, Argument(metavar="TRACE", help="One trace, recorded with shapes.")],
    op: Annotated[str, Option("--op", metavar="NAME", help="An op of the table `ops`; * is a wildcard.")],
    top: Annotated[int, Option("--top", min=1, metavar="N", help="How many of its costliest inputs to take.")] = 1,
    rank: Annotated[int | None, Option("--rank", metavar="N", help="Which, in a file of several processes.")] = None,
    plugins: options.Plugins = None,
    extension_files: options.ExtensionFiles = None,
    settings: options.Settings = None,
) -> None:
    """Print a stand-alone script that runs and times an op on its recorded inputs."""
    from tracelens_builtin.repro.calls import find_calls
    from tracelens_builtin.repro.cases import rebuilt_cases
    from tracelens_builtin.repro.script import write_script
    from tracelens_core import load_analysis
    from tracelens_core.toolkit.cells import printable

    chosen = options.plugin_options(plugins, extension_files, settings)
    with working("Analysing") as progress:
        analysis = load_analysis(trace, rank=rank, **chosen, progress=progress)
    costliest = find_calls(analysis, op)[:top]
    if script := analysis.tree.call_hook("write_repro", analysis=analysis, groups=[own.groups[0] for own in costliest]):
        sys.stdout.write(script)
        return
    cases, reasons = rebuilt_cases(analysis, costliest)
    if not cases:
        others = f" Nor can the next {len(reasons) - 1:,}." if reasons[1:] else ""
        raise TracelensError(reasons[0] + others)
    for reason in reasons:
        print(printable(f"tl: {reason}"), file=sys.stderr)
    sys.stdout.write(write_script(cases, analysis))
