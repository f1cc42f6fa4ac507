"""Finding and calling real volume drivers, and counting a cell's mounts on a simulated one."""

import asyncio
import json
import os
import ssl
import tempfile
import threading
from pathlib import Path

import pytest
import trustme

from rep.agent import worlds
from rep.cell.drivers import drivers_on_disk
from rep.executor.volumes import client
from rep.executor.volumes.protocol import DriverError
from rep.executor.volumes.sim import SimDriver
from tests.support.restarts import restartable
from tests.support.simulated import simulated_cell
from tests.support.volume_driver import open_driver, share
from tests.support.work import lrp, sim, task


async def test_every_kind_of_file_leads_to_its_driver_or_says_why_not(tmp_path):
    async with open_driver(tmp_path) as served:
        files = {
            "tcp.spec": f"\ufefftcp://{served.address}\r\nignored",
            "lower.json": json.dumps({"addr": f"http://{served.address}/", "TLSConfig": None}),
            "second.json": "{",
            "second.spec": served.address,
            "empty.spec": "",
            "broken.json": "[]",
            "keyless.json": json.dumps({"Addr": served.address, "TLSConfig": {"CAFile": "/none"}}),
            "notes.txt": "",
        }
        for name, text in files.items():
            (served.paths / name).write_text(text)
        found = await drivers_on_disk([str(tmp_path / "none"), str(served.paths)])
        assert sorted(found.drivers) == ["dirs", "lower", "second", "tcp"]
        assert sorted(found.problems) == ["broken", "empty", "keyless"]
        assert found.problems["empty"].endswith("empty.spec: it names no address")
        assert "TLSConfig" in found.problems["keyless"]
        served.replies["Activate"] = '{"Implements": ["NetworkDriver"]}'
        found = await drivers_on_disk([str(served.paths)])
        assert found.problems["dirs"].endswith("it does not implement VolumeDriver")


async def test_a_driver_is_reached_on_a_socket_and_with_mutual_tls(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(ca := str(tmp_path / "ca"))
    authority.issue_cert("cell").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pair")
    pair = dict.fromkeys(("CertFile", "KeyFile"), str(tmp_path / "pair"))
    with tempfile.TemporaryDirectory() as short:  # A socket's path has about 100 bytes.
        async with (
            open_driver(tmp_path, tls=context, TLSConfig={"CAFile": ca, **pair}) as served,
            open_driver(tmp_path, socket=f"{short}/near.sock"),
        ):
            anonymous = {"Addr": served.address, "TLSConfig": {"CAFile": ca}}
            (served.paths / "anonymous.json").write_text(json.dumps(anonymous))
            found = await drivers_on_disk([str(served.paths), short])
    assert (sorted(found.drivers), list(found.problems)) == (["dirs", "near"], ["anonymous"])


async def test_only_an_error_that_the_driver_calls_safe_is_for_users(tmp_path):
    async with open_driver(tmp_path) as served:
        driver = (await drivers_on_disk([str(served.paths)])).drivers["dirs"]
        assert await driver.mount("v", {"uid": 1}) == served.root.resolve() / "v"
        assert (served.options, await driver.mounted()) == ({"v": {"uid": 1}}, ["v"])
        for reply, safe in (
            (json.dumps({"Err": json.dumps({"SafeDescription": "no share"})}), "no share"),
            ('{"Err": "password=hunter2 refused"}', ""),
            ("<html>", ""),
            ("{}", "the driver gave no path for the mount"),
        ):
            served.replies["Mount"] = reply
            with pytest.raises(DriverError) as raised:
                await driver.mount("v", None)
            assert raised.value.safe == safe


async def test_a_share_that_hangs_is_given_up_and_unmounted(tmp_path, monkeypatch):
    async with open_driver(tmp_path) as served:
        driver = (await drivers_on_disk([str(served.paths)])).drivers["dirs"]
        is_back, realpath = threading.Event(), os.path.realpath

        def hanging(path, **options):
            if path == str(served.root / "v"):
                is_back.wait(60)
            return realpath(path, **options)

        monkeypatch.setattr(os.path, "realpath", hanging)
        monkeypatch.setattr(client, "LOOK_TIMEOUT_S", 0.05)
        try:
            with pytest.raises(DriverError, match="does not answer"):
                await driver.mount("v", None)
        finally:
            is_back.set()
        assert (served.options, served.counts, served.unmatched) == ({"v": None}, {}, [])


@pytest.fixture
def driver(monkeypatch):
    """The driver `dirs`, on the simulated cells that are started afterwards."""
    driver = SimDriver("dirs")
    monkeypatch.setattr(worlds, "no_drivers", driver.find)
    return driver


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("second", "why"),
    [
        (share("w", "/w", driver="nfs"), "Plugin 'nfs' not found in list of known plugins"),
        (share("w", "/w", config="password=hunter2"), "mount_config is not a JSON object"),
        (share("w", "/w", "write"), "unrecognized volume mount mode"),
        (share("w", "/w") | {"shared": None}, "it names no volume"),
        (
            share("w", "/w", driver="rep-volume"),
            "named volumes belong to a cluster, and need `rep up`",
        ),
    ],
)
async def test_a_failed_container_unmounts_its_own_mounts_and_no_others(driver, second, why):
    async with simulated_cell() as cell:
        await cell.post(lrp("web", sim(), volume_mounts=[share("v"), share("w", "/w")]))
        await cell.lrp_is("web", "RUNNING")
        await cell.post(task("t", sim(), volume_mounts=[share("v"), second]))
        await cell.until(lambda: cell.bbs.tasks["t"].rejection_reason)
        assert cell.bbs.tasks["t"].rejection_reason == f"failed to mount volume, errors: {why}"
        await asyncio.sleep(1)
        assert driver.counts == {"v": 1, "w": 1}


@pytest.mark.looptime
async def test_a_mount_that_ends_after_its_task_was_cancelled_is_undone(driver, monkeypatch):
    mount, made = SimDriver.mount, []

    async def slowly(self, name, options):
        await asyncio.sleep(10)
        made.append(name)
        return await mount(self, name, options)

    monkeypatch.setattr(SimDriver, "mount", slowly)
    driver.unique_volume_ids = True
    async with simulated_cell() as cell:
        await cell.post(task("t_1", sim(), volume_mounts=[share("a_b")]))
        await asyncio.sleep(1)
        cell.cell.cancel_task("t_1", cell.cell.logger.session("request.cancel-task"))
        await cell.empty()
        cell.log.lines.clear()
    assert (made, driver.counts) == (["a=b_t=1"], {})


@pytest.mark.looptime
async def test_a_kill_at_any_moment_leaves_one_mount_for_the_container_and_then_none(driver):
    for kill_after_ms in range(0, 44, 4):
        driver.counts["stale"] = 1
        async with restartable(volman_driver_paths="/drivers") as host:
            await host.cell.post(lrp("web", sim(), volume_mounts=[share("v", mode="r")]))
            await asyncio.sleep(kill_after_ms / 1000)
            cell = await host.restart()
            guid = (await cell.lrp_is("web", "RUNNING")).instance_guid
            assert driver.counts == {"v": 1}
            (mount,) = host.container(guid).spec.mounts
            assert (mount.source, mount.writable) == (Path("/var/vcap/data/volumes/dirs/v"), False)
            await asyncio.sleep(1)
            cell.stop(guid)
            await asyncio.sleep(kill_after_ms / 1000)
            cell = await host.restart()
            if cell.executor.find(guid):
                cell.stop(guid)
            await cell.empty()
        assert driver.counts == {}


@pytest.mark.looptime
async def test_a_lone_cell_leaves_a_stock_cells_mounts_alone(driver):
    driver.counts["theirs"] = 1
    async with simulated_cell():
        assert driver.counts == {"theirs": 1}
