"""One device's memory over time, in the same form whether it came from a trace or from a snapshot."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tracelens_core.toolkit.memory import CPU

Rows = NDArray[np.intp]
Integers = NDArray[np.int64]

NEVER = np.iinfo(np.intp).max
"""The row that frees a block which is still held at the end."""
PASSES = pd.CategoricalDtype(["forward", "backward", "recompute", "optimizer"])
EARLIER = "from before the recording"
PINNED = "pinned host memory"
ON_HOST = (CPU, PINNED)


class Basis(StrEnum):
    """What a timeline's bytes count."""

    ALLOCATED = "allocated"
    RECORDED = "allocated while recording"
    """The CPU's allocator counts only while a profiler is on."""
    BLOCKS = "blocks"
    """Another profiler than PyTorch's sees blocks, of which one may hold many arrays."""
    RISE = "rise"
    """The events have no totals, so the curve starts at zero."""
    REQUESTED = "requested"
    """A snapshot's history has the sizes that were asked for, which the allocator rounds up."""
    AT_DUMP = "requested, at the dump"
    """A snapshot without a history."""


class StepRows(NamedTuple):
    number: int
    before: int
    """The last row before the step began."""
    last: int


class FreeSpace(NamedTuple):
    """Of the memory that was reserved and not allocated, as one request saw it."""

    usable_bytes: int
    """In its own pool, and cached for its own stream."""
    largest_bytes: int
    """The largest usable block."""
    other_stream_bytes: int
    other_pools: dict[str, int]
    """By the pool's name, the most first."""
    is_expandable: bool
    """The allocator uses expandable segments."""


class OutOfMemory(NamedTuple):
    """The last request that ran out of memory."""

    row: int
    bytes: int
    requests: int
    """How many failed in all."""
    free_space: FreeSpace | None = None
    device_free_bytes: int | None = None
    awaiting_bytes: int | None = None
    """Freed by the program, but still in use on another stream."""


@dataclass(frozen=True, kw_only=True)
class AllocationTimeline:
    """Its arrays have a row for each event, with the totals after it. Row 0 is the state at the start."""

    device: str
    basis: Basis
    capacity_bytes: int | None = None
    time_ns: Integers | None
    allocated: Integers
    reserved: Integers | None
    passes: pd.Categorical
    """Missing where nothing tells."""
    unlisted: Integers
    """What is left of the memory from before the recording that `blocks` does not list."""
    blocks: pd.DataFrame
    """`bytes born freed site pass`. A block is live from the row `born` up to, but not in, the row `freed`."""
    sites: NDArray[np.intp]
    """Where in the program each row happened, as a number that `describe` takes."""
    describe: Callable[[NDArray[np.intp]], pd.DataFrame]
    """`holder op line module` for each of some sites."""
    steps: list[StepRows]
    out_of_memory: OutOfMemory | None
    window: range
    """The rows to report on, from the state at their start. With `--step`, it is not all of them."""

    def highest_row(self, first: int, last: int) -> int:
        """The first row that has the highest total from `first` to `last`."""
        return first + int(self.allocated[first : last + 1].argmax())

    @cached_property
    def peak_row(self) -> int:
        return self.highest_row(self.window[0], self.window[-1])

    @property
    def peak_bytes(self) -> int:
        return int(self.allocated[self.peak_row])

    @cached_property
    def pass_ends(self) -> Rows:
        """For each row, the last row of the pass that is under way. A recompute is part of its backward pass.

        Only an allocation begins another pass, since some other free can come between the nodes of a backward pass.
        """
        rows = np.arange(len(self.allocated))
        own = pd.Series(self.passes)
        own = own.mask(own == "recompute", "backward").cat.codes
        allocates = np.zeros(len(rows), bool)
        allocates[self.blocks["born"]] = True
        under_way = own.where(allocates).ffill()
        pass_number = (under_way != under_way.shift()).cumsum()
        is_free_without_stack = (own < 0) & (np.diff(self.allocated, prepend=0) < 0)
        belongs = (own == under_way) | is_free_without_stack
        return pd.Series(np.where(belongs, rows, 0)).groupby(pass_number).transform("max").to_numpy()

    def at_us(self, rows: Rows) -> NDArray[np.float64]:
        """The time of each row, from the first one reported. NaN where no times were recorded."""
        if self.time_ns is None:
            return np.full(len(rows), np.nan)
        return np.asarray((self.time_ns[rows] - self.time_ns[self.window[0]]) / 1000)

    def live_at(self, row: int) -> pd.DataFrame:
        return self.blocks[(self.blocks["born"] <= row) & (row < self.blocks["freed"])]

    def allocates_after(self, row: int) -> bool:
        return bool((self.blocks["born"] > row).any())

    def step_at(self, row: int) -> int | None:
        return next((step.number for step in self.steps if step.before < row <= step.last), None)

    def pass_at(self, row: int) -> str | None:
        name = self.passes[row]
        return name if isinstance(name, str) else None


class Pairs(NamedTuple):
    born: Rows
    freed: Rows
    """For each of `born`, or NEVER."""
    unmatched_frees: Rows
    """Frees of blocks whose allocation is not among the rows."""


def pair_by_address(addresses: Integers, changes: Integers) -> Pairs:
    """Addresses recur, so a block lasts until the next event at its address, even if that is another allocation."""
    rows = np.flatnonzero(changes)
    rows = rows[np.argsort(addresses[rows], kind="stable")]
    has_next = np.zeros(len(rows), bool)
    has_next[:-1] = addresses[rows[:-1]] == addresses[rows[1:]]
    following = np.where(has_next, np.roll(rows, -1), NEVER)
    allocates = changes[rows] > 0
    follows_allocation = np.roll(allocates & has_next, 1)
    in_time_order = np.argsort(rows[allocates])
    return Pairs(
        born=rows[allocates][in_time_order],
        freed=following[allocates][in_time_order],
        unmatched_frees=np.sort(rows[~allocates & ~follows_allocation]),
    )


def live_bytes(blocks: pd.DataFrame, rows: int) -> Integers:
    """What some blocks hold together in each of a timeline's rows."""
    changes = np.zeros(rows + 1, np.int64)
    sizes = blocks["bytes"].to_numpy()
    np.add.at(changes, blocks["born"].to_numpy(), sizes)
    np.subtract.at(changes, blocks["freed"].to_numpy().clip(max=rows), sizes)
    return changes[:rows].cumsum()
