"""What `--tls` sets up: two ports, certificates, and the settings of Diego's own programs.

Everything here blocks.
"""

import importlib
import json
import socket
import ssl
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from rep.base.errors import RepError
from rep.config.tls import bbs_context, server_context
from rep.model.cluster_config import ClusterConfig
from rep.model.config import Address
from rep.web.listeners import BACKLOG, ListenError, bind, url_of

USUAL_AUCTIONEER_URL = "https://127.0.0.1:9016"


class TLSSockets(NamedTuple):
    bbs: socket.socket
    """For `/v1` and `/cells`."""
    locket: socket.socket


@dataclass(frozen=True, slots=True, kw_only=True)
class MutualTLS:
    """All that a cluster needs to serve mutual TLS, and that its clients need to call it."""

    sockets: TLSSockets
    url: str
    server: ssl.SSLContext
    locket_server: ssl.SSLContext
    client: ssl.SSLContext
    """For calls to an auctioneer."""
    config: ClusterConfig
    """The cluster's settings, with the files of its certificates."""
    cfdot_env: dict[str, str]
    auctioneer_config: Path
    """The file for the `-config` flag of Diego's auctioneer."""


def listen(stack: ExitStack, key: str, address: str, *, any_address: bool) -> socket.socket:
    """Binds and listens at once, so that an early caller waits and is not refused."""
    sock = stack.enter_context(bind(key, address, any_address=any_address))
    try:
        sock.listen(BACKLOG)
    except OSError as error:
        raise ListenError(f"{key}: cannot listen on {address}: {error.strerror}") from error
    return sock


def bind_tls(stack: ExitStack, config: ClusterConfig) -> TLSSockets:
    # By default any free port: the usual one may be a real Locket's.
    locket = config.listen_locket or str(Address.parse(config.listen_tls)._replace(port=0))
    return TLSSockets(
        listen(stack, "listen_tls", config.listen_tls, any_address=True),
        listen(stack, "listen_locket", locket, any_address=True),
    )


def prepare_tls(sockets: TLSSockets, config: ClusterConfig, directory: Path) -> MutualTLS:
    """Keeps the certificates and `auctioneer.json` in `directory`."""
    from rep.cluster.certificates import ensure_certificates

    importlib.import_module("rep.server.locket")  # gRPC loads slowly, so not on the event loop.
    url, locket_url = (url_of(sock, "https") for sock in sockets)
    locket_address = urlsplit(locket_url).netloc
    hosts = [urlsplit(each).hostname or "" for each in (url, locket_url)]
    files = ensure_certificates(directory.absolute() / "tls", [*hosts, *config.allowed_hosts])
    config = replace(config, **files)
    locket_server = server_context(config)
    locket_server.set_alpn_protocols(["h2"])
    path = directory / "auctioneer.json"
    try:
        path.write_text(json.dumps(_auctioneer_settings(config, url, locket_address), indent=2))
    except OSError as error:
        raise RepError(f"cannot write {path}: {error.strerror}") from error
    return MutualTLS(
        sockets=sockets,
        url=url,
        server=server_context(config),
        locket_server=locket_server,
        client=bbs_context(config),
        config=config,
        cfdot_env={
            "BBS_URL": url,
            "LOCKET_API_LOCATION": locket_address,
            "CA_CERT_FILE": config.ca_cert_file,
            "CLIENT_CERT_FILE": config.cert_file,
            "CLIENT_KEY_FILE": config.key_file,
        },
        auctioneer_config=path,
    )


def _auctioneer_settings(config: ClusterConfig, bbs_url: str, locket: str) -> dict[str, object]:
    """The configuration of Diego's auctioneer, which has no defaults of its own."""
    url = urlsplit(config.auctioneer if config.has_outside_auctioneer else USUAL_AUCTIONEER_URL)
    secure = url.scheme == "https"

    def certificates(*keys: str) -> dict[str, str]:
        files = config.ca_cert_file, config.cert_file, config.key_file
        return dict(zip(keys, files, strict=True))

    return {
        "uuid": "auctioneer-0",
        "listen_address": str(Address(url.hostname or "", url.port or (443 if secure else 80))),
        **(certificates("ca_cert_file", "server_cert_file", "server_key_file") if secure else {}),
        "bbs_address": bbs_url,
        **certificates("bbs_ca_cert_file", "bbs_client_cert_file", "bbs_client_key_file"),
        "rep_require_tls": True,
        **certificates("rep_ca_cert", "rep_client_cert", "rep_client_key"),
        "locket_address": locket,
        **certificates("locket_ca_cert_file", "locket_client_cert_file", "locket_client_key_file"),
        "communication_timeout": "10s",
        "cell_state_timeout": "10s",
        "auction_runner_workers": 1000,
        "starting_container_weight": 0.25,
        "report_interval": "1m",
        "log_level": "info",
    }
