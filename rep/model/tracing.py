"""The id that follows a request from one component to the next."""

TRACE_HEADER = "X-Vcap-Request-Id"


def sendable(trace_id: str) -> str:
    """Returns the id if it is short, plain text that is safe in a header, and otherwise ""."""
    return (
        trace_id if trace_id.isascii() and trace_id.isprintable() and len(trace_id) <= 256 else ""
    )
