"""Probes from the agent, and from inside where the engine is on another machine."""

import asyncio
import copy
import json
import os
import re

import pytest

from rep.backends import probing
from rep.backends.docker import locality
from rep.backends.protocol import Mount, Probe
from tests.backends.workloads import Captured, box, finish, program, script, stdout_of
from tests.support.engine import docker
from tests.support.waiting import eventually

pytestmark = pytest.mark.docker

SERVERS = r"""
mkdir -p www/cgi-bin www/dir && cd www && echo ok >dir/index.html
write() { printf '#!/bin/sh\n%s\n' "$2" >"$1"; }
write cgi-bin/slow 'exec sleep 600'
write cgi-bin/away 'printf "Status: 302 Found\r\nLocation: http://127.0.0.1:8081/dir/\r\n\r\n"'
write hints 'printf "HTTP/1.1 103 Hints\r\nA: b\r\n\r\nHTTP/1.1 200 OK\r\n\r\n"; cat'
chmod +x cgi-bin/* hints
httpd -p 8080 && httpd -p 127.0.0.1:8081 && exec nc -ll -p 8083 -e ./hints
"""


@pytest.fixture(params=[pytest.param("local", marks=pytest.mark.local_engine), "remote"])
def is_remote(request):
    return request.param == "remote"


@pytest.fixture
async def backend(connect, is_remote, remote):
    return await connect(endpoint=remote.endpoint if is_remote else None)


async def test_a_probe_reaches_the_app_and_nothing_else(backend, is_remote, monkeypatch):
    from_agent, dialled = probing.from_agent, set()

    def spy(address, *rest):
        assert not is_remote
        dialled.add(address)
        return from_agent(address, *rest)

    async def probe(port, path=None, timeout_s=30):
        found = await container.probe(Probe(port=port, path=path, timeout_s=timeout_s))
        return found and re.sub(r" in \d+ms$", "", found.rpartition(": ")[2])

    async def is_up():
        return not await probe(8083)

    monkeypatch.setattr(probing, "from_agent", spy)
    container = await backend.create(box(ports=(8080, 8081, 8082)))
    await container.run(script(SERVERS), Captured())
    await eventually(is_up)
    assert await probe(8080) is None
    assert await probe(8080, "/dir") is None  # Redirected to /dir/.
    assert await probe(8083, "/") is None
    assert await probe(8080, "/missing") == "received status code 404"
    assert await probe(8080, "/cgi-bin/away") == "received status code 302"
    assert await probe(8080, "/cgi-bin/slow", 0.3) == "timed out after 0.30 seconds"
    for port in (8081, 8082):  # Both are published. One is bound to loopback, the other unbound.
        assert await probe(port) == await probe(port, "/") == "connection refused"
    assert dialled == (set() if is_remote else {container.network.container_address})

    abandoned = asyncio.create_task(probe(8080, "/cgi-bin/slow?abandoned", 600))

    async def is_waiting():
        return (await stdout_of(container, program("ps", id="ps"))).count(b"sleep 600") == 2

    await eventually(is_waiting)
    abandoned.cancel()
    await asyncio.wait([abandoned])
    assert await probe(8080) is None
    assert b"probe" not in await stdout_of(
        container, program("ls", "/.rep/run", id="ls", user="root")
    )


@pytest.mark.local_engine
async def test_an_address_is_dialled_only_if_it_is_surely_the_containers(connect, monkeypatch):
    container = await (await connect()).create(box())
    (inspected,) = json.loads(docker("inspect", container.id))
    facts = (await container.link.ask(f"show {locality.FACTS}")).lines
    address = locality.own_address(facts)
    assert address == container.network.container_address
    assert locality.is_next_door(inspected, address, facts)

    # Another machine's engine reports the same address, and a pid that means something else here.
    elsewhere = {**inspected, "State": {"Pid": os.getpid()}}
    assert not locality.is_next_door(elsewhere, address, facts)
    routed = copy.deepcopy(inspected)
    routed["NetworkSettings"]["Networks"]["bridge"]["Gateway"] = "192.0.2.1"
    assert not locality.is_next_door(routed, address, facts)
    assert not locality.is_next_door(inspected, address, [*facts, "1"])

    namespace = locality._network_namespace
    moved = {"self": inspected["State"]["Pid"]}
    monkeypatch.setattr(locality, "_network_namespace", lambda pid: namespace(moved.get(pid, pid)))
    assert not locality.is_next_door(inspected, address, facts)


async def test_a_system_directory_is_mounted_without_a_write_beside_it(
    backend, is_remote, tmp_path
):
    source = tmp_path / "etc" / "certs"
    source.mkdir(parents=True)
    (source / "ca.crt").write_text("trusted")
    for directory in (source, source.parent):
        os.utime(directory, (0, 0))
    container = await backend.create(box(mounts=(Mount(source, "/etc/certs", foreign=True),)))
    assert await stdout_of(container, program("cat", "/etc/certs/ca.crt")) == b"trusted"
    user = "vcap" if is_remote else "root"  # Root can change a copy.
    assert (await finish(container, program("touch", "/etc/certs/new", user=user)))[0] == 1
    assert source.stat().st_mtime == source.parent.stat().st_mtime == 0
