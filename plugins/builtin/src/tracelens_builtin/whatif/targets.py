"""What `--speedup TARGET=FACTOR` can name, and the scenarios in which that is faster."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from fnmatch import translate
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tracelens_core import Job, TracelensError
from tracelens_core.toolkit.grouping import per_name
from tracelens_core.toolkit.intervals import Times
from tracelens_core.toolkit.replay import Dependencies, Floats, Replay, Scenario, Scenarios
from tracelens_core.toolkit.text import module_class, plural, short_kernel_name

HOST = "host"
ACTIVITIES = {"kernels": "compute", "communication": "comm", "copies": "memcpy"}
_PREFIXES = ("category", "op", "kernel", "module")
_NEAR_NAMES = 3


def check_target(target: str) -> None:
    prefix, _, pattern = target.partition(":")
    if not {HOST, *ACTIVITIES}.issuperset(target.split("+")) and not (prefix in _PREFIXES and pattern):
        forms = [HOST, *ACTIVITIES, "category:NAME", "op:PATTERN", "kernel:PATTERN", "module:PATTERN"]
        close = get_close_matches(target, forms, n=1)
        hint = f"did you mean {close[0]}?" if close else f"a target is {', '.join(forms[:-1])} or {forms[-1]}"
        raise TracelensError(f"--speedup {target}: {hint}")


def is_pattern(target: str) -> bool:
    return ":" in target


def host_intervals(own: Dependencies) -> tuple[Times, Times]:
    """The starts and ends of the host's work from each launch or wait to the next."""
    return own.edges.work_from[own.chain], own.edges.work_to[own.chain]


class Targets:
    """The targets on those ranks of a job that are to change."""

    def __init__(self, job: Job, ranks: Iterable[int]) -> None:
        self.job = job
        self.work: dict[int, pd.DataFrame] = {rank: job.extracts[rank].work for rank in ranks}
        self.rows = cache(lambda rank, target: _rows(self.work[rank], target))

    def ns(self, target: str, replay: Replay) -> int:
        """Its time in that replay's run, on all those ranks."""
        total = 0
        for rank, work in self.work.items():
            own = replay.ranks[rank]
            if target == HOST:
                starts, ends = host_intervals(own)
            else:
                starts, durations = work[["start_ns", "duration_ns"]].to_numpy()[self.rows(rank, target)].T
                ends = starts + durations
            total += int(own.run.within(starts, ends).sum())
        return total

    def check_matches(self, pattern: str) -> None:
        if any(self.rows(rank, pattern).any() for rank in self.work):
            return
        prefix, _, word = pattern.partition(":")
        names = {name for work in self.work.values() for name in work[prefix].dropna().unique()}
        near = _near(word, {spelling for name in names for spelling in _spellings(prefix, name)[-2:]})
        hint = f"did you mean {' or '.join(f'{prefix}:{name}' for name in near)}?"
        hint = hint if near else f"the trace has no {plural(prefix)}"
        raise TracelensError(f"--speedup {pattern}: it matches nothing; {hint}")

    def sped_up(self, speedups: Mapping[str, float], scenarios: Scenarios) -> Scenarios:
        """The factors of targets that overlap multiply."""
        parts = [
            (part, factor)
            for target, factor in speedups.items()
            for part in ([target] if is_pattern(target) else target.split("+"))
        ]
        host_factor = float(np.prod([1 / factor for part, factor in parts if part == HOST]))
        changed = dict(scenarios)
        for rank in self.work:
            changed[rank] = replace(changed.get(rank, Scenario()), host_factor=host_factor)
            of_parts = [np.where(self.rows(rank, part), 1 / factor, 1) for part, factor in parts if part != HOST]
            if of_parts and self.job.on_host:
                changed[rank] = replace(changed[rank], host_factors=self._on_host(rank, np.prod(of_parts, axis=0)))
            elif of_parts:
                changed[rank] = replace(changed[rank], factors=np.prod(of_parts, axis=0))
        return changed

    def _on_host(self, rank: int, factors: Floats) -> Floats:
        """On a CPU an op is part of an interval of the host's work, which changes by as much as its ops do."""
        starts, ends = host_intervals(self.job.replay.ranks[rank])
        ops = self.work[rank]
        interval = np.searchsorted(starts, ops["start_ns"], side="right") - 1
        is_inside = ops["start_ns"].to_numpy() < np.append(ends, 0)[interval]
        added_ns = np.bincount(interval[is_inside], (ops["duration_ns"] * (factors - 1))[is_inside], len(starts))
        return np.asarray((1 + added_ns / (ends - starts).clip(1)).clip(0))


def _rows(work: pd.DataFrame, target: str) -> NDArray[np.bool_]:
    """A pattern is a whole name, with `*` for anything. A module holds all the work inside it."""
    if target in ACTIVITIES:
        return np.asarray(work["activity"] == ACTIVITIES[target])
    prefix, _, pattern = target.partition(":")
    column = work[prefix].astype(object).fillna("").astype("category")
    matcher = re.compile(translate(pattern.replace("[", "[[]")))
    return per_name(column, lambda name: any(map(matcher.match, _spellings(prefix, name))))


def _spellings(prefix: str, name: str) -> list[str]:
    """All that a pattern is tried on, with the handiest last."""
    if not name:
        return []
    if prefix == "module":
        parts = name.split("/")
        paths = ["/".join(parts[:depth]) for depth in range(2, len(parts) + 1)]
        return [*paths, *parts, *map(module_class, parts)]
    if prefix == "kernel":
        return [name, short_kernel_name(name), short_kernel_name(name)]
    return [name.removeprefix("aten::"), name, name]


def _near(pattern: str, names: set[str]) -> list[str]:
    word = pattern.strip("*").lower()
    holding = sorted((name for name in names if word in name.lower()), key=lambda name: (len(name), name))
    close = get_close_matches(word, sorted(names), n=_NEAR_NAMES, cutoff=0.4)
    return [name[:80] for name in dict.fromkeys(holding + close or sorted(names))][:_NEAR_NAMES]
