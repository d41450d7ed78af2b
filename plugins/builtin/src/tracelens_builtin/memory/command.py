"""`tl memory`. `tl --help` imports this file, so the command imports what it needs."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tracelens_core import TracelensError
from tracelens_core.toolkit import options
from tracelens_core.toolkit.commands import OutputWriter, working

_BATCHES = re.compile(r"([1-9]\d{0,8}), ?([1-9]\d{0,8})")


def memory(
    file: Annotated[
        Path,
        Argument(
            metavar="FILE",
            help="A trace with memory events (in PyTorch, profile_memory=True), a snapshot, or a job's folder.",
        ),
    ],
    other: Annotated[Path | None, Argument(metavar="[OTHER]", help="Another, to show what grew and shrank.")] = None,
    batches: Annotated[
        str | None, Option(metavar="A,B", help="The batch sizes of the two files, to find the largest that fits.")
    ] = None,
    capacity: Annotated[
        str | None,
        Option(metavar="SIZE", help="The card's memory, or JAX's pool, such as 80GiB. Default: the trace's."),
    ] = None,
    plugins: options.Plugins = None,
    extension_files: options.ExtensionFiles = None,
    settings: options.Settings = None,
    step: options.Step = None,
    table: options.TableName = None,
    top: options.Top = None,
    as_json: options.Json = False,
    brief: options.Brief = False,
    outputs: options.Outputs = None,
    force: options.Force = False,
    jobs: options.Jobs = None,
) -> None:
    """Show how high memory peaks, what holds it, and how large a batch fits."""
    from tracelens_builtin.memory.answer import memory_report

    paths = [file] if other is None else [file, other]
    batch_sizes = None if batches is None else _batch_sizes(batches)
    capacity_bytes = None if capacity is None else _size(capacity)
    chosen = options.plugin_options(plugins, extension_files, settings)
    writer = OutputWriter(outputs, paths, chosen, force)
    with working("Analysing") as progress:
        choices = chosen | {"step": step, "jobs": jobs, "progress": progress}
        report = memory_report(paths, batch_sizes, capacity_bytes, choices, prints_a_table=table is not None)
    writer.write(report, table, top, as_json, brief)


def _batch_sizes(text: str) -> tuple[int, int]:
    if not (sizes := _BATCHES.fullmatch(text)) or sizes[1] == sizes[2]:
        raise TracelensError(f"--batches {text}: give the two files' different batch sizes, such as 128,256")
    return int(sizes[1]), int(sizes[2])


def _size(text: str) -> int:
    from pydantic import ByteSize, TypeAdapter

    from tracelens_core.toolkit.memory import LARGEST_BLOCK

    no_size = TracelensError(f"--capacity {text}: give a size with its unit, such as 80GiB or 40GB")
    try:
        size = int(TypeAdapter(ByteSize).validate_python(text))
    except (ValueError, OverflowError) as error:
        raise no_size from error
    if not text.endswith("B") or not 0 < size < LARGEST_BLOCK:
        raise no_size
    return size
