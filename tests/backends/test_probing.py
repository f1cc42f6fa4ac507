"""A probe's rules, against a server of the test's own."""

import asyncio
import re
import time

import pytest

from rep.backends import probing
from rep.backends.protocol import Probe

OK = b"HTTP/1.1 200 OK\r\n\r\n"


class Server:
    def __init__(self):
        self.requests = []
        self.replies = {}

    async def serve(self, reader, writer):
        self.requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
        if reply := self.replies.get(self.requests[-1].split()[1]):
            writer.write(reply)
        else:
            await reader.read()
        writer.close()

    def redirect(self, path, location):
        self.replies[path] = f"HTTP/1.1 302 Found\r\nlocation: {location}\r\n\r\n".encode()

    async def probe(self, path, timeout_s=30):
        probe = Probe(port=8080, path=path, timeout_s=timeout_s)
        found = await probing.perform(
            probe, probing.from_agent, "127.0.0.1", self.port, [self.port]
        )
        prefix = f"failed to make HTTP request to '{path}' on port 8080: "
        return found and re.sub(r" in \d+ms$", "", found.removeprefix(prefix))


@pytest.fixture
async def server():
    server = Server()
    async with await asyncio.start_server(server.serve, "127.0.0.1", 0) as listener:
        server.port = listener.sockets[0].getsockname()[1]
        yield server


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        (OK, None),
        (b"HTTP/1.0 200\n\n" + bytes(2**20), None),
        (b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK, None),
        (b"HTTP/1.1 204 No Content\r\n\r\n", "received status code 204"),
        (b"HTTP/1.1 302 Found\r\n\r\n", "received status code 302"),
        (b"SSH-2.0\r\n", "connection refused"),
        (b"x" * 2**17, "connection refused"),
    ],
    ids=["ok", "large", "interim", "204", "no location", "not HTTP", "endless line"],
)
async def test_only_200_passes(server, reply, failure):
    server.replies["/"] = reply
    assert await server.probe("/") == failure


@pytest.mark.parametrize(
    ("path", "outcome", "status"),
    [
        (None, ConnectionRefusedError(), 4),
        (None, TimeoutError(), 64),
        ("/", ConnectionRefusedError(), 5),
        ("/", "SSH-2.0", 5),
        ("/", "HTTP/1.1 500 Oops", 6),
        ("/", TimeoutError(), 65),
    ],
)
async def test_a_failure_has_the_exit_status_of_diegos_program(path, outcome, status):
    async def exchange(*_):
        if isinstance(outcome, OSError):
            raise outcome
        return outcome

    probe = Probe(port=80, path=path, timeout_s=1)
    assert (await probing.perform(probe, exchange, "127.0.0.1", 80)).status == status


async def test_the_request_is_diegos_and_a_path_cannot_add_to_it(server):
    server.replies["/a%20b?c=%41%0D%0AX:1"] = OK
    assert await server.probe("a b?c=%41\r\nX:1") is None
    assert server.requests[0].splitlines()[1:] == [
        f"Host: 127.0.0.1:{server.port}",
        "User-Agent: diego-healthcheck",
        "X-Forwarded-Proto: https",
        "Connection: close",
        "",
    ]


async def test_redirects_are_followed_but_not_for_ever(server):
    server.redirect("/a/b", "c?d")
    server.redirect("/a/c?d", f"http://127.0.0.1:{server.port}")
    server.replies["/"] = OK
    assert await server.probe("/a/b") is None
    server.redirect("/", "/")
    assert await server.probe("/") == "received status code 302"
    assert len(server.requests) == 3 + 10


@pytest.mark.parametrize(
    "location",
    ["http://other.test:80/", "//10.0.0.3/", "https://10.0.0.2/", "//10.0.0.2:81/", "//[/"],
)
async def test_a_redirect_never_leaves_the_container(location):
    dialled = []

    async def exchange(address, port, request, timeout_s):
        dialled.append((address, port))
        return f"HTTP/1.1 301 Moved\r\nLocation: {location}\r\n"

    probe = Probe(port=80, path="/", timeout_s=1)
    assert "status code 301" in await probing.perform(probe, exchange, "10.0.0.2", 80, [80])
    assert dialled == [("10.0.0.2", 80)]


async def test_a_silent_server_times_out(server):
    assert await server.probe("/", timeout_s=0.25) == "timed out after 0.25 seconds"


async def test_a_stall_of_the_agent_is_not_a_timeout(server):
    server.replies["/"] = OK
    asyncio.get_running_loop().call_soon(time.sleep, 0.6)
    assert await server.probe("/", timeout_s=0.5) is None
