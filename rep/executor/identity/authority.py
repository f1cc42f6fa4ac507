"""The certificate authority that signs containers' certificates."""

import asyncio
import sys
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from rep.base.errors import describe
from rep.executor.identity.protocol import Credential, IdentityError, Subject, Validity
from rep.model.config import Config

SigningKey = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey

_KEYGEN = str(Path(__file__).with_name("keygen.py"))
_KEYS_AT_ONCE = 2
_KEY_TIMEOUT_S = 60
_MAX_FILE_BYTES = 1 << 20
_MAX_COMMON_NAME = 64
_MAX_VALIDITY_S = 100 * 365 * 86400
_PEM = serialization.Encoding.PEM


class Authority:
    """Issues certificates of the same form as Diego's."""

    def __init__(self, certificate: x509.Certificate, key: SigningKey, validity_s: float) -> None:
        self.certificate = certificate
        self._key = key
        self._validity = timedelta(seconds=min(validity_s, _MAX_VALIDITY_S))
        self._turns = asyncio.Semaphore(_KEYS_AT_ONCE)

    @classmethod
    def load(cls, config: Config) -> Self:
        """Reads the authority that a configuration names. Blocks, and raises `IdentityError`."""
        if config.instance_identity_validity_period < 1:
            raise IdentityError(
                "instance_identity_validity_period: "
                "instance ID validity period needs to be set and positive, and at least 1s"
            )
        try:
            key = _parse_key(_read(config, "instance_identity_private_key_path"))
        except (ValueError, TypeError, UnsupportedAlgorithm) as error:
            raise IdentityError(
                "instance_identity_private_key_path: instance ID key is not PEM-encoded, "
                "has a password, or is neither an RSA nor an ECDSA key"
            ) from error
        try:
            certificate = x509.load_pem_x509_certificate(_read(config, "instance_identity_ca_path"))
            matches = certificate.public_key() == key.public_key()
        except (ValueError, UnsupportedAlgorithm) as error:
            detail = "instance_identity_ca_path: instance ID CA is not PEM-encoded"
            raise IdentityError(detail) from error
        if not matches:
            raise IdentityError(
                "instance_identity_private_key_path is not the key of the first certificate "
                "in instance_identity_ca_path"
            )
        return cls(certificate, key, config.instance_identity_validity_period)

    async def issue(self, subject: Subject) -> Credential:
        """Makes a new key, and a certificate for it that is valid from now."""
        async with self._turns:
            key, public = await _new_key()
        return await self._credential(subject, key, public)

    async def certify(self, pair: Credential, subject: Subject) -> Credential:
        """Makes another certificate for the key of a pair, which is far quicker than `issue`."""
        public = x509.load_pem_x509_certificate(pair.chain).public_key()
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        return await self._credential(subject, pair.key, public.public_bytes(_PEM, form))

    async def _credential(self, subject: Subject, key: bytes, public: bytes) -> Credential:
        try:
            leaf = await asyncio.to_thread(self._sign, subject, public)
        except ValueError as error:
            raise IdentityError(f"cannot make a certificate: {error}") from error
        chain = leaf.public_bytes(_PEM) + self.certificate.public_bytes(_PEM)
        return Credential(chain, key, _validity(leaf))

    def validity_of(self, chain: bytes) -> Validity | None:
        """The validity of a chain that this authority issued. None for anything else."""
        with suppress(ValueError):
            leaf, issuer = x509.load_pem_x509_certificates(chain)
            if issuer == self.certificate:
                return _validity(leaf)
        return None

    def _sign(self, subject: Subject, public_pem: bytes) -> x509.Certificate:
        public = serialization.load_pem_public_key(public_pem)
        assert isinstance(public, rsa.RSAPublicKey)
        # A certificate can hold only ASCII names, and a bad route must not cost it the others.
        hostnames = (name for name in subject.hostnames if name and name.isascii())
        names: list[x509.GeneralName] = [*map(x509.DNSName, (subject.guid, *hostnames))]
        if subject.address:
            names.append(x509.IPAddress(ip_address(subject.address)))
        name, now = _name(subject), datetime.now(UTC)
        both = [ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH]
        builder = (
            x509.CertificateBuilder()
            .subject_name(name)
            .issuer_name(self.certificate.subject)
            .public_key(public)
            .serial_number(uuid.uuid4().int)
            .not_valid_before(now)
            .not_valid_after(now + self._validity)
            .add_extension(key_usage(ca=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage(both), critical=False)
            .add_extension(x509.SubjectAlternativeName(names), critical=not name.rdns)
        )
        with suppress(x509.ExtensionNotFound):
            ours = self.certificate.extensions.get_extension_for_class(x509.SubjectKeyIdentifier)
            issuer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(ours.value)
            builder = builder.add_extension(issuer, critical=False)
        return builder.sign(self._key, hashes.SHA256())


def key_usage(*, ca: bool) -> x509.KeyUsage:
    """What the key of an authority, or of an instance, may be used for."""
    return x509.KeyUsage(
        digital_signature=not ca,
        content_commitment=False,
        key_encipherment=not ca,
        data_encipherment=False,
        key_agreement=not ca,
        key_cert_sign=ca,
        crl_sign=ca,
        encipher_only=False,
        decipher_only=False,
    )


def _name(subject: Subject) -> x509.Name:
    """The units in one set, as Go writes them, and then the guid."""
    units = dict.fromkeys(subject.organizational_units)
    parts = [[x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, unit) for unit in units]]
    if len(subject.guid) <= _MAX_COMMON_NAME:  # Cut short, it could be another container's.
        parts.append([x509.NameAttribute(NameOID.COMMON_NAME, subject.guid)])
    return x509.Name([x509.RelativeDistinguishedName(part) for part in parts if part])


def _validity(leaf: x509.Certificate) -> Validity:
    return Validity(leaf.not_valid_before_utc.timestamp(), leaf.not_valid_after_utc.timestamp())


def _read(config: Config, key: str) -> bytes:
    if not (path := getattr(config, key)):
        raise IdentityError(f"{key}: required with instance_identity_cred_dir")
    try:
        with Path(path).expanduser().open("rb") as file:
            return file.read(_MAX_FILE_BYTES)
    except OSError as error:
        raise IdentityError(f"{key}: cannot read {path}: {error.strerror}") from error


@lru_cache(maxsize=1)  # Checking an RSA key is slow, and a cluster's cells all have the same one.
def _parse_key(pem: bytes) -> SigningKey:
    key = serialization.load_pem_private_key(pem, password=None)
    if not isinstance(key, SigningKey):
        raise TypeError(type(key).__name__)
    return key


async def _new_key() -> tuple[bytes, bytes]:
    """A private key and its public half, in PEM."""
    pipe = asyncio.subprocess.PIPE
    try:
        async with asyncio.timeout(_KEY_TIMEOUT_S):
            # In a session of its own, so that Ctrl-C reaches the agent alone.
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-P", _KEYGEN, stdout=pipe, stderr=pipe, start_new_session=True
            )
            try:
                output, complaint = await process.communicate()
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        process.kill()
                    await process.communicate()
    except OSError as error:
        raise IdentityError(f"cannot make a key: {describe(error)}") from error
    if process.returncode:
        last = complaint.decode(errors="replace").strip().rpartition("\n")[2]
        raise IdentityError(f"cannot make a key: {last or f'status {process.returncode}'}")
    key, begin, public = output.partition(b"-----BEGIN PUBLIC KEY-----")
    return key, begin + public
