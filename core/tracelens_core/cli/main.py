"""The entry point: it gathers the commands, and turns failures into one line and an exit status."""

import gc
import io
import os
import sys
import tempfile
import traceback
from collections.abc import Sequence
from itertools import takewhile
from typing import Annotated

from typer import Exit, Option, Typer
from typer.models import CommandInfo

from tracelens_core.cli.stopping import Terminated, stop_on_signals
from tracelens_core.hooks.calling import Hooks
from tracelens_core.hooks.discovery import (
    BUILTINS_WITH_COMMANDS,
    installed,
    known_plugins,
    load_builtins,
    load_entry_point,
)
from tracelens_core.hooks.plugin import is_disk_full
from tracelens_core.util.errors import TracelensError


def run() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # no matrix is multiplied here, and idle threads spin
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # to find them, it reads every installed package
    gc.set_threshold(500_000)  # imports and decoding make many objects, and hardly any cycles
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    stop_on_signals()
    status = main(sys.argv[1:])
    gc.freeze()  # spares the interpreter a last collection
    sys.exit(status)


def main(arguments: Sequence[str]) -> int:
    own = list(takewhile(lambda argument: argument != "--", arguments))  # the rest is the user's command
    debug = "--debug" in own
    arguments = [*(argument for argument in own if argument != "--debug"), *arguments[len(own) :]]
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
    except Terminated as stop:
        return 128 + stop.signal_number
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
    Hooks(load_builtins(BUILTINS_WITH_COMMANDS)).call("add_commands", app=app)
    if first not in _commands(app):
        _add_installed_commands(app, first)
    if asked := [own for own in app.registered_commands if _name_of(own) == first]:
        app.registered_commands = asked  # Typer is slow to build each
    return app


def _commands(app: Typer) -> set[str | None]:
    return {"--version", *(group.name for group in app.registered_groups), *map(_name_of, app.registered_commands)}


def _name_of(command: CommandInfo) -> str | None:
    return command.name or (command.callback.__name__ if command.callback else None)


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


def _add_installed_commands(app: Typer, first: str) -> None:
    points = installed()
    needed = next((plugin for plugin in known_plugins() if first in plugin.commands), None)
    if needed and needed.name not in points:
        raise TracelensError(f"`tl {first}` comes with the plugin {needed.name}; install {needed.installation}")
    for point in points.values():
        try:
            Hooks([load_entry_point(point)]).call("add_commands", app=app)
        except TracelensError as error:  # one broken plugin must not take the help and the others' commands with it
            if point.name in (first, needed and needed.name):
                raise
            print(f"tl: {error}", file=sys.stderr)


def _pipe_closed() -> int:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains when it flushes at exit
    return 141


def _report(error: Exception, debug: bool) -> int:
    if debug:
        traceback.print_exception(error)
    if isinstance(error, TracelensError):
        message = str(error)
        status = error.exit_status
    elif isinstance(error, MemoryError):
        message = "out of memory; record fewer steps, or use fewer --jobs"
        status = 2
    elif is_disk_full(error):
        message = (
            f"the disk is full, for temporary files in {tempfile.gettempdir()} or for the output; "
            "free some space, or set TMPDIR to a folder with more"
        )
        status = 2
    elif isinstance(error, OSError):
        message = str(error)
        status = 2
    else:
        message = f"internal error: {type(error).__name__}: {error} (--debug shows where)"
        status = 4
    line = "".join(character if character.isprintable() else " " for character in message)
    print(f"tl: {line[:1000]}", file=sys.stderr)
    return status
