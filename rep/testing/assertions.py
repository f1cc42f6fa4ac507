"""Assertions about logs."""

import io
import os
from collections.abc import Collection


def assert_conforms(
    log: bytes | str | os.PathLike[str], *, strict: bool = False, ignore: Collection[str] = ()
) -> None:
    """Judges a log, given as its bytes or its path, as `rep lager check` does."""
    __tracebackhide__ = True
    from rep.lager.check import check_log

    source = io.BytesIO(log) if isinstance(log, bytes) else log
    report = check_log(source, strict=strict, ignore=ignore)
    if not report.conforms:
        errors = [str(finding) for finding in report.findings if finding.severity == "error"]
        raise AssertionError("\n".join(["the log does not conform:", *errors[:20]]))
