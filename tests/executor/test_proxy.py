"""The container proxy and egress rules on a simulated machine, in virtual time."""

import asyncio
import functools
import json

import pytest

from rep.backends.docker import iptables
from rep.backends.sim.container import SimContainer
from rep.base.virtual import VirtualLoop
from rep.executor.extensions.egress import MAX_ENTRIES
from rep.executor.proxied import memory_of
from rep.executor.proxy import opening
from rep.executor.proxy.files import SimProxyFiles
from rep.lager.logger import MUTED
from rep.model.attachments import EgressRule, ICMPInfo, PortRange
from rep.model.auction import LRPUpdate
from rep.model.config import Config, Pause
from rep.model.proxy import admin_port, listeners
from rep.model.records import InternalRoute, TaskState
from rep.simulation.generate.actions import run
from rep.simulation.generate.joined import open_stage
from tests.support.logs import CapturedLog

ON = {"instance_identity_cred_dir": "/credentials", "enable_container_proxy": True}
CHECKED = {"check_definition": {"checks": [{"tcp_check": {"port": 8080}}]}}
MB = 2**20


def staged(test):
    """Runs a test in virtual time, with a stage as its first argument."""

    @functools.wraps(test)
    def wrapper(stage, **more):
        async def play():
            config = Config(backend="sim", log_vocabulary="2026")
            async with open_stage(config, seed=1, sink=CapturedLog()) as opened:
                await test(opened, **more)
                await opened.empty()
                await opened.terminate()

        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(play())

    return wrapper


@pytest.fixture
def stage():
    """A placeholder, which `staged` replaces."""


@pytest.fixture
def served(monkeypatch):
    """Gives the names in one of a container's certificates."""
    files = SimProxyFiles()
    monkeypatch.setattr(opening, "SimProxyFiles", lambda: files)

    def names(guid, kind="id"):
        (secret,) = json.loads(files.files[guid][f"sds-{kind}-cert-and-key.yaml"])["resources"]
        return secret["tls_certificate"]["certificate_chain"]["inline_string"].split()

    return names


async def instance(stage, **definition):
    """The record of a running instance, and its processes."""
    guid = (await stage.app_is(stage.app(run(), **definition))).instance_guid
    record = stage.cell.executor.find(guid)
    (container,) = (each[guid] for each in stage.machine.containers.values())
    return record, container.processes


def test_ports_are_given_out_as_in_diego():
    ports = [61001, 8080, 2222]
    assert listeners(ports) == [(61001, 61002), (8080, 61003), (8080, 61443), (2222, 61004)]
    assert admin_port(ports) == 61005
    assert [port for _, port in listeners(range(1, 445))][-3:] == [61442, 61444, 61445]
    with pytest.raises(ValueError, match="port 61443 is reserved for container networking"):
        admin_port([61443])
    with pytest.raises(ValueError, match="no ports available"):
        admin_port(range(1, 4533))


@staged
async def test_every_instance_pays_for_the_proxy_and_only_one_with_ports_gets_it(stage):
    await stage.start(**ON)
    proxied, processes = await instance(stage)
    portless, others = await instance(stage, ports=[])
    unlimited, _ = await instance(stage, memory_mb=0)
    await stage.task_is(stage.task(run(hold="1")), TaskState.RUNNING)
    assert ("proxy" in processes, "proxy" in others) == (True, False)
    ledger = stage.cell.executor.ledger
    assert ledger.total.memory_mb - ledger.available.memory_mb == 288 + 288 + 0 + 256
    assert memory_of(proxied, 144 * MB) == (128 * MB, 256 * MB)
    assert memory_of(portless, 144 * MB) == (144 * MB, 288 * MB)
    assert memory_of(unlimited, 144 * MB) == (144 * MB, 0)
    (container,) = (each[proxied.guid] for each in stage.machine.containers.values())
    assert (container.spec.memory_bytes, container.spec.ports) == (288 * MB, (8080, 61001))
    first, second = stage.bbs.actuals[proxied.item.process_guid][0].ports
    assert first.host_port == second.host_port != first.host_tls_proxy_port != 0
    assert (second.container_tls_proxy_port, second.host_tls_proxy_port) == (61443, 0)
    stage.bbs.cancel_task(next(iter(stage.bbs.tasks)))


@pytest.mark.parametrize("killed", [False, True])
@staged
async def test_the_guid_goes_and_the_app_is_stopped_only_after_the_reload(stage, served, killed):
    await stage.start(**ON, envoy_config_reload_duration=Pause(20))
    routes = {"internal-router": [{"hostname": "a.apps.internal"}]}
    record, processes = await instance(stage, routes=routes, **CHECKED)
    guid, action, envoy = record.guid, processes["action"], processes["proxy"]
    assert (served(guid), served(guid, "c2c")) == ([guid], [guid, "a.apps.internal"])
    stage.bbs.remove_lrp(record.item.process_guid)
    await stage.until(lambda: guid not in served(guid))
    assert served(guid, "c2c") == ["stopping.invalid", "a.apps.internal"]
    await asyncio.sleep(10)
    if killed:
        await stage.kill()
        await stage.start()
    await asyncio.sleep(9)
    assert (action.ended, served(guid)) == (False, ["stopping.invalid"])
    await asyncio.sleep(1.5)
    assert (action.ended, envoy.ended) == (True, False)


@pytest.mark.parametrize(
    ("process", "status", "reason", "after_s"),
    [
        ("proxy", 3, "PROXY: Exited with status 3", 0),
        ("proxy", 0, "PROXY: Exited with status 0", 0),
        ("action", 4, "APP/PROC/WEB: Exited with status 4", 5),
    ],
)
@staged
async def test_the_end_of_either_ends_the_instance(stage, process, status, reason, after_s):
    await stage.start(**ON)
    record, processes = await instance(stage)
    processes[process].end(status)
    began_s = asyncio.get_running_loop().time()
    await stage.until(lambda: record.failed)
    assert record.failure_reason == reason
    assert asyncio.get_running_loop().time() - began_s == pytest.approx(after_s, abs=0.5)


@staged
async def test_a_write_that_fails_is_tried_again_for_half_an_hour(stage, served):
    await stage.start(**ON)
    record, _ = await instance(stage)

    def route(hostname):
        stage.credentials.problem = "full"
        update = LRPUpdate(internal_routes=(InternalRoute(hostname),))
        stage.cell.executor.update(record.guid, update, MUTED)

    route("a")
    await asyncio.sleep(1700)
    stage.credentials.problem = ""
    await stage.until(lambda: "a" in served(record.guid, "c2c"))
    route("b")
    await asyncio.sleep(1820)
    assert record.failure_reason == "cred-manager-runner exited: full"
    stage.credentials.problem = ""


@staged
async def test_its_ports_are_checked(stage, monkeypatch):
    closed = set()

    async def probe(self, probe):
        return "refused" if probe.port in closed else None

    monkeypatch.setattr(SimContainer, "probe", probe)
    await stage.start(**ON, enable_container_proxy_healthcheck=True)
    record, _ = await instance(stage, start_timeout_ms=10_000, **CHECKED)
    closed.add(61443)
    await stage.until(lambda: record.failed)
    assert record.failure_reason.startswith(
        "Instance became unhealthy: instance proxy health check failed"
    )
    actuals = stage.bbs.actuals[record.item.process_guid]
    await stage.until(lambda: actuals[0].crash_count == 2)
    assert "never healthy after 10s: instance proxy failed to start" in actuals[0].crash_reason


@staged
async def test_a_restart_with_it_off_still_looks_after_the_proxies_that_run(stage, served):
    await stage.start(**ON)
    record, _ = await instance(stage)
    await stage.kill()
    await stage.start(enable_container_proxy=False)
    _, processes = await instance(stage)
    assert "proxy" not in processes
    assert stage.bbs.actuals[record.item.process_guid][0].ports[0].host_tls_proxy_port
    stage.bbs.remove_lrp(record.item.process_guid)
    await stage.until(lambda: record.guid not in served(record.guid))


@staged
async def test_deny_ends_the_adopted_containers_that_have_no_rules_and_only_those(stage):
    await stage.start()
    before, _ = await instance(stage)
    await stage.kill()
    await stage.start(egress_default="deny")
    actuals = stage.bbs.actuals[before.item.process_guid]
    await stage.until(lambda: actuals[0].crash_count)
    assert 'egress_default is now "deny"' in actuals[0].crash_reason
    replacement = await stage.app_is(before.item.process_guid)
    await stage.kill()
    await stage.start()
    await asyncio.sleep(60)
    assert (actuals[0].instance_guid, actuals[0].crash_count) == (replacement.instance_guid, 1)


def _many(count):
    return {"egress_rules": [{"protocol": "all", "destinations": [",".join(["::1"] * count)]}]}


@pytest.mark.parametrize(
    ("definition", "said"),
    [
        ({"privileged": True}, "a privileged container could undo its egress rules"),
        (_many(MAX_ENTRIES + 1), "more than 10,000 destinations and ports"),
        (_many(MAX_ENTRIES), ""),
    ],
    ids=["privileged", "too-many", "most"],
)
@staged
async def test_deny_refuses_what_it_cannot_hold(stage, definition, said):
    await stage.start(egress_default="deny", allow_privileged_containers=True)
    actuals = stage.bbs.actuals[stage.app(run(), **definition)]
    await stage.until(lambda: actuals[0].crash_count or actuals[0].state == "RUNNING")
    assert said in actuals[0].crash_reason
    assert bool(said) == bool(actuals[0].crash_reason)


@pytest.mark.parametrize(
    ("fields", "version", "accepted"),
    [
        ({"protocol": "tcp", "ports": (80, 65616)}, 4, ["-p tcp --dport 80:80"]),
        ({"protocol": "udp", "port_range": PortRange(1, 70000)}, 6, ["-p udp --dport 1:65535"]),
        ({"protocol": "icmp", "icmp_info": ICMPInfo(-1, -1)}, 4, ["-p icmp"]),
        ({"protocol": "icmp", "icmp_info": ICMPInfo(3, 4)}, 4, ["-p icmp --icmp-type 3/4"]),
        ({"protocol": "icmp", "icmp_info": ICMPInfo(264, 0)}, 4, []),
        ({"protocol": "icmp", "icmp_info": ICMPInfo(8, 0)}, 6, []),
        ({"protocol": "icmpv6", "icmp_info": ICMPInfo(1, -1)}, 6, ["-p icmpv6 --icmpv6-type 1"]),
    ],
)
def test_a_rule_opens_what_it_names_and_no_more(fields, version, accepted):
    destinations = ("10.0.0.7/24", "fe80::1%eth0\nCOMMIT", "10.0.0.1-ffff::")
    rule = EgressRule(destinations=destinations, **fields)
    lines = iptables.filter_table(version, [rule], [], handle="h").splitlines()
    assert [line for line in lines if line.startswith("-A rule-0")] == [
        f"-A rule-0 {match} -j ACCEPT" for match in accepted
    ]
    span = {4: "10.0.0.0-10.0.0.255", 6: "fe80::1-fe80::1"}[version]
    assert [line for line in lines if line.endswith("rule-0")] == [
        f"-A OUTPUT -m iprange --dst-range {span} -j rule-0"
    ]
