"""TLS for clients, with the same checks on every version of Python."""

import functools
import ssl
from pathlib import Path


def client_context(authorities: Path | None = None) -> ssl.SSLContext:
    """Returns a TLS context that trusts the authorities in this file, or else the system's.

    It reads files, so it blocks. Strict mode is off: from Python 3.13 it refuses home-made
    certificates that Go and curl accept.
    """
    context = ssl.create_default_context(cafile=authorities)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


@functools.cache
def system_context() -> ssl.SSLContext:
    """One shared `client_context` with the system's authorities. Do not change it."""
    return client_context()
