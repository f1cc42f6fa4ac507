"""The ways in which some of a container's output can be missing."""

from enum import Enum


class Gap(bytes, Enum):
    """Stands where output is missing. As bytes, it is the line that tells a reader so."""

    DROPPED = b"[earlier output was dropped]\n"
    DROPPED_FROM_FILE = b"[rep: earlier output was dropped]\n"
    LOST_IN_CONTAINER = b"\n[rep: some output was lost here]\n"
    LOST_WITH_CONTAINER = b"[any later output was lost with the container]\n"
