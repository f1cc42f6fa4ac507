"""TLS for clients, with the same checks on every version of Python."""

import functools
import ssl
from pathlib import Path


def client_context(authorities: Path | None = None) -> ssl.SSLContext:
    """Trusts the authorities in this file, or else the system's. Reads files.

    From 3.13, Python by default refuses home-made certificates that Go and curl accept.
    """
    context = ssl.create_default_context(cafile=authorities)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


@functools.cache
def system_context() -> ssl.SSLContext:
    """One shared `client_context` with the system's authorities. Do not change it."""
    return client_context()
