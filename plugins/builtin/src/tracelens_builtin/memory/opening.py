"""The tables of memory of a trace, a snapshot, a job's folder of either, or a saved report."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tracelens_builtin.memory.layouts import memory_table_names
from tracelens_builtin.memory.snapshot.loading import is_snapshot, load_snapshot
from tracelens_builtin.memory.snapshot.replay import replay
from tracelens_builtin.memory.tables import job_tables, memory_tables
from tracelens_core import Job, Notice, Report, Source, Subject, TraceError, analyze, error_context

_SNAPSHOT_NAME = re.compile(r"\A[^.].*\.(?:pickle|pkl)(?:\.(?:gz|bz2|xz|zst))?\Z")
_RANK_IN_NAME = re.compile(r"(?:rank[-_]?|\A(?=\d+_step_\d))(\d{1,9})", re.IGNORECASE)
"""As in `rank3.pickle`, and in torchtitan's `000017_step_10.pickle`."""
_NO_EVENTS = (
    "it has no memory events that tl reads; PyTorch records them with profile_memory=True, "
    "rocprofv3 with --memory-allocation-trace, and JAX on a GPU"
)
# The other notices of a trace are about its times.
_NOTICES_KEPT = {
    *("unreadable_memory", "incomplete_history", "truncated"),
    *("unreadable_file", "missing_ranks", "no_ranks", "duplicate_rank"),
}


def open_memory(path: Path, choices: Mapping[str, Any]) -> Report:
    """`choices` are the options of `analyze`."""
    if path.is_dir():
        snapshots = sorted(file for file in path.iterdir() if _SNAPSHOT_NAME.match(file.name) and file.is_file())
        if len(snapshots) == 1:
            return open_memory(snapshots[0], choices)
        return _of_snapshots(snapshots, choices) if snapshots else memory_part(analyze(path, **choices))
    source = Source(path, choices.get("progress"))
    with error_context(path):
        if is_snapshot(source):
            return _of_snapshot(source, choices)
    if source.size is not None:
        return memory_part(analyze(path, **choices))
    with source.as_file() as copy:  # the head of a pipe cannot be read again
        whole = analyze(copy, **choices)
    whole.subject = whole.subject.model_copy(update={"paths": (str(path),)})
    return memory_part(whole)


def memory_part(whole: Report) -> Report:
    """Of an analysed trace or job, which stays as it is."""
    if not (names := memory_table_names(whole)):
        reason = next((notice.message for notice in whole.notices if notice.code == "unreadable_memory"), None)
        paths = whole.subject.paths
        name = paths[0] if len(set(paths)) == 1 else Path(paths[0]).parent
        reason = reason or _NO_EVENTS
        raise TraceError(f"{name}: {reason}")
    return Report(
        subject=whole.subject.model_copy(update={"kind": "memory", "gpu": None, "verdict": "", "summary": ()}),
        plugins=whole.plugins,
        notices=[notice for notice in whole.notices if notice.code in _NOTICES_KEPT],
        tables={name: whole.tables[name] for name in names},
        layouts={name: whole.layouts[name] for name in names},
    )


def _of_snapshot(source: Source, choices: Mapping[str, Any]) -> Report:
    if choices.get("step") is not None:
        raise TraceError("--step needs a trace, and this is a snapshot")
    timelines, notices = replay(load_snapshot(source))
    path = str(source.path).encode(errors="replace").decode()
    report = Report(Subject(kind="memory", paths=(path,), rank=_rank_in_name(source.path)), notices=notices)
    for table in memory_tables(timelines):
        report.add(table)
    return report


def _of_snapshots(files: list[Path], choices: Mapping[str, Any]) -> Report:
    """A job's. A file that cannot be read costs no other rank."""
    ranks, notices = _ranks(files)
    reports: dict[int, Report] = {}
    failures = []
    for rank, file in ranks.items():
        try:
            with error_context(file):
                reports[rank] = _of_snapshot(Source(file, choices.get("progress")), choices)
        except TraceError as error:
            failures.append(error)
    if not reports:
        raise failures[0]
    notices += [Notice(code="unreadable_file", message=f"Left out {error}.", severity="warning") for error in failures]
    subject = Subject(kind="memory", paths=(str(files[0].parent),))
    report = Report(subject, notices=_notices_of_ranks(reports) + notices)
    for table in job_tables(Job(reports)):
        report.add(table)
    return report


def _notices_of_ranks(reports: dict[int, Report]) -> list[Notice]:
    """The first rank's, which name the others that have any."""
    if not (ranks := [rank for rank, report in reports.items() if report.notices]):
        return []
    likewise = f" (likewise {', '.join(map(str, ranks[1:]))})" if ranks[1:] else ""
    notices = reports[ranks[0]].notices
    return [own.model_copy(update={"message": f"Rank {ranks[0]}{likewise}: {own.message}"}) for own in notices]


def _rank_in_name(file: Path) -> int | None:
    """A snapshot does not record its rank, but its name usually does."""
    return int(match[1]) if (match := _RANK_IN_NAME.search(file.name)) else None


def _ranks(files: list[Path]) -> tuple[dict[int, Path], list[Notice]]:
    named = {rank: file for file in files if (rank := _rank_in_name(file)) is not None}
    if len(named) == len(files):
        return dict(sorted(named.items())), []
    in_order = sorted(files, key=lambda file: (len(file.name), file.name))  # so that 10 comes after 9
    message = f"The names give no ranks, so the files are numbered in order, from 0 for {in_order[0].name}."
    return dict(enumerate(in_order)), [Notice(code="no_ranks", message=message, severity="warning")]
