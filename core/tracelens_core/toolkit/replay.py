"""For a plugin that simulates scenarios of its own, on `Simulation.replay` or `Job.replay`."""

from tracelens_core.analysis.facts import ACTIVITIES
from tracelens_core.simulation.changes import mean_over_ranks, run_gain_ns, with_changes
from tracelens_core.simulation.edges import Dependencies
from tracelens_core.simulation.junctions import Floats
from tracelens_core.simulation.replay import Replay, Scenarios
from tracelens_core.simulation.scenario import Scenario

__all__ = [
    "ACTIVITIES",
    "Dependencies",
    "Floats",
    "Replay",
    "Scenario",
    "Scenarios",
    "mean_over_ranks",
    "run_gain_ns",
    "with_changes",
]
