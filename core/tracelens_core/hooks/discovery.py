"""Find plugins and load them in a predictable order."""

import inspect
import sys
from collections.abc import Sequence
from functools import cache
from importlib.metadata import EntryPoint, distribution, entry_points, version
from pathlib import Path
from types import ModuleType

from tracelens_core.hooks.calling import Hooks
from tracelens_core.hooks.marker import PROJECT, KnownPlugin
from tracelens_core.hooks.plugin import HOOKS, Plugin, blamed_on
from tracelens_core.util.errors import PluginError, TracelensError

BUILTINS, BUILTINS_WITH_COMMANDS = f"{PROJECT}.builtin", f"{PROJECT}.builtin.commands"
"""The entry points of the plugins that always run. Each name begins with its place in the order, as in `10.name`."""


def builtins(group: str = BUILTINS) -> dict[str, EntryPoint]:
    return dict(_in_order(group))


@cache
def _in_order(group: str) -> list[tuple[str, EntryPoint]]:
    points = distribution("tracelens-core").entry_points.select(group=group)
    return [(point.name.partition(".")[2], point) for point in sorted(points, key=lambda point: point.name)]


def load_builtins(group: str = BUILTINS) -> list[Plugin]:
    points = builtins(group)
    if not points:
        raise PluginError("the built-in plugins are not registered; install tracelens-core again")
    ours = version("tracelens-core")
    return [Plugin(name, point.load(), ours, is_builtin=True) for name, point in points.items()]


def installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in sorted(entry_points(group=PROJECT), key=lambda point: point.name)}


def load_installed(names: Sequence[str] | None) -> list[Plugin]:
    """Exactly those named, in that order; or all, by name."""
    points = installed()
    wanted = [name for name in dict.fromkeys(points if names is None else names) if name not in ("none", *builtins())]
    if unknown := [name for name in wanted if name not in points]:
        raise TracelensError(
            f"no plugin {unknown[0]} (installed: {', '.join(points) or 'none'}){how_to_get(unknown[0])}"
        )
    return [load_entry_point(points[name]) for name in wanted]


def known_plugins() -> list[KnownPlugin]:
    """Those that the built-ins have heard of, installed or not."""
    answers = Hooks(load_builtins(BUILTINS_WITH_COMMANDS)).call("list_known_plugins")
    return [plugin for answer in answers for plugin in answer]


def how_to_get(name: str) -> str:
    """The end of a message about a plugin that is missing."""
    return next((f"; install {plugin.installation}" for plugin in known_plugins() if plugin.name == name), "")


def load_entry_point(point: EntryPoint) -> Plugin:
    with blamed_on(point.name, f"to import from {point.dist.name if point.dist else point.value}"):
        implementation = point.load()
    return Plugin(point.name, implementation, point.dist.version if point.dist else "")


def load_extension(path: Path) -> Plugin:
    """A file of hook functions, or of one class with hook methods."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise TracelensError(f"extension file {path}: {(error.strerror or 'cannot be read').lower()}") from error
    module = ModuleType(f"tracelens_extension_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and pydantic look a class's module up there
    with blamed_on(path.name, "to import"):
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    classes = [item for item in vars(module).values() if inspect.isclass(item) and _has_hooks(item, module)]
    if len(classes) + _has_hooks(module, module) > 1:
        raise PluginError(f"plugin {path.name}: put its hooks in one class, or at the top of the file")
    plugin = Plugin(path.name, classes[0] if classes else module, "file")
    plugin.settings_holders.append(module)
    return plugin


def _has_hooks(holder: object, module: ModuleType) -> bool:
    is_local = getattr(holder, "__module__", module.__name__) == module.__name__
    return is_local and any(hasattr(holder, hook) for hook in HOOKS)
