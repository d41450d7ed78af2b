"""What plugins and notebooks see of the simulation of one trace."""

from functools import cached_property

import pandas as pd

from tracelens_core.analysis.analysis import Analysis
from tracelens_core.schema.findings import Change
from tracelens_core.simulation.building import build
from tracelens_core.simulation.path import critical_path
from tracelens_core.simulation.profiler_cost import with_profiler_cost
from tracelens_core.simulation.replay import Replay
from tracelens_core.simulation.scenario import Scenario
from tracelens_core.util.grouping import distinct


class Simulation:
    """Get it with `analysis.once(Simulation)`, so that it is built once."""

    def __init__(self, analysis: Analysis) -> None:
        built = build(analysis)
        self.dependencies = with_profiler_cost(built.dependencies, analysis, distinct(built.host_lanes))
        self.path = critical_path(built, analysis.on_device.work)
        """The critical path, a row per piece in time order: `start_ns end_ns ns part row lane`. `ns` sums to the run.

        `row` is a GPU piece's row of `Analysis.work`, and `lane` a host piece's thread. Both are -1 elsewhere.
        """
        edges = self.dependencies.edges
        chain = self.dependencies.chain
        intervals = {"start_ns": edges.work_from[chain], "end_ns": edges.work_to[chain], "lane": built.host_lanes[1:]}
        self.host_work = pd.DataFrame(intervals, copy=False)
        """A row for each interval from one launch or wait to the next, on the path or not: `start_ns end_ns lane`."""

        self.blocking_calls = built.blocking_calls
        """A row per time that the host can wait for the GPU: `id name lane start_ns duration_ns end_ns reason`.

        By its role, a call's reason is `synchronize`, `copy` or `free`, and at a full queue it is `queue`. By their
        evidence, there are `launch` for a launch that returns when its kernel ends, `call` for any other call, and
        `poll` for a run of queries. `spin` is a silent host, and `thread` one that another thread wakes: these two lie
        between calls, and have the id of the next launch.
        """

    @cached_property
    def replay(self) -> Replay:
        return Replay({0: self.dependencies})

    def gain_ns(self, *changes: Change) -> int:
        """How much shorter the run would be with all these changes."""
        scenario = Scenario()
        for change in changes:
            scenario = scenario.with_change(self.dependencies, change)
        return self.dependencies.run.ns - self.replay.runs_ns({0: scenario})[0]
