"""How much sooner each point of a graph comes, given how much room each edge now has.

A point comes as much sooner as its tightest cause allows: that cause's own gain, plus the room on the edge between
them. So its gain is its shortest distance from the origin, and no loop over the points is needed.
"""

import numpy as np

from tracelens_core.simulate.junctions import Floats, Junctions, Numbers
from tracelens_core.simulate.shortest_ways import ShortestWays


class GainSolver:
    def __init__(self, source: Numbers, target: Numbers, origins: Numbers, asked: Numbers, points: int) -> None:
        self._asked = asked
        self._junctions = junctions = Junctions(source, target, np.append(origins, asked), points)
        self._ways = ShortestWays(junctions.source, junctions.target, junctions.before(origins), junctions.count)

    def gains(self, room: Floats) -> Floats:
        """Of the points that are asked for. Negative room, as on an edge that got longer, gives negative gains."""
        junctions = self._junctions
        sums = junctions.running_sums(room)
        between = junctions.room_between(room, sums)
        # Rounding in the sums must not pass for an edge that got longer.
        of_junctions = self._ways.lengths(between.clip(0) if room.min() >= 0 else between)
        gains = of_junctions[junctions.before(self._asked)] + junctions.room_up_to(self._asked, sums)
        gains[np.isinf(gains)] = 0  # every way to the point was lifted
        return gains
