"""What the hook `find_waits` answers with, and the times that its rules share with the simulation."""

from typing import NamedTuple

from numpy.typing import ArrayLike

CLOCK_TOLERANCE_NS = 20_000
"""An event can seem to end this long after the call that waited for it."""
QUEUED_GAP_NS = 10_000
"""A kernel that was queued follows the one before it sooner than this."""
LONGEST_LATENCY_NS = 30_000
"""From a cause to its effect, such as from a launch's return to its kernel's start. ROCm takes up to 24 µs."""
WAITS_BETWEEN_CALLS = ("spin", "thread")
"""The reasons of the host's waits whose `id` is not the wait itself, but the launch after it."""


class HostWaits(NamedTuple):
    """Times in which a thread waits for the GPU. Each field has a value for each wait."""

    id: ArrayLike
    """The call that waits."""
    lane: ArrayLike
    start_ns: ArrayLike
    end_ns: ArrayLike
    reason: ArrayLike
    """As in `Simulation.blocking_calls`."""
    awaited: ArrayLike
    """The row of `Analysis.work` that it waits for, or -1."""
    resumed_ns: ArrayLike
    """From then on it does its own work."""


class StreamWaits(NamedTuple):
    """Rows of `Analysis.work`: each later one cannot start before the earlier one has ended. -1 stands for none."""

    earlier: ArrayLike
    later: ArrayLike
