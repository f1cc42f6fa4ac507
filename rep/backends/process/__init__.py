"""A backend that runs plain processes on the host. Nothing is isolated, and no limit is enforced.

Start at `backend`. A container is a `directory` and a `supervisor`, a small program that is the
parent of its processes and outlives the agent.
"""

from rep.backends.process.backend import ProcessBackend

__all__ = ["ProcessBackend"]
