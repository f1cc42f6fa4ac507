"""Checks the certificates that a configuration names."""

import ssl
from collections.abc import Callable, Iterator, Sequence

from cryptography.x509 import Certificate

from rep.config import tls
from rep.doctor import x509
from rep.doctor.finding import EMBEDDED, CheckFailedError, Finding
from rep.model.config import Address, Config


def check_cell(config: Config) -> Iterator[Finding]:
    """Checks the certificate with which the cell serves, and with which it calls the BBS."""
    if not config.cert_file:
        yield Finding("skip", "none is set, so the listeners speak plain HTTP")
        return
    _load(tls.server_context, config)
    leaf, problems = _issued_by(config, ca="ca_cert_file", cert="cert_file")
    if config.bbs_address:
        # Diego's start and drain scripts call 127.0.0.1.
        names, usages = sorted({config.rep_host, "127.0.0.1"}), ["serverAuth", "clientAuth"]
    else:
        host = Address.parse(config.listen_addr_securable).host
        names, usages = [{"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)], ["serverAuth"]
    problems += x509.names("cert_file", leaf, names)
    problems += x509.usages("cert_file", leaf, usages)
    problems += x509.rsa_key("cert_file", leaf)
    yield from problems or [Finding("ok", f"for {' and '.join(names)}, {_until(leaf)}")]


def check_locket(config: Config) -> Iterator[Finding]:
    """Checks the client certificate for Locket, Diego's registry of live cells."""
    if not config.bbs_address:
        yield EMBEDDED
        return
    keys = tls.locket_keys(config)
    if _files(config, keys) == _files(config, tls.CELL_KEYS):
        yield Finding("skip", "the same files as the cell's")
        return
    _load(tls.locket_context, config)
    ca, cert, _ = keys
    leaf, problems = _issued_by(config, ca=ca, cert=cert)
    problems += x509.usages(cert, leaf, ["clientAuth"])
    yield from problems or [Finding("ok", _until(leaf))]


def check_downloads(config: Config) -> Iterator[Finding]:
    """Checks the authorities and the client certificate for downloads and uploads.

    The certificate's issuer is not checked: a blobstore need not take its clients from the
    authority that issued its own certificate.
    """
    if config.skip_cert_verify:
        yield Finding(
            "warn",
            "skip_cert_verify is on, so anyone on the way can replace a download",
            "Turn it off, and name the blobstore's CA in path_to_ca_certs_for_downloads.",
        )
    _load(tls.transfer_context, config)
    problems: list[Finding] = []
    trusted = ["the system's authorities"]
    for key in ("path_to_ca_certs_for_downloads", "path_to_tls_ca_cert"):
        if getattr(config, key) and (authorities := _read(config, key)):
            trusted.append(key)
            # An old one may stay in a bundle, as long as a good one is there too.
            newest = max(authorities, key=lambda each: each.not_valid_after_utc)
            problems += x509.dates(key, newest)
    detail = f"trusts {' and '.join(trusted)}"
    if config.path_to_tls_cert:
        leaf = _read(config, "path_to_tls_cert")[0]
        problems += x509.dates("path_to_tls_cert", leaf)
        problems += x509.usages("path_to_tls_cert", leaf, ["clientAuth"])
        detail += f"; path_to_tls_cert is {_until(leaf)}"
    yield from problems or [Finding("ok", detail)]


def _load(context: Callable[[Config], ssl.SSLContext], config: Config) -> None:
    """Builds a TLS context as the cell does, which tests that the files load and the keys match."""
    try:
        context(config)
    except tls.TLSError as error:
        fix = "Name PEM files that the cell's user can read, and each certificate's own key."
        raise CheckFailedError(str(error), fix) from error


def _issued_by(config: Config, *, ca: str, cert: str) -> tuple[Certificate, list[Finding]]:
    """Returns the certificate at the key `cert`, and what is wrong with its dates and its chain."""
    chain = _read(config, cert)
    problems = list(x509.dates(cert, chain[0]))
    if not (issuers := x509.path_to(_read(config, ca), chain)):
        problems.append(
            Finding(
                "fail",
                f"{cert} is not issued by {ca}, but by {chain[0].issuer.rfc4514_string()}",
                f"Have Diego's CA issue it, or append the intermediate certificates to {cert}.",
            )
        )
    for issuer in issuers:
        problems += x509.dates(f"{cert}'s issuer, {issuer.subject.rfc4514_string()},", issuer)
    return chain[0], problems


def _read(config: Config, key: str) -> list[Certificate]:
    return x509.read(key, getattr(config, key))


def _files(config: Config, keys: Sequence[str]) -> list[str]:
    return [getattr(config, key) for key in keys]


def _until(certificate: Certificate) -> str:
    return f"valid until {certificate.not_valid_after_utc:%Y-%m-%d}"
