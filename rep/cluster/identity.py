"""The certificate authority of `rep up --identity`. Everything here blocks."""

import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import NameOID
from msgspec.structs import replace

from rep.executor.identity.authority import Authority, key_usage
from rep.executor.identity.protocol import IdentityError
from rep.model.cluster_config import ClusterConfig

_LIFE = timedelta(days=3650)
_RENEW_WITHIN = timedelta(days=30)
_PEM = serialization.Encoding.PEM


def with_identity(config: ClusterConfig, state_dir: Path) -> ClusterConfig:
    """The settings with instance identity on. Unless they name an authority, it makes its own.

    Raises `IdentityError`: whoever asks for the feature by its flag does not want to go without.
    """
    directory = state_dir / "identity"
    if not config.instance_identity_cred_dir:
        config = replace(config, instance_identity_cred_dir=str(directory / "credentials"))
    if not (config.instance_identity_ca_path or config.instance_identity_private_key_path):
        config = replace(
            config,
            instance_identity_ca_path=str(directory / "ca.crt"),
            instance_identity_private_key_path=str(directory / "ca.key"),
        )
        if not _is_good(directory):
            _write_authority(directory)
    Authority.load(config)
    shared = Path(config.instance_identity_cred_dir).expanduser().absolute()
    try:
        shared.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        detail = f"instance_identity_cred_dir: cannot write in {shared}: {error.strerror}"
        raise IdentityError(detail) from error
    return replace(config, instance_identity_cred_dir=str(shared))


def _is_good(directory: Path) -> bool:
    with suppress(OSError, ValueError):
        certificate = x509.load_pem_x509_certificate((directory / "ca.crt").read_bytes())
        left = certificate.not_valid_after_utc - datetime.now(UTC)
        return left > _RENEW_WITHIN and (directory / "ca.key").stat().st_size > 0
    return False


def _write_authority(directory: Path) -> None:
    key, now = rsa.generate_private_key(65537, 2048), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "rep up instance identity CA")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(key_usage(ca=True), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pkcs1 = serialization.PrivateFormat.TraditionalOpenSSL
    try:
        directory.mkdir(mode=0o700, exist_ok=True)
        (directory / "ca.crt").unlink(missing_ok=True)  # Written last, it vouches for the key.
        with open(directory / "ca.key", "wb", opener=lambda p, f: os.open(p, f, 0o600)) as file:
            file.write(key.private_bytes(_PEM, pkcs1, serialization.NoEncryption()))
        (directory / "ca.crt").write_bytes(certificate.public_bytes(_PEM))
    except OSError as error:
        raise IdentityError(f"cannot write a CA in {directory}: {error.strerror}") from error
