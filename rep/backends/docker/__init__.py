"""Real containers, on a Docker engine. `docs/docker.md` says how they run."""

from rep.backends.docker.backend import DockerBackend
from rep.backends.docker.endpoint import Endpoint
from rep.backends.docker.engine import engine_problem

__all__ = ["DockerBackend", "Endpoint", "engine_problem"]
