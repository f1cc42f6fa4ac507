"""Assertions about logs."""

import io
import os
from collections.abc import Collection

_EMPTY = 'the log is empty. With a log_level above "info", a cell logs only what goes wrong'


def assert_conforms(
    log: bytes | str | os.PathLike[str], *, strict: bool = False, ignore: Collection[str] = ()
) -> None:
    """Asserts that a log, given as its bytes or its path, passes `rep lager check`."""
    __tracebackhide__ = True
    from rep.lager import LogReadError, check_log

    source = io.BytesIO(log) if isinstance(log, bytes) else log
    try:
        report = check_log(source, strict=strict, ignore=ignore)
    except LogReadError as error:
        why = _EMPTY if log == b"" else error
        raise AssertionError(f"there is nothing to judge: {why}") from None
    if not report.conforms:
        errors = [str(finding) for finding in report.findings if finding.severity == "error"]
        raise AssertionError("\n".join(["the log does not conform:", *errors[:20]]))
