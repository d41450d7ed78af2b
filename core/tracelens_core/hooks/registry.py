"""The plugins of one analysis, in order, and the rules for asking them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from pydantic import ValidationError

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.hooks.calling import Hooks
from tracelens_core.hooks.checks import checked
from tracelens_core.hooks.discovery import how_to_get, load_builtins, load_extension, load_installed
from tracelens_core.hooks.outputs import Output
from tracelens_core.hooks.plugin import Plugin, blamed_on
from tracelens_core.schema.collectives import Collective
from tracelens_core.schema.dtypes import dtype_name
from tracelens_core.schema.events import Step
from tracelens_core.schema.findings import Finding, Planned
from tracelens_core.schema.gpus import DeviceProperties, GpuSpec
from tracelens_core.schema.kernels import KernelFacts
from tracelens_core.schema.models import Models
from tracelens_core.schema.ops import Op
from tracelens_core.schema.report import Report
from tracelens_core.schema.roles import Roles
from tracelens_core.simulation.replay import Replay
from tracelens_core.tree.tree import Tree
from tracelens_core.util.errors import PluginError, TracelensError


class Registry:
    def __init__(
        self,
        names: Sequence[str] | None = None,
        extension_files: Sequence[Path] = (),
        settings: Mapping[str, object] | None = None,
    ) -> None:
        self.plugins = [*load_builtins(), *load_installed(names), *map(load_extension, extension_files)]
        self.hooks = Hooks(self.plugins, checked)
        self.itemsize = cache(self._itemsize)
        self._conflicts: dict[tuple[str, str, str], str] = {}
        self._configure(settings or {})

    @property
    def added_names(self) -> list[str]:
        return [plugin.name for plugin in self.plugins if not plugin.is_builtin]

    @property
    def conflicts(self) -> list[str]:
        return list(self._conflicts.values())

    def running(self) -> str:
        return self.hooks.running

    def collect(self, hook: str, **arguments: Any) -> list[Any]:
        """All that all plugins return or yield."""
        return [item for answer in self.hooks.call(hook, **arguments) for item in answer]

    def outputs(self) -> list[tuple[str, Output]]:
        """Each with its author, who is to blame if it fails later."""
        offering = [plugin for plugin in self.plugins if "add_outputs" in plugin.hooks]
        author = {
            output.suffix: plugin.name
            for plugin in offering
            for output in self.collect("add_outputs", without=[other for other in offering if other is not plugin])
        }
        return [(author.get(output.suffix, offering[-1].name), output) for output in self.collect("add_outputs")]

    def models(self) -> Models:
        models = Models(self.running)
        self.hooks.call("update_perf_models", models=models)
        return models

    def steps(self, tree: Tree) -> list[Step]:
        return self.hooks.call("find_steps", tree=tree) or []

    def roles(self) -> Roles:
        return Roles(self.hooks.call("declare_roles"))

    def describe_collectives(self, tree: Tree, event_ids: ArrayLike) -> list[Collective]:
        return self.hooks.call("describe_collectives", tree=tree, event_ids=event_ids) or []

    def identify_gpu(self, device: DeviceProperties | str) -> GpuSpec | None:
        spec: GpuSpec | None = self.hooks.call("identify_gpu", device=device, known=self.collect("add_gpus"))
        return spec

    def describe_kernel(self, name: str) -> KernelFacts:
        return self.hooks.call("describe_kernel", name=name) or KernelFacts()

    def worded(self, finding: Finding, analysis: Analysis) -> Finding:
        advice = self.hooks.call("word_advice", finding=finding, analysis=analysis)
        return replace(finding, advice=advice) if advice else finding

    def make_plan(
        self, replay: Replay, of_ranks: Mapping[int, Sequence[Finding]], of_job: Sequence[Finding] = ()
    ) -> list[Planned]:
        plan: list[Planned] | None = self.hooks.call("make_plan", replay=replay, of_ranks=of_ranks, of_job=of_job)
        if plan is None:
            raise PluginError("a plugin's wrapper of make_plan returned no plan")
        return plan

    def give_verdict(self, report: Report) -> None:
        verdict = self.hooks.call("give_verdict", report=report) or ""
        report.subject = report.subject.model_copy(update={"verdict": verdict})

    def categorize(self, op: Op) -> str | None:
        category: str | None = self.hooks.call("categorize_op", op=op)
        if category and (winner := self.hooks.last_to_answer) and not winner.is_builtin:
            # Overruling a built-in is what plugins are for, but two of them should not disagree unnoticed.
            asked = [winner, *(plugin for plugin in self.plugins if plugin.is_builtin)]
            second_opinion = self.hooks.call("categorize_op", without=asked, op=op)
            if (loser := self.hooks.last_to_answer) and loser is not winner and second_opinion != category:
                self.note_conflict(winner.name, loser.name, "category", op.name)
        return category

    def note_conflict(self, winner: str, loser: str, what: str, op: str) -> None:
        message = f"Plugins {loser} and {winner} both give a {what} for {op}; {winner}'s is used."
        self._conflicts.setdefault((winner, loser, what), message)

    def _itemsize(self, dtype: str | int) -> float:
        spelling = dtype if isinstance(dtype, str) else dtype_name(dtype) or f"ScalarType {dtype}"
        return self.hooks.call("dtype_bytes", dtype=spelling) or math.nan

    def _configure(self, settings: Mapping[str, object]) -> None:
        by_name = {plugin.name.removesuffix(".py"): plugin for plugin in self.plugins}
        given: dict[Plugin, dict[str, object]] = {plugin: {} for plugin in self.plugins}
        for key, value in settings.items():
            name, _, option = key.rpartition(".")
            if not name:
                raise TracelensError(f"--set {key}: write it as PLUGIN.OPTION=VALUE")
            if not (plugin := by_name.get(name)):
                raise TracelensError(f"--set {key}: no plugin {name} is running{how_to_get(name)}")
            if option not in (options := getattr(plugin.settings_model, "model_fields", {})):
                raise TracelensError(f"--set {key}: {name} has no such option (it has: {', '.join(options) or 'none'})")
            given[plugin][option] = value
        for plugin, values in given.items():
            if plugin.settings_model is not None:
                with blamed_on(plugin.name, "to read its settings"):
                    plugin.settings = _validated(plugin, values)


def _validated(plugin: Plugin, values: dict[str, object]) -> object:
    try:
        return plugin.settings_model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join([plugin.name.removesuffix(".py"), *map(str, first["loc"][:1])])
        raise TracelensError(f"--set {key}: {first['msg']}") from error
