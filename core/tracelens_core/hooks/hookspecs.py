"""Every hook. docs/hooks.md is made from these docstrings.

An implementation is marked with `@tracelens_core.hookimpl` and names only the arguments that it wants. Every hook
of an analysis also offers `settings`: the plugin's own `Settings` model, filled from `--set`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pluggy

from tracelens_core.hooks.marker import PROJECT

if TYPE_CHECKING:
    from pathlib import Path

    from numpy.typing import ArrayLike
    from pandas import DataFrame, Series
    from typer import Typer

    from tracelens_core.analysis.analysis import Analysis, OpGroup
    from tracelens_core.hooks.job import Companions, Job
    from tracelens_core.hooks.marker import KnownPlugin
    from tracelens_core.hooks.outputs import Output, View
    from tracelens_core.schema.collectives import Collective
    from tracelens_core.schema.events import Step
    from tracelens_core.schema.findings import Finding, Planned
    from tracelens_core.schema.gpus import DeviceProperties, GpuSpec
    from tracelens_core.schema.kernels import KernelFacts
    from tracelens_core.schema.models import Models
    from tracelens_core.schema.ops import Op
    from tracelens_core.schema.report import Report
    from tracelens_core.schema.roles import RoleNames
    from tracelens_core.schema.tables import Table
    from tracelens_core.simulation.replay import Replay
    from tracelens_core.simulation.threads import Threads
    from tracelens_core.simulation.tracks import Tracks
    from tracelens_core.simulation.waits import HostWaits, StreamWaits
    from tracelens_core.store.source import Source
    from tracelens_core.store.store import Store
    from tracelens_core.tree.tree import Tree

hookspec = pluggy.HookspecMarker(PROJECT)


@hookspec(firstresult=True)
def read_trace(source: Source, settings: Any) -> Store | None:
    """Read a file of your format into a store, with a `StoreBuilder`; or return None to pass.

    The last plugin is asked first, and the first answer wins; the built-in one reads the PyTorch profiler's JSON. Tell
    your format by `source.head`, and take the content only once you know that it is yours. Raise `TraceError` if it is
    yours but cannot be read. A store in which several processes ran GPU work is a job. See
    [reading another format](reading-a-format.md).
    """


@hookspec
def list_trace_suffixes(settings: Any) -> Iterable[str] | None:
    """Name the endings of your format's files, such as `.sqlite`, so that they are read from a job's folder."""


@hookspec(firstresult=True)
def find_traces(folder: Path, settings: Any) -> Mapping[Path, Sequence[Path]] | None:
    """Find the traces in a folder as your profiler lays it out, each with the other files that belong to it.

    The last plugin is asked first, and the first answer that is not empty wins. The other files are not read as
    traces. Traces in subfolders count only if the folder itself has none.
    """


@hookspec(firstresult=True)
def check_store(store: Store, settings: Any) -> Store | None:
    """Give one process's store `without` the events that cannot be true, and with those as its `set_aside`.

    The last plugin is asked first, and the first answer wins. Wrap the built-in answer to set more aside.
    """


@hookspec
def declare_roles(settings: Any) -> RoleNames | None:
    """Say what your framework's or driver's names mean: `{Role.SYNCHRONIZE: r"\\AmyWait"}`. Every plugin runs.

    A name has a role if any plugin says so. The engine goes by roles alone: they tell it which calls launch or wait,
    which ops are the backward pass, and which frames are the user's. [Roles](api.md#role) lists them.
    """


@hookspec
def post_process_tree(tree: Tree, companions: Companions, settings: Any) -> None:
    """Change the tree before anything is attributed: `tree.inject` pseudo-ops, `tree.label` modules and passes.

    Every plugin runs, first to last, and sees what earlier ones did. A kernel stays with the first pseudo-op that
    claims it, and a second plugin's claim is reported. Leave a trace that lacks your framework as it is.
    """


@hookspec
def update_perf_models(models: Models, settings: Any) -> None:
    """Add FLOPs and bytes formulas: `models["my::op"] = model`, where `model(op)` returns a `Cost`.

    Every plugin runs, first to last, after `post_process_tree`. A name may have `*` wildcards; an exact name beats
    a pattern. The last model for a name wins, and replacing another plugin's is reported unless you use
    `models.override`. An op with a model owns the kernels of the unmodelled ops inside it. A model runs once per
    distinct inputs, and only where shapes were recorded. If it returns None or raises, that row stays unknown and
    a notice counts it.
    """


@hookspec(firstresult=True)
def categorize_op(op: Op, settings: Any) -> str | None:
    """Name the category of an op, or return None to pass.

    The last plugin is asked first, and the first answer wins; two installed plugins that disagree are reported.
    It runs once per distinct op and inputs, and once per GPU event name, with `op.is_kernel` set. A kernel goes by
    its own name where it has no op, where nobody answers for its op, or where the answer is `BY_KERNEL`.
    A kernel or copy that is called `communication` is that everywhere, in the timeline too.
    """


@hookspec(firstresult=True)
def describe_kernel(name: str, settings: Any) -> KernelFacts | None:
    """Say what a kernel's name gives away, such as its precision, or return None to pass.

    The last plugin is asked first, and the first answer wins. It runs once per name. Findings and the verdict go by
    these facts where no shapes were recorded, and read them from `Analysis.describe_kernel`.
    """


@hookspec(firstresult=True)
def dtype_bytes(dtype: str, settings: Any) -> float | None:
    """Give the bytes per element of a dtype as the trace spells it, or return None to pass.

    The last plugin is asked first, and the first answer wins. It may be fractional: 0.5 for four bits. If nobody
    answers, the bytes of ops on that dtype are unknown and a notice names it.
    """


@hookspec(firstresult=True)
def find_steps(tree: Tree, settings: Any) -> Sequence[Step] | None:
    """Divide the recording into steps, or return None to pass.

    The last plugin is asked first, and the first answer wins; the built-in one reads `ProfilerStep#N`, or else finds
    what recurs. An empty list means no steps. The steps serve the `steps` table, `--step` and `tl diff`. Numbers must
    be distinct. Of two steps that overlap, the earlier ends where the later begins.
    """


@hookspec(firstresult=True)
def describe_collectives(tree: Tree, event_ids: ArrayLike, settings: Any) -> Sequence[Collective] | None:
    """Give the kind, size and group of each of some communication events, or return None to pass.

    The last plugin is asked first, and the first answer wins. The built-in one reads `Tree.details`, and the ops and
    ranges that PyTorch puts around a collective. The ranks of a job are matched by these facts.
    """


@hookspec
def find_waits(
    analysis: Analysis, threads: Threads, tracks: Tracks, settings: Any
) -> Iterable[HostWaits | StreamWaits] | None:
    """Say when the host waited for the GPU, and which events waited for another stream's. Every plugin runs.

    The simulation is built from the answers, so it cannot be asked here. It drops a wait that the recording
    contradicts, and of two waits of the host that overlap it keeps the earlier. The types are in `toolkit.waits`.
    """


@hookspec
def add_gpus(settings: Any) -> Iterable[GpuSpec] | None:
    """Describe devices, to be recognised in traces and named with `--gpu`. A later plugin's device wins a tie."""


@hookspec(firstresult=True)
def identify_gpu(device: DeviceProperties | str, known: Sequence[GpuSpec], settings: Any) -> GpuSpec | None:
    """Give the spec of a recorded device, or of the text of `--gpu`; or return None to pass.

    The last plugin is asked first, and the first answer wins. `known` are the devices of `add_gpus`.
    """


@hookspec
def add_findings(analysis: Analysis, settings: Any) -> Iterable[Finding] | None:
    """Advise on what to change. Every plugin runs, before `add_tables`.

    All findings are ranked together by their saving. Give each a `Change`: which GPU events get shorter, and which
    host work or waits go. The simulation works out what that gains, and drops what is too small to matter.
    """


@hookspec(firstresult=True)
def word_advice(finding: Finding, analysis: Analysis, settings: Any) -> str | None:
    """Give a finding's advice in your framework's terms, or return None to leave it as it is.

    The last plugin is asked first, and the first answer wins. It runs once for each finding of `add_findings`.
    """


@hookspec(firstresult=True)
def make_plan(
    replay: Replay, of_ranks: Mapping[int, Sequence[Finding]], of_job: Sequence[Finding], settings: Any
) -> Sequence[Planned] | None:
    """Choose the findings that are worth making and put them in order, or return None to pass.

    The last plugin is asked first, and the first answer wins. It runs for each rank alone, which then has the key 0,
    and again for a job. `toolkit.replay` tells what changes gain.
    """


@hookspec
def add_tables(analysis: Analysis, settings: Any) -> Iterable[Table] | None:
    """Add results. Every plugin runs, first to last, and a table replaces an earlier one of the same name.

    Its `Layout` is all that the terminal, page, workbook, CSV and JSON need, and can ask for a plot and for a place
    on the default screen. Return nothing for a trace that lacks your framework, and never print. A table that
    replaces a built-in one must keep the [columns that `tl` relies on](tables.md).
    """


@hookspec(firstresult=True)
def run_on_cluster(
    task: Callable[[Path], Any], paths: Sequence[Path], address: str, plugins: Sequence[str], settings: Any
) -> Iterable[tuple[Path, Any]] | None:
    """Give each of a job's paths with `task(path)`, run at the address of `--scheduler`; or return None to pass.

    The workers need the installed `plugins`. If one dies, its result is a list of one `TraceError`.
    """


@hookspec(firstresult=True)
def pair_transfers(transfers: DataFrame, leads: Mapping[int, int], settings: Any) -> Series | None:
    """For a job's sends and receives whose peers are not recorded, give the index of each one's other side, or -1.

    The last plugin is asked first, and the first answer wins. `transfers` has `rank group lane step end duration_ns`,
    and `leads` says how far each rank's clock is ahead, where collectives show it.
    """


@hookspec
def add_job_findings(job: Job, settings: Any) -> Iterable[Finding] | None:
    """Advise on what only several ranks' reports show together. Every plugin runs, before `add_job_tables`.

    A saving is the time that the mean rank would gain. Neither job hook runs for a single rank.
    """


@hookspec
def add_job_tables(job: Job, settings: Any) -> Iterable[Table] | None:
    """Add results across the ranks of a job. Every plugin runs, first to last.

    The ranks' own tables have been merged by then, as their layouts say, and a table replaces the one of its name.
    """


@hookspec(firstresult=True)
def give_verdict(report: Report, settings: Any) -> str | None:
    """Say in a sentence or two what limits the step, or return None to pass. It becomes `subject.verdict`.

    The last plugin is asked first, and the first answer wins. It runs once a trace's or a job's tables are all made.
    """


@hookspec(firstresult=True)
def prepare_whatif(analysis: Analysis, settings: Any) -> object:
    """Take from a rank what `answer_whatif` will need, for `Job.extracts`. It must be small and picklable.

    It runs only for a `Session`, while the rank's trace is in memory.
    """


@hookspec(firstresult=True)
def answer_whatif(
    asked: Mapping[str, Any], report: Report, job: Job, other: Job | None, settings: Any
) -> Report | None:
    """Make the report of `tl whatif`, or return None to pass. `asked` has its options, and `other` is `--like`."""


@hookspec(firstresult=True)
def compare_reports(base: Report, new: Report, call_hook: Callable[..., Any], settings: Any) -> Report | None:
    """Make the report of `tl diff`, or return None to pass. Wrap the built-in answer to add a table to it.

    `call_hook` asks the plugins, as that of a `Tree` does.
    """


@hookspec(firstresult=True)
def report_memory(
    sides: Sequence[Path | Report],
    batches: tuple[int, int] | None,
    capacity_bytes: int | None,
    choices: Mapping[str, Any],
    settings: Any,
) -> Report | None:
    """Make the report of `tl memory` on one side or two, or return None to pass. `choices` are `analyze`'s options."""


@hookspec(firstresult=True)
def write_repro(analysis: Analysis, groups: Sequence[OpGroup], settings: Any) -> str | None:
    """Give the script of `tl repro` for your framework's ops, or return None to leave them to PyTorch's.

    There is a group for each of the inputs asked for, the costliest first. Raise `TracelensError` if none can be run.
    """


@hookspec(firstresult=True)
def print_report(report: Report, view: View, settings: Any) -> bool | None:
    """Print what a command's user asked to see and return True, or return None to pass."""


@hookspec
def add_outputs(settings: Any) -> Iterable[Output] | None:
    """Add kinds of file for `-o` to write. Of two with the same suffix, the later plugin's is used.

    An output draws what is in `results.report`, and can ask for the events with `results.analyses()`. It writes to the
    path that it is given; `tl` checks the user's path beforehand and puts the file in place afterwards.
    """


@hookspec
def add_commands(app: Typer) -> None:
    """Add subcommands to `tl`. Import heavy libraries inside the command: this hook runs for `tl --help`."""


@hookspec
def list_known_plugins() -> Iterable[KnownPlugin] | None:
    """Name plugins that may not be installed, so that `tl` can say how to get them. Only built-ins are asked."""
