"""Checks of a single certificate. Each yields a finding only if something is wrong."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.x509 import Certificate
from cryptography.x509.oid import ExtendedKeyUsageOID

from rep.config import tls
from rep.doctor.finding import CheckFailedError, Finding

NEAR_EXPIRY = timedelta(days=30)
_USAGES = {
    "serverAuth": ExtendedKeyUsageOID.SERVER_AUTH,
    "clientAuth": ExtendedKeyUsageOID.CLIENT_AUTH,
}


def read(key: str, path: str) -> list[Certificate]:
    """Reads the certificates in a PEM file. `key` is where the configuration names the file."""
    try:
        pem = tls.read_pem(key, path).encode()
        return x509.load_pem_x509_certificates(pem) if pem.strip() else []
    except tls.TLSError as error:
        fix = "Name a PEM file that the cell's user can read."
        raise CheckFailedError(str(error), fix) from error
    except ValueError as error:
        detail = f"{key}: {path} holds a malformed certificate"
        raise CheckFailedError(detail, "Issue it again.") from error


def path_to(authorities: Sequence[Certificate], chain: Sequence[Certificate]) -> list[Certificate]:
    """Returns the issuers from the first of `chain` up to an authority, or none if it has none."""
    first, *others = chain
    # During a rotation, one key may have an old and a new certificate.
    for authority in sorted(authorities, key=lambda each: each.not_valid_after_utc, reverse=True):
        if authority == first or _issued(first, by=authority):
            return [authority]
    for issuer in others:
        if _issued(first, by=issuer):
            rest = path_to(authorities, [issuer, *(each for each in others if each != issuer)])
            return [issuer, *rest] if rest else []
    return []


def _issued(certificate: Certificate, *, by: Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(by)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def dates(label: str, certificate: Certificate) -> Iterator[Finding]:
    """Checks that the certificate is valid now, and is not about to expire."""
    now = datetime.now(UTC)
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if now < start:
        detail = f"{label} is not valid until {start:%Y-%m-%d %H:%M} UTC"
        yield Finding("fail", detail, "Check this machine's clock.")
    elif now > end:
        yield Finding("fail", f"{label} expired on {end:%Y-%m-%d}", "Renew it.")
    elif now > end - NEAR_EXPIRY:
        yield Finding("warn", f"{label} expires on {end:%Y-%m-%d}", "Renew it before then.")


def usages(label: str, certificate: Certificate, needed: Sequence[str]) -> Iterator[Finding]:
    """Checks that the certificate allows the extended key usages that are needed."""
    try:
        allowed = certificate.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
    except x509.ExtensionNotFound:
        return  # Then every use is allowed.
    if missing := [usage for usage in needed if _USAGES[usage] not in allowed]:
        yield Finding(
            "fail",
            f"{label} lacks the key usage {' and '.join(missing)}",
            f"Issue it again with extendedKeyUsage = {', '.join(needed)}.",
        )


def names(label: str, certificate: Certificate, needed: Sequence[str]) -> Iterator[Finding]:
    """Checks the alternative names. Diego is written in Go, which ignores the common name."""
    try:
        listed = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        listed = x509.SubjectAlternativeName([])
    hosts = [name.lower() for name in listed.get_values_for_type(x509.DNSName)]
    addresses = [str(each) for each in listed.get_values_for_type(x509.IPAddress)]
    for name in needed:
        if is_address := _is_address(name):
            covered = name in addresses
        else:
            covered = name.lower() in hosts or f"*.{name.lower().partition('.')[2]}" in hosts
        if not covered:
            yield Finding(
                "fail",
                f"{label} is not for {name}, but for {', '.join(hosts + addresses) or 'no name'}",
                f"Issue it again with {'IP' if is_address else 'DNS'}:{name} in subjectAltName.",
            )


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True


def rsa_key(label: str, certificate: Certificate) -> Iterator[Finding]:
    if not isinstance(certificate.public_key(), RSAPublicKey):
        yield Finding(
            "warn",
            f"{label} has no RSA key, so a Diego peer can call it only over TLS 1.3",
            "If any peer is held to TLS 1.2, issue it again with an RSA key.",
        )
