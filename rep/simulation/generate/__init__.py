"""Makes the reproducible logs of `rep lager generate`: the real cell, simulated in virtual time.

Start at `logs`, which plays a scenario and gives its log and its `truth`. `scenarios` lists them.

- `stage` runs a cell with its own BBS. `scripts` has its scenarios, which `auctioneer` posts.
- `joined` runs a cell of a simulated Diego, whose other parts are in `peers`, and which `failures`
  can break. Its scenarios are in `workload_scripts` and `incident_scripts`.
- `fleet` plays a scenario of `rep simulate`.
"""

from rep.simulation.generate.logs import GeneratedLog, generate_log

__all__ = ["GeneratedLog", "generate_log"]
