"""What stands in a container's stderr where some of its output is missing."""

DROPPED = b"[earlier output was dropped]\n"
DROPPED_FROM_FILE = b"[rep: earlier output was dropped]\n"
LOST_BY_ENGINE = b"\n[rep: some output was lost here]\n"
LOST_WITH_CONTAINER = b"[any later output was lost with the container]\n"

GAPS = (DROPPED, DROPPED_FROM_FILE, LOST_BY_ENGINE, LOST_WITH_CONTAINER)
