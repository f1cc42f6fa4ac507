"""Converts between the BBS's error messages and our exceptions."""

from collections.abc import Mapping

from rep.bbs import errors

REFUSALS: Mapping[str, type[errors.RefusedError]] = {
    "InvalidRequest": errors.InvalidRequestError,
    "InvalidStateTransition": errors.InvalidStateTransitionError,
    "ResourceConflict": errors.RefusedError,
    "ResourceExists": errors.ResourceExistsError,
    "ResourceNotFound": errors.ResourceNotFoundError,
    "ActualLRPCannotBeClaimed": errors.ActualLRPTransitionError,
    "ActualLRPCannotBeStarted": errors.ActualLRPTransitionError,
    "ActualLRPCannotBeCrashed": errors.ActualLRPTransitionError,
    "ActualLRPCannotBeFailed": errors.ActualLRPTransitionError,
    "ActualLRPCannotBeRemoved": errors.ActualLRPTransitionError,
    "ActualLRPCannotBeUnclaimed": errors.ActualLRPTransitionError,
    "RunningOnDifferentCell": errors.RunningOnDifferentCellError,
}
"""The error types that are final. Any other may pass, and is worth a retry."""
_TRANSITION_TYPES = {
    "claim": "ActualLRPCannotBeClaimed",
    "start": "ActualLRPCannotBeStarted",
    "crash": "ActualLRPCannotBeCrashed",
    "fail": "ActualLRPCannotBeFailed",
}


def exception_for(error: Mapping[str, str]) -> errors.BBSError:
    """Returns the exception for an error that a BBS sent."""
    text = error["message"] or error["type"]
    refusal = REFUSALS.get(error["type"])
    return refusal.with_text(text) if refusal else errors.BBSError(text)


def error_for(exception: Exception) -> dict[str, str]:
    """Returns the error that a BBS would send for an exception."""
    if isinstance(exception, errors.ActualLRPTransitionError):
        name = _TRANSITION_TYPES[exception.verb]
    else:
        known = (name for name, kind in REFUSALS.items() if type(exception) is kind)
        name = next(known, "UnknownError")
    text = exception.diegos_text if isinstance(exception, errors.InvalidRequestError) else ""
    return {"type": name, "message": text or str(exception)}
