"""The settings of a cell with the container proxy or with egress rules, and the proxy's client."""

import asyncio
import http.client
import socket
import ssl
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.conftest import in_ci
from tests.support.identity import identity_settings
from tests.support.stack import stack_image
from tests.support.waiting import eventually


def envoy_directory():
    """Where the extra `envoy` has put the program. Else the test is skipped, or fails in CI."""
    if not (package := find_spec("envoy")):
        (pytest.fail if in_ci() else pytest.skip)("needs Envoy: `make envoy` installs it")
    return Path(package.submodule_search_locations[0], "_bin")


def proxy_settings(directory):
    """Real Envoy, and the instance identity that it needs. Its CA is `identity.crt` there."""
    return identity_settings(directory) | {
        "enable_container_proxy": True,
        "container_proxy_path": str(envoy_directory()),
        "container_proxy_config_path": str(directory / "proxy"),
        "sidecar_root_fs_path": stack_image(),
        "envoy_config_reload_duration": "1s",
    }


def egress_settings():
    return {"egress_default": "deny", "egress_helper_image": stack_image()}


class Router:
    """A TLS client that checks the instance's name, as Gorouter does."""

    def __init__(self, ca_file, address, client=None):
        self.address = address
        self.tls = ssl.create_default_context(cafile=ca_file)
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self.tls.set_alpn_protocols(["http/1.1"])
        if client:
            client.configure_cert(self.tls)

    def connect(self, name):
        return self.tls.wrap_socket(
            socket.create_connection(self.address, timeout=30), server_hostname=name
        )

    def get(self, name, connection=None, *, path="/"):
        """The page and the server's certificate, or else the error's text and None."""
        try:
            with connection or self.connect(name) as peer:
                certificate = peer.getpeercert() | {"alpn": peer.selected_alpn_protocol()}
                peer.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
                with http.client.HTTPResponse(peer) as reply:
                    reply.begin()
                    return reply.read().decode(), certificate
        except OSError as error:
            return str(error), None

    async def until(self, name, done):
        async def probe():
            page, certificate = await asyncio.to_thread(self.get, name)
            return done(page, certificate) and (page, certificate)

        return await eventually(probe, interval_s=0.1)
