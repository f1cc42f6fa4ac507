"""What Diego's cell has gained since 2024."""

import asyncio
import os
from types import SimpleNamespace

import pytest

from rep.backends.docker import reports
from rep.backends.docker.config import ADDRESS_LABEL
from rep.backends.sim.container import SimContainer
from rep.base.errors import RepError
from rep.bbs.wire import routes
from rep.executor.environment import network_env
from tests.agent.test_joined import joined
from tests.support.agent import running_agent
from tests.support.blobstore import make_tar
from tests.support.cluster import running_cluster
from tests.support.fake_diego import open_diego, protobuf_reply
from tests.support.simulated import simulated_cell
from tests.support.waiting import eventually
from tests.support.work import lrp, sh, sim, task


@pytest.fixture
async def diego(tmp_path):
    async with open_diego(tmp_path) as diego:
        yield diego


@pytest.mark.parametrize("year", ["2016", "2026"])
async def test_a_failed_tasks_result_is_read_if_it_has_one(tmp_path, year):
    writes = sh('printf why > "$CONTAINER_ROOT/tmp/result"; exit 3')
    async with running_agent("process", tmp_path, log_vocabulary=year) as agent:
        wrote = await agent.run(task("a", writes, result_file="/tmp/result"))
        silent = await agent.run(task("b", sh("exit 3"), result_file="/tmp/result"))
        assert "result" not in await agent.output("b", "verbose=1")
    assert (wrote["failure_reason"], wrote["result"]) == ("LOG: Exited with status 3", "why")
    assert (silent["failure_reason"], silent["result"]) == ("LOG: Exited with status 3", "")
    assert bool(agent.log.find("fetching-container-result")) == (year == "2026")


@pytest.mark.looptime
@pytest.mark.parametrize(("tied", "state"), [(True, "CRASHED"), (False, "RUNNING")])
async def test_a_sidecar_that_succeeds_stops_the_instance_if_so_configured(tied, state):
    async with simulated_cell(sidecar_exit_stops_instance=tied) as cell:
        await cell.post(lrp("web", sim(), sidecars=[{"action": sim(after="5s")}]))
        await cell.lrp_is("web", "RUNNING")
        await asyncio.sleep(20)
        assert cell.bbs.actuals["web"][0].state == state


@pytest.mark.looptime
async def test_a_check_with_no_time_out_gets_the_cells(monkeypatch):
    timeouts, probe = set(), SimContainer.probe

    def noting(self, wanted):
        timeouts.add(wanted.timeout_s)
        return probe(self, wanted)

    monkeypatch.setattr(SimContainer, "probe", noting)
    checks = [{"tcp_check": {"port": 80}}, {"tcp_check": {"port": 80, "connect_timeout_ms": 500}}]
    async with simulated_cell(declarative_healthcheck_default_timeout="7s") as cell:
        await cell.post(lrp("web", sim(), ports=[80], check_definition={"checks": checks}))
        await cell.lrp_is("web", "RUNNING")
    assert timeouts == {7, 0.5}


def test_a_container_with_an_ipv6_address_is_told_it():
    def variables(**addresses):
        inspected = {
            "NetworkSettings": {"Networks": {"bridge": {"IPAddress": "10.0.0.2", **addresses}}},
            "Config": {"Labels": {ADDRESS_LABEL: "127.0.0.1"}},
        }
        return network_env(reports.network(inspected), ())

    assert variables(GlobalIPv6Address="fd00::2")["CF_INSTANCE_INTERNAL_IPV6"] == "fd00::2"
    assert "CF_INSTANCE_INTERNAL_IPV6" not in variables(GlobalIPv6Address="")


async def test_the_presence_has_versions_extra_stacks_annotations_and_the_given_url(
    diego, tmp_path
):
    versioned = make_tar({"./etc/stack-version": b"1.2.3\n"})
    (extra := tmp_path / "extra/nested").mkdir(parents=True)
    for path in (tmp_path / "a.tar", extra / "new.TAR"):
        path.write_bytes(versioned)
    (extra / "b.tar").write_bytes(make_tar({"other": b""}))
    settings = {
        "preloaded_root_fs": [f"a:{tmp_path}/a.tar", "b:builtin"],
        "extra_root_fs_dir": str(tmp_path / "extra"),
        "cell_annotations": {"deployment_guid": "d", "empty": ""},
        "rep_url": "https://cell.test:1",
    }
    async with joined(diego, tmp_path, **settings) as agent:
        presence, state = diego.locket.cells["cell_1"], await agent.get("/state")
    providers = {each.name: each.properties for each in presence.rootfs_provider_list}
    assert (providers["preloaded"], providers["extra"]) == (("a@1.2.3",), ("b", "new@1.2.3"))
    assert list(state["RootFSProviders"]["preloaded"]["set"]) == ["a", "b", "new"]
    assert presence.annotations == {"deployment_guid": "d"}
    assert presence.rep_url == state["rep_url"] == "https://cell.test:1"


async def test_a_field_of_a_newer_bbs_is_named_once(diego, tmp_path):
    async def add_a_field(call):
        if call.name != routes.TASKS.path:
            return None
        return protobuf_reply(bytes.fromhex("1208 120174 0a03f80601"))  # A definition's 111.

    diego.bbs.intercept = add_a_field
    async with joined(diego, tmp_path) as agent:
        await eventually(lambda: len(diego.bbs.calls_to(routes.TASKS)) > 2)
    named = [each["data"]["feature"] for each in agent.log.find("unsupported-feature")]
    assert named == ["field 111 of TaskDefinition"]


async def test_a_field_of_a_newer_client_is_named_once():
    async with running_cluster(cells=1) as api:
        for _ in range(2):
            async with api.http.post(f"{api.url}/v1/tasks/list.r3", data=b"\xf8\x06\x01") as reply:
                assert await reply.read() == b""
        await eventually(lambda: b"field 111" in api.served.logs.read("cluster"))
        assert api.served.logs.read("cluster").count(b"field 111 of TasksRequest") == 1


async def test_a_disk_that_stays_read_only_evacuates_the_cell_and_fails_it(tmp_path, monkeypatch):
    flags, real = [os.ST_RDONLY, 0, os.ST_RDONLY, os.ST_RDONLY], os.statvfs
    (disk := tmp_path / "disk").mkdir()

    def statvfs(path):
        return SimpleNamespace(f_flag=flags.pop(0)) if path == str(disk) else real(path)

    async def run():
        async with running_agent("sim", tmp_path, **settings) as agent:
            await agent.cell.ended.wait()
            assert agent.cell.evacuating.is_set()
            assert len(agent.log.find("not-checking-path")) == 1

    monkeypatch.setattr(os, "statvfs", statvfs)
    settings = {
        "disk_health_check_paths": [str(tmp_path), str(tmp_path / "missing"), str(disk)],
        "disk_health_check_interval": "10ms",
        "disk_health_check_failure_threshold": 2,
    }
    with pytest.raises(RepError, match="disk is read-only"):
        await run()
    assert flags == []


IN_BACKGROUND = {
    "first_healthcheck_in_background": True,
    "garden_healthcheck_command_retry_pause": "10ms",
    "log_vocabulary": "2026",
}


async def test_a_cell_may_listen_while_its_first_check_is_repeated(tmp_path):
    command = {
        "garden_healthcheck_process_path": "/bin/sh",
        "garden_healthcheck_process_args": ["-c", f"test -e {tmp_path}/fixed"],
    }
    async with running_agent("process", tmp_path, **IN_BACKGROUND, **command) as agent:
        await eventually(lambda: len(agent.log.find("initial-healthcheck-failed-retrying")) > 3)
        assert (await agent.request("GET", "/state"))[0] == 503
        (tmp_path / "fixed").touch()
        await eventually(lambda: agent.cell.health.healthy)
        assert (await agent.request("GET", "/state"))[0] == 200


async def test_a_first_check_in_the_background_that_never_passes_ends_the_cell(tmp_path):
    never = {"garden_healthcheck_process_path": "false", "garden_healthcheck_timeout": "300ms"}
    with pytest.raises(RepError, match=r"^the first health check failed: it took longer"):
        async with running_agent("process", tmp_path, **IN_BACKGROUND, **never) as agent:
            await agent.cell.ended.wait()
