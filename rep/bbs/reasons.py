"""How much of a failure or crash reason the BBS stores."""

from rep.model.gojson import valid_text

MAX_REASON_BYTES = 1024
NO_REASON = "no reason given"
"""Stands in for an empty reason, where there must be one."""
_CUT = "(truncated)"


def stored_reason(reason: str) -> str:
    """Returns the reason as valid text, cut to `MAX_REASON_BYTES`."""
    reason = valid_text(reason)
    data = reason.encode()
    if len(data) < MAX_REASON_BYTES:
        return reason
    return data[: MAX_REASON_BYTES - len(_CUT)].decode(errors="ignore") + _CUT
