"""Host processes, with a directory per container. Nothing is isolated and no limit is enforced."""

from rep.backends.process.backend import ProcessBackend

__all__ = ["ProcessBackend"]
