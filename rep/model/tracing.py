"""The id that follows a request from one component to the next."""

TRACE_HEADER = "X-Vcap-Request-Id"


def sendable(trace_id: str) -> str:
    """It goes out again in a header, so anything but plain text is dropped."""
    return (
        trace_id if trace_id.isascii() and trace_id.isprintable() and len(trace_id) <= 256 else ""
    )
