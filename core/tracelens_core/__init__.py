"""tl: what limits a GPU program's step, what to change first, and how fast it will be then.

These names, `tracelens_core.toolkit` and `tracelens_core.testing` are the public API. Each is imported on first use,
which keeps `tl --help` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracelens_core.api import analyze, analyze_fully, diff, load, load_analysis, save, whatif
    from tracelens_core.attribute.analysis import Analysis, OpGroup
    from tracelens_core.attribute.run import Run
    from tracelens_core.errors import PluginError, TraceError, TracelensError
    from tracelens_core.link.tree import Tree
    from tracelens_core.plugins.marker import hookimpl
    from tracelens_core.read.source import Source, naming
    from tracelens_core.render.saved import is_saved_report, to_json
    from tracelens_core.results.job import Job
    from tracelens_core.results.outputs import Output, Results
    from tracelens_core.schema.cost import Cost, PerfModel
    from tracelens_core.schema.dtypes import DTYPE_BYTES, dtype_name
    from tracelens_core.schema.events import Event, PseudoOp, Step
    from tracelens_core.schema.findings import Change, Finding, Planned
    from tracelens_core.schema.gpus import DeviceProperties, GpuSpec
    from tracelens_core.schema.kinds import Kind
    from tracelens_core.schema.models import Models
    from tracelens_core.schema.notices import Notice
    from tracelens_core.schema.ops import BY_KERNEL, Input, Op
    from tracelens_core.schema.recording import Hints, Overhead, Recording, Span
    from tracelens_core.schema.report import Report, Subject
    from tracelens_core.schema.tables import Layout, StackedBars, Table
    from tracelens_core.simulate.simulation import Simulation
    from tracelens_core.store.args import PackedArgs
    from tracelens_core.store.builder import StoreBuilder
    from tracelens_core.store.coordinates import UNTIMED, Lane
    from tracelens_core.store.interning import Coded, Interner
    from tracelens_core.store.store import Store
    from tracelens_core.workers import worker_pool

__all__ = [
    "BY_KERNEL", "DTYPE_BYTES", "UNTIMED", "Analysis", "Change", "Coded", "Cost", "DeviceProperties", "Event",
    "Finding", "GpuSpec", "Hints", "Input", "Interner", "Job", "Kind", "Lane", "Layout", "Models", "Notice", "Op",
    "OpGroup", "Output", "Overhead", "PackedArgs", "PerfModel", "Planned", "PluginError", "PseudoOp", "Recording",
    "Report", "Results", "Run", "Simulation", "Source", "Span", "StackedBars", "Step", "Store", "StoreBuilder",
    "Subject", "Table", "TraceError", "TracelensError", "Tree", "analyze", "analyze_fully", "diff", "dtype_name",
    "hookimpl", "is_saved_report", "load", "load_analysis", "naming", "save", "to_json", "whatif", "worker_pool",
]  # fmt: skip

_HOMES = {
    "api": ("analyze", "analyze_fully", "diff", "load", "load_analysis", "save", "whatif"),
    "attribute.analysis": ("Analysis", "OpGroup"),
    "attribute.run": ("Run",),
    "errors": ("PluginError", "TraceError", "TracelensError"),
    "link.tree": ("Tree",),
    "plugins.marker": ("hookimpl",),
    "read.source": ("Source", "naming"),
    "render.saved": ("is_saved_report", "to_json"),
    "results.job": ("Job",),
    "results.outputs": ("Output", "Results"),
    "schema.cost": ("Cost", "PerfModel"),
    "schema.dtypes": ("DTYPE_BYTES", "dtype_name"),
    "schema.events": ("Event", "PseudoOp", "Step"),
    "schema.kinds": ("Kind",),
    "schema.findings": ("Change", "Finding", "Planned"),
    "schema.gpus": ("DeviceProperties", "GpuSpec"),
    "schema.models": ("Models",),
    "schema.notices": ("Notice",),
    "schema.ops": ("BY_KERNEL", "Input", "Op"),
    "schema.recording": ("Hints", "Overhead", "Recording", "Span"),
    "schema.report": ("Report", "Subject"),
    "schema.tables": ("Layout", "StackedBars", "Table"),
    "simulate.simulation": ("Simulation",),
    "store.args": ("PackedArgs",),
    "store.builder": ("StoreBuilder",),
    "store.interning": ("Coded", "Interner"),
    "store.coordinates": ("Lane", "UNTIMED"),
    "store.store": ("Store",),
    "workers": ("worker_pool",),
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
