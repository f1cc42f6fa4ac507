"""A backend that runs nothing: processes are timers, set by a profile or `SIM_` variables.

SIM_HOLD         if not empty, run until signalled or ended by `SimBackend.end`
SIM_DURATION     how long to run, as in "1m30s"; also ends a long-running process
SIM_EXIT_STATUS  the status when that time is up; 0 by default
SIM_FAIL_FOR     exit 1 instead while the container is younger than this, as a monitor might;
                 in the definition's own variables, it also fails probes for that long
SIM_FAIL_AFTER   the same, once the container is older than this
SIM_OOM          if not empty, exit 137 when that time is up, as if out of memory
SIM_OUTPUT       written to stdout at the start
SIM_RESULT       what every file holds once that time is up; empty by default

Start at `backend`. Its containers and their machine are a `SimWorld`, which outlives it.
"""

from rep.backends.sim.backend import SimBackend
from rep.backends.sim.world import SimWorld

__all__ = ["SimBackend", "SimWorld"]
