"""Connects to a TLS server one step at a time, to tell which step fails. A client would not."""

import socket
import ssl
from contextlib import suppress

from rep.base.errors import describe
from rep.doctor.finding import CheckFailedError
from rep.model.config import Address

TIMEOUT_S = 3.0
_REJECTION_WAIT_S = 0.5
_WRONG_NAME = (62, 64)  # OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and _IP_ADDRESS_MISMATCH.


def resolve(host: str, *, fix: str) -> list[str]:
    """Returns a host's addresses, or fails the check with that fix."""
    try:
        return sorted({str(found[4][0]) for found in socket.getaddrinfo(host, None)})
    except (OSError, UnicodeError) as error:
        raise CheckFailedError(f"{host} does not resolve: {_why(error)}", fix) from error


def dial(
    address: Address, context: ssl.SSLContext, *, key: str, ca: str, cert: str, name: str = ""
) -> None:
    """Resolves, connects and shakes hands. Raises `CheckFailedError` at the step that fails.

    `key`, `ca` and `cert` are the keys of the configuration that a fix would change. `name` is
    the one that the server's certificate must have, if it is not the address's host.
    """
    resolve(address.host, fix=f"Correct {key}, or add that name to DNS or to /etc/hosts.")
    try:
        sock = socket.create_connection(address, TIMEOUT_S)
    except OSError as error:
        fix = f"Check {key}, that the server is running, and any firewall on the way."
        raise CheckFailedError(f"cannot connect to {address}: {_why(error)}", fix) from error
    try:
        with sock, context.wrap_socket(sock, server_hostname=name or address.host) as secured:
            # In TLS 1.3 a server judges the client's certificate after the handshake.
            secured.settimeout(_REJECTION_WAIT_S)
            with suppress(TimeoutError):
                if not secured.recv(1):
                    raise ConnectionResetError("it hung up")
    except ssl.SSLCertVerificationError as error:
        fix = f"Put the CA that issued it in {ca}, or have it renewed if it has expired."
        if error.verify_code in _WRONG_NAME:
            fix = f"In {key}, use a name that the certificate is for."
            if name:
                fix = f"Check {key}, and give that server a certificate for the name {name}."
        detail = f"cannot trust the certificate of {address}: {error.verify_message.rstrip('.')}"
        raise CheckFailedError(detail, fix) from error
    except OSError as error:
        if isinstance(error, ConnectionError | ssl.SSLEOFError) or "alert" in _why(error):
            detail = f"{address} does not accept {cert}: {_why(error)}"
            fix = "Use a current client certificate from the CA that this server trusts."
        else:
            detail = f"no TLS handshake with {address}: {_why(error)}"
            fix = f"Check that {key} names the server's TLS port."
        raise CheckFailedError(detail, fix) from error


def _why(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer in {TIMEOUT_S:g}s"
    if isinstance(error, ssl.SSLError) and error.reason:
        return error.reason.lower().replace("_", " ")
    return getattr(error, "strerror", None) or describe(error)
