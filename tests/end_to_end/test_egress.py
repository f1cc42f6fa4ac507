"""Egress rules in real containers. Every server is the test's own, on a bridge of the engine."""

import asyncio
import json
import secrets
import socket
from contextlib import ExitStack, contextmanager
from ipaddress import ip_network

import pytest

from rep.agent.clean import clean
from rep.doctor import run_checks
from rep.doctor.egress import check_egress
from rep.lager.logger import MUTED
from rep.model.config import Config
from tests.support.agent import agent_process, running_agent
from tests.support.cluster import desired_lrp, desired_task, running_cluster
from tests.support.engine import busybox_rootfs, containers_of, docker, leftovers
from tests.support.proxy import egress_settings
from tests.support.stack import stack_image
from tests.support.waiting import eventually
from tests.support.work import lrp, task

# Prints y or n for each PROTOCOL/ADDRESS/PORT. What is not TCP counts if it could be sent.
REACH = """for target; do
    IFS=/ read -r protocol address _ <<<"$target"
    if [ "$protocol" = icmp ]; then
        perl -MSocket -e 'socket(S, AF_INET, SOCK_DGRAM, 1) or die;
            send(S, pack("CCnnn", 8), 0, sockaddr_in(0, inet_aton($ARGV[0]))) or die' "$address"
    else (echo >"/dev/$target"); fi 2>/dev/null && printf y || printf n
done"""
SERVE = """perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => 8080, Listen => 5);
$SIG{PIPE} = "IGNORE"; print {$s->accept} "hello" while 1'"""


def bash(script, *args):
    return {"run": {"path": "bash", "args": ["-c", script, "bash", *args], "user": "root"}}


def doctor(**settings):
    ((_, finding),) = run_checks({"egress": check_egress}, Config(**settings), timeout_s=60)
    return f"{finding.status}: {finding.detail}"


def bridge_address():
    """The address of the engine's machine on the default bridge."""
    (settings,) = json.loads(docker("network", "inspect", "bridge"))[0]["IPAM"]["Config"]
    return settings.get("Gateway") or str(ip_network(settings["Subnet"])[1])


@contextmanager
def second_network():
    """A network with IPv6, and the address of the engine's machine in it."""
    name, prefix = f"rep-test-{secrets.token_hex(4)}", f"fd00:{secrets.token_hex(2)}::"
    docker("network", "create", "--ipv6", f"--subnet={prefix}/64", f"--gateway={prefix}1", name)
    try:
        yield name, f"{prefix}1"
    finally:
        docker("network", "rm", name)


def listen(stack, address, port=0, kind=socket.SOCK_STREAM):
    sock = stack.enter_context(
        socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
    )
    sock.setsockopt(socket.SOL_IP, 15, 1)  # IP_FREEBIND: an IPv6 address takes time to come up.
    sock.bind((address, port))
    if kind == socket.SOCK_STREAM:
        sock.listen()
    return sock.getsockname()[1]


@pytest.mark.docker
@pytest.mark.stack
@pytest.mark.local_engine
async def test_a_container_reaches_only_what_its_rules_name(tmp_path):
    host = bridge_address()
    settings = egress_settings() | {
        "cell_id": f"egress-{secrets.token_hex(4)}",
        "preloaded_root_fs": [f"cflinuxfs4:{stack_image()}"],
    }
    with ExitStack() as stack:
        network, host6 = stack.enter_context(second_network())
        named, other = listen(stack, host), listen(stack, host)
        udp, other_udp = (listen(stack, host, kind=socket.SOCK_DGRAM) for _ in range(2))
        named6, other6 = listen(stack, host6), listen(stack, host6)
        rules = [
            {"protocol": "tcp", "destinations": [f"{host}-{host}"], "ports": [named], "log": True},
            {"protocol": "tcp", "destinations": [host], "ports": [other + 65536]},
            {"protocol": "tcp", "destinations": [f"127.0.0.1, {host6}/128"], "ports": [named6]},
            {"protocol": "udp", "destinations": [host], "port_range": {"start": udp, "end": udp}},
            {"protocol": "icmp", "destinations": [host], "icmp_info": {"type": 8, "code": -1}},
            {"protocol": "icmpv6", "destinations": [host6], "icmp_info": {"type": 128, "code": 0}},
            {"protocol": "all", "destinations": ["127.0.0.0/8", "::1"]},
        ]
        targets = [f"tcp/{host}/{named}", f"tcp/{host}/{other}", f"udp/{host}/{udp}"]
        targets += [f"udp/{host}/{other_udp}", f"icmp/{host}/"]

        def inside(script, *args):
            return docker("exec", container, "bash", "-c", script, "bash", *args)

        try:
            async with agent_process("docker", tmp_path, **settings) as agent:
                app = lrp(
                    "web",
                    bash(f"{REACH}; echo .; {SERVE}", *targets),
                    ports=[8080],
                    egress_rules=rules,
                )
                await agent.post(app)
                done = await agent.run(task("closed", bash(REACH, *targets)))
                assert await agent.output("closed") == "nnnnn", done
                await agent.printed("web", ".")
                assert await agent.output("web") == "ynyny.\n"
                actual = await agent.lrp_is("web", "RUNNING")
                agent.process.kill()

            def reply():
                with socket.create_connection(("127.0.0.1", actual["ports"][0]["host_port"])) as s:
                    return s.recv(5)

            assert await eventually(reply) == b"hello"
            names = containers_of(settings["cell_id"])
            (container,) = (name for name in names if name.endswith(actual["instance_guid"]))
            assert "Permission denied" in inside("/usr/sbin/iptables -F 2>&1 || true")
            capabilities = int(inside("grep CapBnd /proc/self/status").split()[1], 16)
            assert capabilities & (1 << 12 | 1 << 13) == 0  # NET_ADMIN and NET_RAW.

            async with agent_process("docker", tmp_path, check_log=False, **settings) as agent:
                docker("network", "connect", network, container)
                await eventually(lambda: inside(REACH, f"tcp/{host6}/{named6}") == "y")
                assert inside(REACH, *targets, f"tcp/{host6}/{other6}") == "ynynyn"
                now = await agent.lrp_is("web", "RUNNING")
                assert now["instance_guid"] == actual["instance_guid"]
                agent.process.kill()
        finally:
            await clean(tmp_path / "state", MUTED)
    assert not leftovers(settings["cell_id"])


@pytest.mark.docker
async def test_with_a_helper_that_does_not_work_no_process_runs(tmp_path):
    (tar := tmp_path / "helper.tar").write_bytes(busybox_rootfs())
    settings = {"egress_default": "deny", "egress_helper_image": str(tar)}
    found = await asyncio.to_thread(doctor, **settings)
    settings["egress_helper_image"] = "builtin"
    assert found.startswith("fail")
    assert "iptables-restore: not found" in found
    async with running_agent("docker", tmp_path, **settings) as agent:
        assert agent.log.find("cannot-enforce-egress-rules")
        record = await agent.run(task("t", {"run": {"path": "true", "user": "vcap"}}))
        assert "cannot set egress rules with egress_helper_image" in str(record)
        await agent.empty()
        assert not agent.log.find("run-step.running")
    assert not leftovers(agent.cell_id)


@pytest.mark.docker
@pytest.mark.stack
@pytest.mark.local_engine
async def test_the_containers_of_a_cluster_reach_each_other_by_name_but_not_its_machine(tmp_path):
    settings = egress_settings() | {"preloaded_root_fs": [f"cflinuxfs4:{stack_image()}"]}
    assert (await asyncio.to_thread(doctor, **settings)).startswith("ok")
    async with running_cluster("docker", cells=2, state_dir=str(tmp_path), **settings) as api:
        await api.apply(desired_lrp("web", 1, bash(SERVE), ports=[8080]))
        (actual,) = await api.settled("web")
        container = docker("ps", "--quiet", f"--filter=name={actual['instance_guid']}")
        networks = json.loads(docker("inspect", container))[0]["NetworkSettings"]["Networks"]
        (ours,) = (each for name, each in networks.items() if name != "bridge")
        host = str(ip_network(f"{ours['IPAddress']}/{ours['IPPrefixLen']}", strict=False)[1])
        with ExitStack() as stack:
            others = f"tcp/{host}/{listen(stack, host)}", f"tcp/{actual['instance_address']}/8080"
            await api.run(desired_task("client", bash(REACH, "tcp/web/8080", *others)))
        assert await api.get("/api/output/client") == "ynn"


async def test_process_refuses_deny_by_name_and_needs_nothing_for_allow(tmp_path):
    rules = [{"protocol": "all", "destinations": ["127.0.0.1"]}]
    work = task("t", {"run": {"path": "true", "user": "vcap"}}, egress_rules=rules)
    async with running_agent("process", tmp_path / "allow") as agent:
        assert (await agent.run(work))["state"] == "Completed"
        assert not agent.log.find("unsupported-feature")
    async with running_agent("process", tmp_path / "deny", egress_default="deny") as agent:
        assert "the process backend has no egress rules" in str(await agent.run(work))
    found = await asyncio.to_thread(doctor, backend="process", egress_default="deny")
    assert found == "fail: the process backend has no egress rules"


def test_the_doctor_warns_only_a_joined_cell_of_allow():
    files = dict.fromkeys(("ca_cert_file", "cert_file", "key_file"), "unread")
    assert doctor(bbs_address="https://127.0.0.1:1", **files).startswith("warn: egress_default")
    assert doctor().startswith("skip")
