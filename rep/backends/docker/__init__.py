"""The backend that runs real containers, on Docker or Podman. `docs/docker.md` says how.

Start at `backend`, and go on to `container`. `supervisor.sh` runs in each container and starts its
processes; `link` and `process` are the agent's end of that. Output goes from `relay.sh` to `spool`.
`engine` makes every API call.
"""

from rep.backends.docker.backend import DockerBackend
from rep.backends.docker.endpoint import Endpoint
from rep.backends.docker.engine import engine_problem

__all__ = ["DockerBackend", "Endpoint", "engine_problem"]
