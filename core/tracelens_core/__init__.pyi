# The public names. `__init__.py` reads this file to find each one's module.

from .analysis.analysis import Analysis as Analysis, OpGroup as OpGroup
from .analysis.run import Run as Run
from .api import (
    Session as Session,
    analyze as analyze,
    analyze_fully as analyze_fully,
    diff as diff,
    list_plugins as list_plugins,
    load as load,
    load_analysis as load_analysis,
    memory as memory,
    save as save,
    whatif as whatif,
)
from .hooks.job import Companions as Companions, Job as Job
from .hooks.marker import KnownPlugin as KnownPlugin, hookimpl as hookimpl
from .hooks.outputs import Output as Output, Results as Results, View as View
from .pipeline.saved_reports import is_saved_report as is_saved_report, to_json as to_json
from .schema.collectives import Collective as Collective
from .schema.dtypes import DTYPE_BYTES as DTYPE_BYTES, dtype_name as dtype_name
from .schema.events import Event as Event, Pass as Pass, PseudoOp as PseudoOp, Step as Step, Suggestion as Suggestion
from .schema.findings import Change as Change, Finding as Finding, Planned as Planned
from .schema.gpus import DeviceProperties as DeviceProperties, GpuSpec as GpuSpec
from .schema.kernels import KernelFacts as KernelFacts
from .schema.kinds import Kind as Kind
from .schema.models import Cost as Cost, Models as Models, PerfModel as PerfModel
from .schema.ops import BY_KERNEL as BY_KERNEL, Input as Input, Op as Op
from .schema.recording import (
    Hints as Hints,
    Notice as Notice,
    Overhead as Overhead,
    Recording as Recording,
    Span as Span,
)
from .schema.report import Report as Report, Subject as Subject
from .schema.roles import Role as Role, RoleNames as RoleNames
from .schema.tables import Layout as Layout, StackedBars as StackedBars, Table as Table
from .simulation.simulation import Simulation as Simulation
from .store.args import PackedArgs as PackedArgs
from .store.builder import StoreBuilder as StoreBuilder
from .store.columns import UNTIMED as UNTIMED, Coded as Coded, Interner as Interner, Lane as Lane
from .store.source import Source as Source, error_context as error_context
from .store.store import SetAside as SetAside, Store as Store
from .tree.tree import Tree as Tree
from .util.errors import PluginError as PluginError, TraceError as TraceError, TracelensError as TracelensError
from .util.workers import worker_pool as worker_pool
