import asyncio
import socket
import ssl

import pytest
from msgspec.structs import replace

from rep.bbs.remote import servers
from rep.bbs.remote.locket import (
    LockCollisionError,
    LocketError,
    LockNotFoundError,
    Resource,
    open_locket,
)

MINE = Resource(key="cell", owner="me", value="{}", type="presence", type_code=2)


async def test_a_key_is_locked_fetched_and_released(diego, locket):
    await locket.lock(MINE, 15, request_id="abc")
    assert diego.locket.calls[0].headers["uuid"] == "abc"
    assert await locket.fetch("cell") == MINE
    await locket.release(MINE)
    with pytest.raises(LockNotFoundError):
        await locket.fetch("cell")


async def test_another_owner_collides(locket):
    await locket.lock(MINE, 15)
    with pytest.raises(LockCollisionError) as caught:
        await locket.lock(replace(MINE, owner="you"), 15)
    assert str(caught.value) == "rpc error: code = AlreadyExists desc = lock-collision"


async def test_a_reset_is_an_error_that_leaves_the_caller_uncancelled(diego, locket):
    await locket.lock(MINE, 15)
    diego.locket.go_down()
    with pytest.raises(LocketError, match="Unavailable"):
        await locket.fetch("cell")
    assert asyncio.current_task().cancelling() == 0
    diego.locket.come_back()
    assert await locket.fetch("cell") == MINE


async def test_a_hung_connection_times_out_and_is_replaced(diego):
    context = diego.certificates.client_context()
    async with open_locket(diego.locket.address, ssl=context, timeout_s=2) as locket:
        await locket.lock(MINE, 15)
        diego.locket.hang()
        with pytest.raises(LocketError, match="DeadlineExceeded"):
            await locket.fetch("cell")
        assert await locket.fetch("cell") == MINE


async def test_a_foreign_certificate_is_refused(diego):
    context = diego.certificates.client_context(diego.certificates.foreign)
    async with open_locket(diego.locket.address, ssl=context, timeout_s=30) as locket:
        with pytest.raises(LocketError, match="Unavailable"):
            await locket.fetch("cell")
    assert diego.locket.calls == []


@pytest.mark.parametrize("address", ["", "locket", "locket:", ":8891"])
async def test_an_address_needs_a_host_and_a_port(address):
    with pytest.raises(LocketError, match="HOST:PORT"):
        async with open_locket(address, ssl=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), timeout_s=1):
            pass


async def test_a_silent_address_does_not_keep_the_others_from_being_asked(diego, monkeypatch):
    port, look_ups = diego.locket.port, []

    async def silence_first(host, *_args, **_kwargs):
        look_ups.append(host)
        return [(0, 0, 0, "", (address, port)) for address in ("127.0.0.2", "127.0.0.1")]

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", silence_first)
    monkeypatch.setattr(servers, "HEAD_START_S", 0.05)
    try:
        silent = socket.create_server(("127.0.0.2", port))  # It never accepts.
    except OSError:
        pytest.skip("there is only one loopback address")
    context = diego.certificates.client_context()
    with silent:
        async with open_locket(f"localhost:{port}", ssl=context, timeout_s=30) as locket:
            await locket.lock(MINE, 15)
            monkeypatch.setattr(servers, "HEAD_START_S", 30)
            assert await locket.fetch("cell") == MINE
    assert look_ups == ["localhost"]
