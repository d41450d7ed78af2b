"""Call the plugins' hooks through pluggy, and pin every failure on its author."""

import inspect
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from functools import partial
from typing import Any

import pluggy

from tracelens_core.hooks import hookspecs
from tracelens_core.hooks.marker import PROJECT
from tracelens_core.hooks.plugin import HOOKS, Plugin, blamed_on
from tracelens_core.util.errors import PluginError

Check = Callable[[str, Any, Mapping[str, Any]], Any]
"""Takes a hook, one plugin's answer and the call's arguments. Returns the answer as the caller wants it, or raises."""


class _Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        """Most of a plugin's names are Python's own, and pluggy is slow to inspect each."""
        return None if name.startswith("__") else super().parse_hookimpl_opts(plugin, name)


class Hooks:
    """pluggy calls the latest plugin first. That is right where the first answer wins, since a later plugin should
    overrule an earlier one. The other hooks run first to last, so they have a manager that is filled backwards."""

    def __init__(self, plugins: list[Plugin], check: Check = lambda hook, answer, arguments: answer) -> None:
        self._check = check
        self._arguments: Mapping[str, Any] = {}
        self.running = "a script"
        """The name of the plugin whose code is running."""
        self.last_to_answer: Plugin | None = None
        self._running_all = self._manager(plugins[::-1])
        self._asking = self._manager([plugin for plugin in plugins if any(map(_first_answer_wins, plugin.hooks))])

    def call(self, hook: str, without: Iterable[Plugin] = (), **arguments: object) -> Any:
        """The first answer, or a list of all, as the hook's spec says."""
        manager = self._asking if _first_answer_wins(hook) else self._running_all
        caller = getattr(manager.hook, hook)
        if left_out := [plugin.implementation for plugin in without]:
            caller = manager.subset_hook_caller(hook, left_out)
        outer_arguments = self._arguments
        self._arguments = arguments
        try:
            return caller(settings=None, **arguments)
        finally:
            self._arguments = outer_arguments

    def _manager(self, plugins: list[Plugin]) -> pluggy.PluginManager:
        manager = _Manager(PROJECT)
        manager.add_hookspecs(hookspecs)
        for plugin in plugins:
            with blamed_on(plugin.name, "to load"):
                _register(manager, plugin)
            for hook in plugin.hooks:
                for own in getattr(manager.hook, hook).get_hookimpls():
                    if own.plugin is plugin.implementation:
                        own.function = self._supervised(plugin, hook, own)
        return manager

    def _supervised(self, plugin: Plugin, hook: str, own: pluggy.HookImpl) -> Callable[..., Any]:
        """The implementation, given its plugin's settings, and with its answer checked under its plugin's name."""
        function: Callable[..., Any] = own.function
        gives_one_answer = _first_answer_wins(hook)

        def check(answer: object) -> Any:
            return self._check(hook, answer, self._arguments)

        def begin(arguments: tuple[object, ...]) -> Any:
            given = zip(own.argnames, arguments, strict=True)
            return function(*(plugin.settings if name == "settings" else value for name, value in given))

        def plain(*arguments: object) -> Any:
            with self._as(plugin, hook):
                if (answer := begin(arguments)) is None:
                    return None
                self.last_to_answer = plugin
                return check(answer)

        def wrapper(*arguments: object) -> Generator[None, Any, Any]:
            with self._as(plugin, hook):
                answer = yield from begin(arguments)
                if answer is None:
                    return None if gives_one_answer else []
                return check(answer) if gives_one_answer else [check(each) for each in answer]

        def old_style_wrapper(*arguments: object) -> Generator[None, Any, None]:
            with self._as(plugin, hook):
                yield from begin(arguments)

        return wrapper if own.wrapper else old_style_wrapper if own.hookwrapper else plain

    @contextmanager
    def _as(self, plugin: Plugin, hook: str) -> Generator[None, None, None]:
        before = self.running
        self.running = plugin.name
        try:
            with blamed_on(plugin.name, f"in {hook}"):
                yield
        finally:
            self.running = before


def _first_answer_wins(hook: str) -> bool:
    return bool(getattr(getattr(hookspecs, hook), f"{PROJECT}_spec")["firstresult"])


def _register(manager: pluggy.PluginManager, plugin: Plugin) -> None:
    name = plugin.name
    implementation = plugin.implementation
    try:
        manager.register(implementation, f"{name} {id(plugin)}")  # two extension files can share a name
    except pluggy.PluginValidationError as error:
        raise PluginError(f"plugin {name}: {'; '.join(str(error).splitlines()[1:]) or error}") from error

    callers = manager.get_hookcallers(implementation) or []
    for caller in callers:
        if not caller.has_spec() and not all(hook.optionalhook for hook in caller.get_hookimpls()):
            close = get_close_matches(caller.name, HOOKS, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the hooks are {', '.join(HOOKS)}"
            raise PluginError(f"plugin {name}: there is no hook {caller.name}; {hint}")
    implemented = {caller.name for caller in callers}
    plugin.hooks = [hook for hook in HOOKS if hook in implemented]
    for hook in filter(partial(hasattr, implementation), HOOKS):
        if hook not in implemented and inspect.isroutine(getattr(implementation, hook)):
            raise PluginError(f"plugin {name}: {hook} is not marked with @tracelens_core.hookimpl")
    if not plugin.hooks:
        raise PluginError(f"plugin {name} implements no hook; mark its functions with @tracelens_core.hookimpl")
