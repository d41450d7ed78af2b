"""`tl analyze`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from tracelens_core.toolkit import options
from tracelens_core.toolkit.commands import OutputWriter, working


def analyze(
    traces: Annotated[
        list[Path],
        Argument(metavar="TRACE...", help="A trace, a job's traces or folder, a saved report, or - for stdin."),
    ],
    plugins: options.Plugins = None,
    extension_files: options.ExtensionFiles = None,
    settings: options.Settings = None,
    gpu: options.Gpu = None,
    step: options.Step = None,
    eager: options.Eager = None,
    table: options.TableName = None,
    top: options.Top = None,
    as_json: options.Json = False,
    brief: options.Brief = False,
    outputs: options.Outputs = None,
    force: options.Force = False,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Show what limits the step, what to change first, and how fast it will be then."""
    from tracelens_core import analyze_fully

    chosen = options.plugin_options(plugins, extension_files, settings)
    writer = OutputWriter(outputs, [*traces, *(eager or [])], chosen, force)
    with working("Analysing") as progress:
        results = analyze_fully(
            traces,
            **chosen,
            gpu=gpu,
            step=step,
            eager=eager,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
            drawing=bool(outputs or table),
        )
    writer.write(results, table, top, as_json, brief)
