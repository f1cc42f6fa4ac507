"""Builds TLS contexts from the files that a configuration names. Every function here blocks."""

import os
import ssl
from pathlib import Path

from msgspec.structs import replace

from rep.base.errors import RepError
from rep.model.config import Config

CELL_KEYS = ("ca_cert_file", "cert_file", "key_file")
_LOCKET_KEYS = ("locket_ca_cert_file", "locket_client_cert_file", "locket_client_key_file")
LOGGREGATOR_KEYS = tuple(f"loggregator.loggregator_{name}_path" for name in ("ca", "cert", "key"))

MAX_PEM_BYTES = 16 * 2**20


class TLSError(RepError):
    """A certificate or key cannot be used. The message names the setting."""


def server_context(config: Config) -> ssl.SSLContext:
    """The context for the cell's listeners, which require a client certificate."""
    context = _mutual(ssl.PROTOCOL_TLS_SERVER, config, *CELL_KEYS)
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def bbs_context(config: Config) -> ssl.SSLContext:
    return _mutual(ssl.PROTOCOL_TLS_CLIENT, config, *CELL_KEYS)


def locket_context(config: Config) -> ssl.SSLContext:
    return _mutual(ssl.PROTOCOL_TLS_CLIENT, config, *locket_keys(config))


def locket_keys(config: Config) -> list[str]:
    """The settings that name Locket's CA, certificate and key. Each defaults to the cell's own."""
    pairs = zip(_LOCKET_KEYS, CELL_KEYS, strict=True)
    return [own if getattr(config, own) else cell for own, cell in pairs]


def loggregator_context(config: Config) -> ssl.SSLContext:
    for key in LOGGREGATOR_KEYS:
        if not _path(config, key):
            raise TLSError(f"{key}: is not set")
    context = _mutual(ssl.PROTOCOL_TLS_CLIENT, config, *LOGGREGATOR_KEYS)
    context.set_alpn_protocols(["h2"])
    return context


def transfer_context(config: Config) -> ssl.SSLContext:
    """The context for downloads and uploads. It trusts the configured CAs and the system's."""
    context = _new(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    for key in ("path_to_ca_certs_for_downloads", "path_to_tls_ca_cert"):
        # BOSH writes an empty file when the operator gives no certificate.
        if getattr(config, key) and (authorities := _read(config, key)).strip():
            _trust(context, config, key, authorities)
    if config.path_to_tls_cert:
        _load_identity(context, config, "path_to_tls_cert", "path_to_tls_key")
    if config.skip_cert_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def callback_context(config: Config) -> ssl.SSLContext:
    """The context for tasks' callbacks: that of transfers, with the cell's own certificates too."""
    context = transfer_context(replace(config, skip_cert_verify=False))
    if config.cert_file:
        _trust(context, config, "ca_cert_file", _read(config, "ca_cert_file"))
        if not config.path_to_tls_cert:
            _load_identity(context, config, "cert_file", "key_file")
    return context


def load_all(config: Config) -> None:
    """Loads every configured certificate, so that a bad file is found before start-up begins."""
    trusted = config.trusted_system_certificates_path
    if trusted and not os.path.isdir(trusted):  # noqa: PTH112 - Path.is_dir can raise.
        raise TLSError(
            f"trusted_system_certificates_path: {trusted} is not a directory. "
            "Copy it from a stock cell, or remove the key"
        )
    if config.cert_file:
        server_context(config)
    if config.bbs_address:
        locket_context(config)
    if (
        config.path_to_ca_certs_for_downloads
        or config.path_to_tls_ca_cert
        or config.path_to_tls_cert
    ):
        transfer_context(config)


def _new(protocol: int) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 it refuses certificates that Go accepts.
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def _mutual(protocol: int, config: Config, ca: str, cert: str, key: str) -> ssl.SSLContext:
    context = _new(protocol)
    _trust(context, config, ca, _read(config, ca))
    _load_identity(context, config, cert, key)
    return context


def _trust(context: ssl.SSLContext, config: Config, key: str, authorities: str) -> None:
    try:
        context.load_verify_locations(cadata=authorities)
    except (ssl.SSLError, ValueError) as error:
        raise TLSError(f"{key}: {_path(config, key)} holds no PEM certificate") from error


def _load_identity(context: ssl.SSLContext, config: Config, cert: str, key: str) -> None:
    for name in (cert, key):
        _read(config, name)  # OpenSSL would not say which of the two it cannot open.
    paths = [Path(_path(config, name)).expanduser() for name in (cert, key)]
    try:
        context.load_cert_chain(paths[0], paths[1], password="")  # Never prompts.
    except ssl.SSLError as error:
        mismatch = error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED")
        why = "do not belong together" if mismatch else "must be PEM, with no passphrase"
        raise TLSError(f"{cert} and {key}: {paths[0]} and {paths[1]} {why}") from error


def _read(config: Config, key: str) -> str:
    return read_pem(key, _path(config, key))


def _path(config: Config, key: str) -> str:
    """The value of a setting, which may be one of those inside `loggregator`."""
    owner = config.loggregator if key in LOGGREGATOR_KEYS else config
    return str(getattr(owner, key.removeprefix("loggregator.loggregator_")))


def read_pem(key: str, path: str) -> str:
    """The text of a PEM file. `key` is the setting that names it."""
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_PEM_BYTES + 1)
    except OSError as error:
        raise TLSError(f"{key}: cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_PEM_BYTES:
        raise TLSError(f"{key}: {path} is over the limit of {MAX_PEM_BYTES // 2**20} MiB")
    return data.decode("ascii", errors="ignore").replace("\r\n", "\n").replace("\r", "\n")
