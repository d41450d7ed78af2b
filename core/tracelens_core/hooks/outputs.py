"""What becomes of a report: the files that `-o` writes, and what a command prints."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.hooks.job import Job
from tracelens_core.schema.report import Report
from tracelens_core.util.errors import TracelensError

FOLDER = "/"


@dataclass(frozen=True)
class Results:
    report: Report
    get_analyses: Callable[[], Iterator[tuple[int | None, Analysis]]] | None = None
    job: Job | None = None
    """The ranks, with their own reports. None for a report that was opened or compared, and not analysed."""
    kept: dict[int, Any] = field(default_factory=dict)
    """By rank, what the option `keep` gave. A lone trace without a rank has the key 0."""

    def analyses(self) -> Iterator[tuple[int | None, Analysis]]:
        """Each rank with its `Analysis`. A job's traces are read again, one at a time, so keep none of them."""
        if self.get_analyses is None:
            raise TracelensError("that output needs a trace's events, which this report does not have")
        return self.get_analyses()


@dataclass(frozen=True, kw_only=True)
class Output:
    suffix: str
    """What a path ends in to ask for it, such as `.html`; or `/` for a folder of files."""
    write: Callable[[Results, Path], object]
    """Writes the file, or fills the folder, at a temporary path. `tl` puts it in place once all outputs are written."""
    is_ours: Callable[[Path], bool] | None = None
    """Whether a file's content shows that this output wrote it. Without it, `tl` lists the file in `.tl-written`."""

    def __post_init__(self) -> None:
        if self.suffix != FOLDER and not self.suffix.startswith("."):
            raise ValueError(f"an output's suffix begins with a dot, or is /, unlike {self.suffix!r}")


class View(NamedTuple):
    """What a command's user asked to see of a report."""

    table: str | None = None
    """One of its tables, or `notices`; None for the first screen."""
    top: int | None = None
    """How many of that table's rows: 0 for all, and None for the default."""
    as_json: bool = False
    brief: bool = False
