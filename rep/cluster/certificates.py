"""The certificates of `rep up --tls`. Everything here blocks."""

import datetime
import ipaddress
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from rep.config.tls import TLSError

_NAMES = ("localhost", "127.0.0.1", "::1", "*.service.cf.internal", "*.cell.service.cf.internal")
_LIFE = datetime.timedelta(days=825)
_RENEW_WITHIN = datetime.timedelta(days=30)
_PEM = serialization.Encoding.PEM


def ensure_certificates(directory: Path, hosts: Iterable[str]) -> dict[str, str]:
    """Issues certificates unless good ones exist. Gives the files, by configuration key.

    One certificate serves servers and clients alike. The authority's key is thrown away, so
    trusting it vouches for nothing else.
    """
    ca, cert, key = (directory / name for name in ("ca.crt", "rep.crt", "rep.key"))
    names = [_general_name(host) for host in dict.fromkeys((*_NAMES, *hosts))]
    try:
        if not (ca.exists() and key.exists() and _is_good(cert, names)):
            directory.mkdir(mode=0o700, exist_ok=True)
            cert.unlink(missing_ok=True)  # Written last, it vouches for the other two.
            for path, data in zip((ca, key, cert), _issue(names), strict=True):
                with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as f:
                    f.write(data)
    except OSError as error:
        raise TLSError(f"cannot write certificates in {directory}: {error.strerror}") from error
    return {"ca_cert_file": str(ca), "cert_file": str(cert), "key_file": str(key)}


def _general_name(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(host))
    return x509.DNSName(host.encode("idna").decode())


def _is_good(path: Path, names: list[x509.GeneralName]) -> bool:
    try:
        cert = x509.load_pem_x509_certificate(path.read_bytes())
        has = cert.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (FileNotFoundError, ValueError, x509.ExtensionNotFound):
        return False
    left = cert.not_valid_after_utc - datetime.datetime.now(datetime.UTC)
    return left > _RENEW_WITHIN and all(name in has for name in names)


def _issue(names: list[x509.GeneralName]) -> tuple[bytes, bytes, bytes]:
    """A new authority, key and certificate. RSA, as Diego's TLS 1.2 suites take nothing else."""
    ca_key, key = (rsa.generate_private_key(65537, 2048) for _ in range(2))
    now = datetime.datetime.now(datetime.UTC)

    def draft(name: str, subject_key: rsa.RSAPrivateKey, *, ca: bool) -> x509.CertificateBuilder:
        public = subject_key.public_key()
        usage = x509.KeyUsage(
            digital_signature=not ca,
            content_commitment=False,
            key_encipherment=not ca,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=ca,
            crl_sign=ca,
            encipher_only=False,
            decipher_only=False,
        )
        authority = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(_name(name))
            .issuer_name(_name("rep up CA"))
            .public_key(public)
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(days=1))
            .not_valid_after(now + _LIFE - datetime.timedelta(days=1))
            .add_extension(x509.BasicConstraints(ca=ca, path_length=None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(authority, critical=False)
        )

    both = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    leaf = (
        draft("rep up", key, ca=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage(both), critical=False)
    )
    return (
        draft("rep up CA", ca_key, ca=True).sign(ca_key, hashes.SHA256()).public_bytes(_PEM),
        key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        leaf.sign(ca_key, hashes.SHA256()).public_bytes(_PEM),
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
