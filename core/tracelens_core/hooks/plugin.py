"""One loaded plugin."""

import errno
import inspect
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from tracelens_core.hooks import hookspecs
from tracelens_core.hooks.marker import PROJECT
from tracelens_core.util.errors import PluginError, TracelensError

HOOKS = [name for name, spec in vars(hookspecs).items() if hasattr(spec, f"{PROJECT}_spec")]


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def blamed_on(name: str, doing: str, but: type[OSError] = BrokenPipeError) -> Iterator[None]:
    """A failure becomes the plugin's, unless it is the user's or the machine's."""
    try:
        yield
    except (TracelensError, MemoryError, but):
        raise
    except (Exception, SystemExit) as error:
        if is_disk_full(error) or isinstance(error.__context__, BrokenPipeError):  # rich exits at a closed pipe
            raise
        raise PluginError(f"plugin {name} failed {doing}: {type(error).__name__}: {error}") from error


class Plugin:
    def __init__(self, name: str, source: Any, version: str = "", *, is_builtin: bool = False) -> None:
        """`source` is a module, or a class to make one instance of."""
        self.name = name
        self.version = version
        self.is_builtin = is_builtin
        self.settings_holders = [source]
        """Where its `Settings` may be."""
        self.settings: Any = None
        self.hooks: list[str] = []
        """Those that it implements, once it is registered."""
        with blamed_on(name, "to load"):
            self.implementation = source() if inspect.isclass(source) else source

    @cached_property
    def settings_model(self) -> Any:
        """A pydantic model, or None. A plugin can name it as `module:Class`, which keeps pydantic out of `--help`."""
        with blamed_on(self.name, "to load its Settings"):
            model = next(filter(None, (getattr(holder, "Settings", None) for holder in self.settings_holders)), None)
            return pkgutil.resolve_name(model) if isinstance(model, str) else model
