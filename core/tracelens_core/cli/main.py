"""The entry point: it gathers the commands, and turns failures into one line and an exit status."""

import gc
import io
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated

from typer import Exit, Option, Typer

from tracelens_core.cli import analyze, diff, plugins, tree, whatif
from tracelens_core.cli.stopping import Terminated, stop_on_signals
from tracelens_core.cli.tuning import tune_process
from tracelens_core.errors import TracelensError

_OWN_COMMANDS = ("analyze", "whatif", "diff", "tree", "plugins", "--version")
_PLUGIN_OF_COMMAND = {"vllm": "vllm", "bench-transpose": "transpose_bench"}


def run() -> None:
    tune_process()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    stop_on_signals()
    status = main(sys.argv[1:])
    gc.freeze()  # spares the interpreter a last collection
    sys.exit(status)


def main(arguments: Sequence[str]) -> int:
    debug = "--debug" in arguments
    arguments = [argument for argument in arguments if argument != "--debug"]
    try:
        try:
            _app(arguments[0] if arguments else "--help")(arguments, prog_name="tl")
        finally:
            sys.stdout.flush()
    except SystemExit as stop:
        # Typer reports a closed pipe as 1, which here means that a gate failed.
        if not isinstance(stop.__context__, BrokenPipeError):
            return stop.code if isinstance(stop.code, int) else 0
        return _pipe_closed()
    except BrokenPipeError:
        return _pipe_closed()
    except KeyboardInterrupt:
        return 130
    except Terminated:
        return 143
    except Exception as error:
        return _report(error, debug)
    return 0


def _app(first: str) -> Typer:
    app = Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    app.callback()(_root)
    for command in (analyze.analyze, whatif.whatif, diff.diff, tree.tree):
        app.command()(command)
    app.add_typer(plugins.app, name="plugins")
    if first not in _OWN_COMMANDS:
        _add_plugin_commands(app, first)
    return app


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tl {version('tracelens-core')}")
        raise Exit


def _root(
    version: Annotated[bool, Option("--version", is_eager=True, callback=_version, help="Print the version.")] = False,
    debug: Annotated[bool, Option("--debug", help="Show the traceback of a failure. Any command takes it.")] = False,
) -> None:
    """What limits a GPU program's step, what to change first, and how fast it will be then."""


def _add_plugin_commands(app: Typer, first: str) -> None:
    from tracelens_core.plugins.discovery import (
        BUILTINS_WITH_COMMANDS,
        how_to_get,
        installed,
        load_builtins,
        load_entry_point,
    )
    from tracelens_core.plugins.hooks import Hooks

    points = installed()
    if (needed := _PLUGIN_OF_COMMAND.get(first)) and needed not in points:
        raise TracelensError(f"`tl {first}` comes with the plugin {needed}{how_to_get(needed)}")
    Hooks(load_builtins(BUILTINS_WITH_COMMANDS), {}).call("add_commands", app=app)
    for point in points.values():
        try:
            Hooks([load_entry_point(point)], {}).call("add_commands", app=app)
        except TracelensError as error:  # one broken plugin must not take the help and the others' commands with it
            if point.name in (first, needed):
                raise
            print(f"tl: {error}", file=sys.stderr)


def _pipe_closed() -> int:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains when it flushes at exit
    return 141


def _report(error: Exception, debug: bool) -> int:
    if debug:
        traceback.print_exception(error)
    if isinstance(error, TracelensError):
        message, status = str(error), error.exit_status
    elif isinstance(error, MemoryError):
        message, status = "out of memory; record fewer steps, or use fewer --jobs", 2
    elif isinstance(error, OSError):
        message, status = str(error), 2
    else:
        message, status = f"internal error: {type(error).__name__}: {error} (--debug shows where)", 4
    line = "".join(character if character.isprintable() else " " for character in message)
    print(f"tl: {line[:1000]}", file=sys.stderr)
    return status
