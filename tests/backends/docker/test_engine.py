"""Engines that fail, sit on another machine, or lose a container."""

import asyncio
import ssl
import threading
import tracemalloc
from dataclasses import replace

import aiohttp
import psutil
import pytest
import trustme

from rep.backends.docker import Endpoint
from rep.backends.docker.endpoint import TLS
from rep.backends.protocol import (
    BackendError,
    BackendUnavailableError,
    ContainerNotFoundError,
    Mount,
    Signal,
)
from tests.backends.docker.proxy import UNREACHABLE_ADDRESS
from tests.backends.workloads import (
    MIB,
    Captured,
    box,
    entry,
    program,
    script,
    stdout_of,
    write_tar,
)
from tests.support.engine import docker, leftovers
from tests.support.engine_proxy import EngineProxy
from tests.support.waiting import eventually

pytestmark = pytest.mark.docker


@pytest.fixture
def dependency(tmp_path):
    source = tmp_path / "cache/entry"
    (source / "www").mkdir(parents=True)
    (source / "www/index.html").write_text("hello")
    (source / "www").chmod(0o777)
    (source / "big").write_bytes(b"x" * 3 * MIB)
    return Mount(source, "/tmp/deps")


async def test_an_outage_loses_and_repeats_nothing(connect, proxy):
    backend = await connect(endpoint=proxy.endpoint)
    container = await backend.create(box())
    output = Captured()
    text = "echo before; until [ -e go ]; do usleep 9000; done; echo during; touch gone; exit 9"
    waiting = asyncio.create_task((await container.run(script(text), output)).wait())
    await output.shows(b"before\n")

    await proxy.cut()
    with pytest.raises(BackendUnavailableError, match=proxy.endpoint.url):
        await backend.ping()
    with pytest.raises(BackendUnavailableError):
        await backend.handles()
    docker(
        "exec", "-w/home/vcap", container.id, "sh", "-c", "touch go; until [ -e gone ]; do :; done"
    )
    starting = asyncio.create_task(stdout_of(container, program("echo", "queued", id="next")))
    await eventually(lambda: proxy.count("/attach") > 3)
    proxy.restore()

    assert await waiting == 9
    assert output.stdout == b"before\nduring\n"
    assert await starting == b"queued\n"


@pytest.mark.parametrize("command", [("kill",), ("rm", "--force", "--volumes")])
async def test_a_container_lost_behind_our_back_fails_the_wait(backend, container, command):
    process = await container.run(program("sleep", "600"), Captured())
    docker(*command, container.id)
    with pytest.raises(ContainerNotFoundError):
        await process.wait()
    with pytest.raises(ContainerNotFoundError):
        await (await backend.lookup("box")).run(program("true"), Captured())
    assert await backend.handles() == ({"box"} if command == ("kill",) else set())
    assert await backend.usage() == {}


async def test_a_container_restarted_behind_our_back_fails_the_wait(container):
    process = await container.run(program("sleep", "600"), Captured())
    docker("restart", "-t0", container.id)
    with pytest.raises(ContainerNotFoundError):
        await process.wait()


async def test_destroy_waits_for_a_create_that_its_caller_left(connect, proxy, owner):
    backend = await connect(endpoint=proxy.endpoint)
    held = proxy.inject("/containers/create", hold=True)
    creating = asyncio.create_task(backend.create(box()))
    await eventually(lambda: held.hits)
    creating.cancel()
    destroying = asyncio.create_task(backend.destroy("box"))
    await backend.handles()  # Time enough for a removal that does not wait.
    held.lift()
    await destroying
    await backend.close()
    assert leftovers(owner.cell_id) == []


async def test_siblings_share_an_engine_but_no_container_and_no_end(connect, proxy, owner):
    first = await connect(endpoint=proxy.endpoint)
    second = first.sibling(replace(owner, uuid="another"))
    await second.prepare()
    assert proxy.count("/version") == 1
    try:
        await first.create(box())
        assert await second.handles() == set()
        container = await second.create(box())
        await first.destroy("box")
        await first.close()
        assert await stdout_of(container, program("echo", "alive")) == b"alive\n"
    finally:
        await second.destroy("box")
        await second.close()


@pytest.mark.local_engine
async def test_a_local_engine_binds_dependencies(backend, dependency):
    container = await backend.create(box(mounts=(dependency,)))
    (dependency.source / "later").write_text("seen")
    assert await stdout_of(container, program("cat", "/tmp/deps/later")) == b"seen"
    assert [path.name for path in dependency.source.parent.iterdir()] == ["entry"]


async def test_an_engine_like_a_macs_gets_copies_and_serves_its_port(connect, remote, dependency):
    backend = await connect(endpoint=remote.endpoint)
    container = await backend.create(box(mounts=(dependency,), ports=(8080,)))
    assert remote.refused_binds == 1  # The probe.
    assert container.network.container_address == UNREACHABLE_ADDRESS

    change = "cd /tmp/deps; stat -c %u www; touch new || touch www/new || echo >> big || echo safe"
    assert await stdout_of(container, script(change)) == b"0\nsafe\n"
    assert (await backend.usage())["box"].disk_bytes < MIB

    output = Captured()
    server = script("httpd -p 8080 && echo up && exec sleep 600", dir="/tmp/deps/www")
    process = await container.run(server, output)
    await output.shows(b"up\n")
    async with aiohttp.request(
        "GET", f"http://127.0.0.1:{container.network.host_ports[8080]}"
    ) as r:
        assert await r.text() == "hello"
    await process.signal(Signal.TERM)
    assert await process.wait() == 143


async def test_an_engine_behind_mutual_tls(connect, tmp_path):
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    ca, client = tmp_path / "ca.pem", tmp_path / "client.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(client)

    async with EngineProxy(ssl=context) as proxy:
        with pytest.raises(BackendUnavailableError, match="certificate"):
            await connect(endpoint=Endpoint(proxy.endpoint.url, TLS()))
        tls = TLS(ca=ca, cert_and_key=(client, client))
        container = await (await connect(endpoint=Endpoint(proxy.endpoint.url, tls))).create(box())
        await container.stream_in(write_tar(tmp_path / "t", entry("f", b"hi")), to="", user="vcap")
        assert await stdout_of(container, program("cat", "f")) == b"hi"


async def test_files_are_written_and_read_as_the_user(container, tmp_path):
    tar = write_tar(tmp_path / "t", entry("f", b"x" * MIB, mode=0o600, uid=77))
    await container.stream_in(tar, to="/opt/new/app/", user="vcap")
    await container.stream_in(tar, to="/tmp/roots", user="root")
    owners = program("stat", "-c%u", "/", "/opt", "/opt/new/app/f", "/tmp/roots/f")
    assert (await stdout_of(container, owners)).split() == [b"0", b"2000", b"2000", b"0"]
    with pytest.raises(BackendError, match=r"cannot unpack into /etc: .*Permission denied"):
        await container.stream_in(tar, to="/etc", user="vcap")
    with pytest.raises(BackendError, match=r"cannot read /tmp/roots/f: .*Permission denied"):
        await container.stream_out("/tmp/roots/f", user="vcap", into=tmp_path / "out")
    with pytest.raises(BackendError, match="cannot read /dev/zero"):
        await container.stream_out("/dev/zero", user="vcap", into=tmp_path / "out")


async def test_archives_do_not_pass_through_memory(container, tmp_path):
    tar = write_tar(tmp_path / "t", entry("f", bytes(80 * MIB)))
    tracemalloc.start()
    try:
        await container.stream_in(tar, to=".", user="vcap")
        await container.stream_out("f", user="vcap", into=tmp_path / "out")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (tmp_path / "out").stat().st_size == 80 * MIB
    assert peak < 8 * MIB


async def test_no_socket_outlives_destroy_and_no_thread_close(connect):
    threads, descriptors = set(threading.enumerate()), psutil.Process().num_fds()
    backend = await connect()
    container = await backend.create(box())
    await container.run(program("sleep", "600"), Captured())
    await container.read("/etc/passwd", limit_bytes=MIB)
    await backend.destroy("box")
    await eventually(lambda: psutil.Process().num_fds() <= descriptors, timeout_s=5)
    await backend.close()
    await eventually(lambda: set(threading.enumerate()) <= threads)
