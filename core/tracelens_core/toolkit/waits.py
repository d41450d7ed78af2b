"""For a rule on what waits for what: the host's threads, the GPU's tracks, and the answers of `find_waits`."""

from tracelens_core.simulation.threads import *
from tracelens_core.simulation.tracks import *
from tracelens_core.simulation.waits import *
