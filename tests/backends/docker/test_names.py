"""Names on a real engine: who sees them, what a change leaves alone, and what a restart mends."""

import asyncio
import sys
import time
import uuid
from unittest import mock

import pytest

from rep.backends.docker.engine import Engine, EngineError
from rep.backends.docker.rescuers import Rescuers
from rep.backends.docker.threads import Threads
from rep.backends.protocol import BackendError, Owner
from tests.backends.docker.released import create_as_released
from tests.backends.workloads import Captured, box, finish, script
from tests.support.engine import docker, make_docker_backend, networks_of

pytestmark = pytest.mark.docker

ECHO = "exec nc -ll -p 7000 -e cat"
# One connection, which prints `line N` for as long as both ends keep it.
CHAT = "while echo line $((n += 1)); do sleep 0.02; done | nc {} 7000"
# An agent that dies once it has paused and disconnected a container.
DOOMED = """
import asyncio, os, sys
from pathlib import Path
from rep.backends.docker.engine import Engine
from rep.backends.docker.names import Names
from rep.backends.docker.rescuers import Rescuers
from rep.backends.docker.threads import Threads

async def main(uuid, container, directory):
    engine = Engine(None, threads := Threads())
    await engine.ping()
    names = Names(engine, uuid, Rescuers(threads, Path(directory)))
    names._connect = lambda *_: os.kill(os.getpid(), 9)
    await names.assign("db", container, ["new"])

asyncio.run(main(*sys.argv[1:]))
"""


async def addresses(client, name):
    asked = script(f"nslookup -type=a {name}", id=f"ask-{uuid.uuid4().hex}")
    _, output = await finish(client, asked)
    lines = output.stdout.decode().partition("Name:")[2].splitlines()
    return {line.split()[1] for line in lines if line.startswith("Address:")}


async def goes_on(chat):
    await chat.shows(f"line {chat.stdout.count(b'line') + 5}\n".encode())


@pytest.mark.usefixtures("_patient_close")
async def test_names_change_under_open_connections(connect, owner, remote, tmp_path):
    backend = await connect(endpoint=remote.endpoint)
    early = await backend.create(box("early", naming="client"))
    assert networks_of(owner.uuid) == []
    released = await create_as_released(backend, box("released"))
    db = await backend.create(box("db", ports=(7000,), naming="server"))
    published = docker("port", db.id)
    await db.run(script(ECHO), Captured())
    assert await addresses(early, "db") == set()

    await db.set_names(["db", "db.apps.internal"])
    await released.set_names(["old", "db"])
    (address,) = await addresses(early, "DB.apps.internal")
    assert await addresses(early, "db") == {address, *await addresses(db, "old")} != {address}

    stranger = make_docker_backend(Owner(owner.cell_id, str(uuid.uuid4())), tmp_path)
    await stranger.prepare()
    try:
        outsider = await stranger.create(box("outsider", naming="server"))
        assert await addresses(outsider, "db") == set()
    finally:
        await stranger.destroy("outsider")
        await stranger.close()

    await early.run(script(CHAT.format("db.apps.internal")), chat := Captured())
    await goes_on(chat)
    began_s = time.monotonic()
    await db.set_names([])
    assert time.monotonic() - began_s > 1, "a client that has just dialled must get its answer"
    await early.set_names(["caller"])
    await goes_on(chat)
    assert address not in await addresses(early, "db")
    assert docker("port", db.id) == published

    # What an agent leaves that is killed in the middle of a change.
    await backend.close()
    (network,) = networks_of(owner.uuid)
    docker("pause", db.id)
    docker("network", "disconnect", network, db.id)
    successor = await connect()
    await (await successor.lookup("db")).set_names(["again"])
    early = await successor.lookup("early")
    await early.run(script("attaches"), chat := Captured())
    assert await addresses(early, "again") == {address}
    await goes_on(chat)

    for handle in await successor.handles():
        await successor.destroy(handle)
    docker("network", "rm", network)  # As a prune does.
    await (await successor.create(box("new", naming="server"))).set_names(["new"])
    await successor.destroy("new")
    assert networks_of(owner.uuid) == [network]
    await successor.close()
    assert networks_of(owner.uuid) == []


async def test_a_change_is_finished_though_its_agent_is_killed(backend, owner, tmp_path):
    db = await backend.create(box("db", naming="server"))
    await db.set_names(["old"])
    before = await addresses(db, "old")
    command = sys.executable, "-c", DOOMED, owner.uuid, db.id, tmp_path
    assert await (await asyncio.create_subprocess_exec(*command)).wait() == -9
    await Rescuers(Threads(), tmp_path).wait()
    assert status_of(db) == "running"
    assert await addresses(db, "new") == before != set()


async def test_an_engine_with_no_subnet_left_still_runs_the_container(backend):
    call = Engine.call

    async def refusing(engine, method, path, *args, **kwargs):
        if path == "/networks/create":
            raise EngineError(400, "all predefined address pools have been fully subnetted")
        return await call(engine, method, path, *args, **kwargs)

    with mock.patch.object(Engine, "call", refusing):
        web = await backend.create(box(naming="server"))
        with pytest.raises(BackendError, match="fully subnetted"):
            await web.set_names(["web"])

    # A change outlives its caller, or the container would stay paused.
    change = asyncio.create_task(web.set_names(["web"]))
    while not change.done() and "paused" not in await asyncio.to_thread(status_of, web):
        pass
    change.cancel()
    await asyncio.wait([change])
    await web.set_names(["web"])
    assert len(await addresses(web, "web")) == 1

    with mock.patch("rep.backends.docker.container._DRAIN_S", 600):
        await asyncio.wait_for(web.set_names([]), 60)  # Nobody has called it, so nothing drains.


def status_of(container):
    return docker("inspect", "--format", "{{.State.Status}}", container.id)
