"""Checks the proxy's keys, for the cell and for `rep doctor`."""

import os
from ipaddress import ip_address
from pathlib import Path

from rep.base.errors import RepError
from rep.model import proxy
from rep.model.config import Address, Config

FEATURE = "the container proxy"


class ProxyError(RepError):
    """The proxy cannot be switched on."""


def loss_without(config: Config) -> str:
    """What it costs if the proxy cannot be switched on."""
    if config.enable_unproxied_port_mappings:
        return "its instances get no TLS ports"
    return "its instances get no ports at all, as enable_unproxied_port_mappings is off"


def program_directory(config: Config) -> Path:
    """The directory that holds Envoy. Blocks, and raises `ProxyError` if Envoy is not there."""
    if not config.container_proxy_path:
        raise ProxyError("container_proxy_path: required with enable_container_proxy")
    program = Path(config.container_proxy_path).expanduser().absolute() / proxy.PROGRAM
    if not (os.access(program, os.X_OK) and program.is_file()):
        raise ProxyError(f"container_proxy_path: there is no program {program}")
    return program.parent


def glibc_image(config: Config) -> str:
    """The image or the tar that gives Envoy its libraries."""
    stack = config.sidecar_root_fs or config.default_stack
    if not (source := config.sidecar_root_fs_path or config.stacks.get(stack)):
        raise ProxyError(f'sidecar_root_fs: preloaded_root_fs has no stack "{stack}"')
    return source


def files_directory(config: Config) -> tuple[str, str]:
    """The key that says where the proxies' files go, and its value."""
    if config.container_proxy_config_path:
        return "container_proxy_config_path", config.container_proxy_config_path
    return "instance_identity_cred_dir", config.instance_identity_cred_dir


def trusted_authorities(config: Config) -> str:
    """The authorities of clients' certificates, in PEM. Empty if clients need none. Blocks."""
    if not config.container_proxy_require_and_verify_client_certs:
        return ""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    key = "container_proxy_trusted_ca_certs"
    if not config.container_proxy_trusted_ca_certs:
        raise ProxyError(f"{key}: required with container_proxy_require_and_verify_client_certs")
    found: list[x509.Certificate] = []
    for i, text in enumerate(config.container_proxy_trusted_ca_certs):
        try:
            found += x509.load_pem_x509_certificates(text.encode())
        except ValueError as error:
            raise ProxyError(f"{key}[{i}]: must be the text of a certificate, in PEM") from error
    return "".join(each.public_bytes(Encoding.PEM).decode() for each in found)


def check_keys(config: Config) -> None:
    """Raises `ProxyError` for what is wrong with the keys that name no file."""
    if not config.instance_identity_cred_dir:
        raise ProxyError("enable_container_proxy needs instance identity, which is off")
    for text in config.container_proxy_ads_addresses:
        try:
            ip_address(Address.parse(text).host)
        except ValueError as error:
            detail = f'container_proxy_ads_addresses: "{text}" is not IP:PORT'
            raise ProxyError(detail) from error
