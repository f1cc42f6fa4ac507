"""Names in `rep up`, as a user meets them."""

import asyncio
import re
import subprocess
import sys

import pytest

from tests.end_to_end.conftest import BRISK
from tests.end_to_end.test_up import config_file
from tests.support.agent import REP
from tests.support.cluster import cluster_process, desired_lrp, desired_task, running_cluster
from tests.support.engine import docker, docker_exec, networks_of
from tests.support.stack import stack_image
from tests.support.waiting import eventually
from tests.support.work import env, sh

# Answers with its VERSION on TCP and UDP port 7000. Its readiness port is open unless /tmp/off is.
SERVER = r"""
use IO::Socket::INET;
my @listening = (Listen => 99, ReuseAddr => 1);
my $udp = IO::Socket::INET->new(LocalPort => 7000, Proto => "udp");
my $tcp = IO::Socket::INET->new(LocalPort => 7000, @listening);
if (!fork) {
    $udp->send("udp $ENV{VERSION}\n") while defined $udp->recv(my $got, 99);
}
if (!fork) {
    for (my $ready; ; select undef, undef, undef, 0.02) {
        $ready = -e "/tmp/off" ? undef
            : $ready || IO::Socket::INET->new(LocalPort => 7001, Blocking => 0, @listening);
        $ready and $ready->accept;
    }
}
$SIG{PIPE} = "IGNORE";
while (my $peer = $tcp->accept) { print $peer "tcp $ENV{VERSION}\n" }
"""
ASK = """
cat </dev/tcp/db/7000
exec 3<>/dev/udp/db.apps.internal/7000 && echo >&3 && head -n 1 <&3
"""


def run(path, *args):
    return {"run": {"path": path, "args": args, "user": "vcap"}}


def db(version, instances=1, **fields):
    checks = {"readiness_checks": [{"tcp_check": {"port": 7001, "interval_ms": 100}}]}
    return desired_lrp(
        "db",
        instances,
        run("perl", "-e", SERVER),
        rootfs=f"docker:///{stack_image().replace(':', '#')}",
        env=env(VERSION=version),
        check_definition=checks,
        **fields,
    )


async def rep(api, *args, **options):
    command = [*REP, *map(str, args), "--api", api.url]
    return await asyncio.to_thread(
        subprocess.run, command, capture_output=True, text=True, **options
    )


def container_of(guid):
    return docker("ps", "--quiet", "--filter", f"label=rep.handle={guid}")


@pytest.mark.docker
@pytest.mark.stack
async def test_a_name_through_readiness_a_rollout_scaling_and_a_kill(tmp_path, monkeypatch):
    monkeypatch.setenv("REP_UNHEALTHY_MONITORING_INTERVAL", "100ms")
    flags, rootfs = config_file(tmp_path, "docker", 2), db(1)["rootfs"]

    async def inside(container, script):
        return await asyncio.to_thread(docker_exec, container, "bash", "-c", script)

    async def leads_to(name, count):
        async def does():
            found = await inside(client, f"getent ahostsv4 {name}. || true")
            return found.count("STREAM") == count

        await eventually(does, interval_s=0.1)

    async with cluster_process(tmp_path, *flags) as api:
        waits = run("bash", "-c", f"echo up; until getent ahostsv4 db.; do sleep 0.1; done; {ASK}")
        await api.call("POST", "/api/tasks", desired_task("first", waits, rootfs=rootfs))
        await api.until("/api/output/first", bool)
        await api.apply(db(1))
        await api.get("/api/tasks/first?wait=1")
        assert (await api.get("/api/output/first")).endswith("tcp 1\nudp 1\n")

        await api.call("POST", "/api/tasks", desired_task("idle", sh("sleep 600"), rootfs=rootfs))
        (old,) = await api.settled("db")
        await api.until("/api/tasks/idle", lambda _: container_of("idle"))
        client, server = container_of("idle"), container_of(old["instance_guid"])
        owner = docker("inspect", "--format", '{{index .Config.Labels "rep.owner"}}', client)
        await leads_to("db", 1)
        await inside(server, "touch /tmp/off")
        await leads_to("db", 0)
        await inside(server, "rm /tmp/off")
        await leads_to("db", 1)

        routes = {"internal-router": [{"hostname": "store.apps.internal"}]}
        await api.apply(db(1, routes=routes))
        await leads_to("store", 1)
        assert (await api.settled("db"))[0]["instance_guid"] == old["instance_guid"]

        await api.apply(db(2, instances=2, routes=routes))
        await leads_to("store", 2)
        await eventually(lambda: not container_of(old["instance_guid"]))
        await leads_to("store", 2)
        api.process.kill()

    assert await inside(client, ASK) == "tcp 2\nudp 2"

    async with cluster_process(tmp_path, *flags) as api:
        await api.apply(db(2, instances=1))
        await leads_to("store", 0)
        await leads_to("db", 1)
        assert len(networks_of(owner)) == 1
        api.process.kill()

    subprocess.run([*REP, "clean", "--state-dir", tmp_path / "state"], check=True)
    assert networks_of(owner) == []


async def test_ps_shows_a_port_that_speaks_no_http_and_process_refuses_names(tmp_path, monkeypatch):
    monkeypatch.setattr("rep.api.addresses._ANSWER_S", 30)
    serve = (
        "import os, socket, sys\n"
        "server = socket.create_server(('127.0.0.1', int(os.environ['CF_INSTANCE_PORT'])))\n"
        "while peer := server.accept()[0]:\n"
        "    if asked := peer.recv(99):\n"
        "        print(asked.split()[0].decode(), flush=True); peer.send(sys.argv[1].encode())\n"
        "    peer.close()"
    )
    async with running_cluster("process", state_dir=str(tmp_path), cells=1, **BRISK) as api:
        for name, port, says in (("web", 80, "HTTP/1.0 200"), ("raw", 81, "?"), ("pg", 5432, "?")):
            checks = {"checks": [{"tcp_check": {"port": port}}]}
            action = run(sys.executable, "-c", serve, says)
            await api.apply(desired_lrp(name, 1, action, ports=[port], check_definition=checks))
        shown = (await rep(api, "ps")).stdout
        assert re.search(r"^web .* http://web\.localhost:\d+$", shown, re.MULTILINE), shown
        for name in ("raw", "pg"):
            port = (await api.settled(name))[0]["ports"][0]["host_port"]
            assert re.search(rf"^{name} .* 127\.0\.0\.1:{port}$", shown, re.MULTILINE), shown
        rows = await api.get("/api/workloads?identify=1")
        assert not any("names" in row for row in rows)
        assert await api.until("/api/output/raw", bool) == "OPTIONS\n"
        assert await api.get("/api/output/pg") == ""

        refused = await rep(api, "apply", "-", input="{name: a, command: x, internal_routes: b}")
        assert "internal_routes: the process backend has no names" in refused.stderr
        routes = {"internal-router": [{"hostname": "b.apps.internal"}]}
        await api.apply(desired_lrp("a", 1, sh("sleep 600"), routes=routes))
        assert "internal routes have no effect" in await api.get("/api/output/a?verbose=1")


async def test_the_short_key_gives_names_on_sim():
    async with running_cluster() as api:
        text = "{name: web, command: x, internal_routes: [Shop, cache.example., shop]}"
        assert (await rep(api, "apply", "-", input=text)).returncode == 0
        (row,), view = await api.get("/api/workloads"), await api.get("/api/lrps/web")
        routes = view["desired"]["routes"]["internal-router"]
        assert routes == [{"hostname": "shop.apps.internal"}, {"hostname": "cache.example"}]
        own = ["web", "web.apps.internal"]
        assert (
            row["names"] == view["names"] == [*own, "shop", "shop.apps.internal", "cache.example"]
        )
        refused = await rep(api, "apply", "-", input=text.replace("Shop", "a b"))
        assert 'internal_routes: "a b" is not a host name' in refused.stderr
