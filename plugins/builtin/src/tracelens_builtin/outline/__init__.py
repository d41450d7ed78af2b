"""`tl tree`: one op in its place in the tree. `tl --help` imports this file alone."""

from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from tracelens_core import TracelensError, hookimpl
from tracelens_core.toolkit import options
from tracelens_core.toolkit.commands import console, working


@hookimpl
def add_commands(app: Typer) -> None:
    app.command()(tree)


def tree(
    trace: Annotated[Path, Argument(metavar="TRACE", help="One trace.")],
    op: Annotated[str, Option("--op", metavar="NAME", help="An op, annotation, module or kernel; * is a wildcard.")],
    call: Annotated[int, Option("--call", min=1, metavar="N", help="Which of its calls, in time order.")] = 1,
    frames: Annotated[bool, Option("--frames", help="Show every Python frame above it.")] = False,
    eager: options.Eager = None,
    plugins: options.Plugins = None,
    extension_files: options.ExtensionFiles = None,
    settings: options.Settings = None,
) -> None:
    """Print what lies above and below one call of an op."""
    from rich.text import Text

    from tracelens_builtin.outline.lines import ancestors, subtree
    from tracelens_core import Kind, load
    from tracelens_core.toolkit.cells import short_name

    chosen = options.plugin_options(plugins, extension_files, settings)
    with working("Reading") as progress:
        loaded = load(trace, **chosen, eager=eager, progress=progress)
    searches = [(op, Kind.OP), (f"aten::{op}", Kind.OP), (op, Kind.ANNOTATION), (op, Kind.MODULE), (op, Kind.KERNEL)]
    calls = next((ids for name, kind in searches if (ids := loaded.ids(name, kind)).size), None)
    if calls is None:  # a kernel, as the terminal shows it
        calls = loaded.ids(lambda name: fnmatchcase(short_name(name), op.replace("[", "[[]")), Kind.KERNEL)
    if not calls.size:
        ops = loaded.ids(ordered=False)
        names = loaded.table(ops[ops < loaded.recorded_events])["name"].cat.categories
        close = get_close_matches(op, list(names), cutoff=0.5)
        raise TracelensError(f"{trace} has no op {op}" + (f"; did you mean {', '.join(close)}?" if close else ""))
    if call > len(calls):
        raise TracelensError(f"--call {call}: {op} has only {len(calls):,}")
    event = loaded.event(calls[call - 1])
    heading = Text(f"Call {call:,} of {len(calls):,} (choose another with --call)", "dim")
    lines = [heading, Text(), *ancestors(loaded, event, frames), *subtree(loaded, event)]
    console().print(Text("\n").join(lines), soft_wrap=True)
