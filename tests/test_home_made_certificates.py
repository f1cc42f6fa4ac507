"""Every TLS client takes a CA that is made as Docker's manual makes one: with no key usage."""

import asyncio
import datetime
import ipaddress
import ssl

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from rep.backends.docker import Endpoint
from rep.backends.docker.endpoint import TLS
from rep.backends.docker.engine import Engine
from rep.backends.docker.threads import Threads
from rep.base.tls import system_context
from rep.bbs.embedded.http_callbacks import HTTPCallbacks
from rep.executor.volumes.client import HTTPDriver
from rep.web.client import Client

PEM = serialization.Encoding.PEM
VERSION = {"ApiVersion": "1.41", "Os": "linux"}


def certificate(name, key, ca_key, extension):
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    subject, issuer = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (name, "ca"))
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    return builder.add_extension(extension, False).sign(ca_key, hashes.SHA256()).public_bytes(PEM)


@pytest.fixture
async def server(aiohttp_server, tmp_path, monkeypatch):
    """Its CA is in `tmp_path`, and also stands for the system's."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    secret = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "server.pem").write_bytes(secret + certificate("server", key, ca_key, address))
    authority = certificate("ca", ca_key, ca_key, x509.BasicConstraints(True, None))
    (tmp_path / "ca.pem").write_bytes(authority)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")

    async def answer(_request):
        return web.json_response(VERSION)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    system_context.cache_clear()
    yield await aiohttp_server(app, ssl=context)
    system_context.cache_clear()


async def test_the_strict_checks_of_python_3_13_refuse_it(server):
    strict = ssl.create_default_context()
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    with pytest.raises(ssl.SSLCertVerificationError, match=r"Authority Key Identifier|key usage"):
        await asyncio.open_connection("127.0.0.1", server.port, ssl=strict)


async def test_the_client_of_the_engine_takes_it(server, tmp_path):
    threads = Threads()
    endpoint = Endpoint(f"tcp://127.0.0.1:{server.port}", TLS(ca=tmp_path / "ca.pem"))
    engine = Engine(endpoint, threads)
    await engine.ping()
    assert await engine.get("/version") == VERSION
    await threads.close()


async def test_the_commands_take_it(server):
    client = Client(f"https://127.0.0.1:{server.port}")
    assert await asyncio.to_thread(client.get, "cells", into=dict) == VERSION


async def test_a_tasks_callback_takes_it(server):
    assert await HTTPCallbacks().post(f"https://127.0.0.1:{server.port}/done", b"{}") == 200


async def test_a_volume_driver_with_no_tls_settings_takes_it(server):
    assert await HTTPDriver(f"https://127.0.0.1:{server.port}").mounted() == []
