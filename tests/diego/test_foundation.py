"""What Cloud Controller desires, on a joined cell that has all a foundation needs switched on."""

import asyncio
import io
import json
import re
import signal
import tarfile
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from tests.diego.harness.cloud_controller import running_cloud_controller, with_image_layers
from tests.diego.test_doctor import failures
from tests.support.engine import USERS, busybox_rootfs, docker, ensure_image
from tests.support.loggregator import open_receiver
from tests.support.proxy import Router, egress_settings, proxy_settings
from tests.support.stack import stack_image
from tests.support.volume_driver import running_localdriver, share
from tests.support.waiting import eventually
from tests.support.witness import open_witness

PAGE = "staged on cflinuxfs4\n{notes}reached refused\n"


@pytest.fixture
async def around(tmp_path, certificates):
    """What surrounds the cell. Set up before it, so that it is there until the cell has stopped."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        allowed, forbidden = [await enter(open_witness("docker")) for _ in range(2)]
        cc = await enter(running_cloud_controller(certificates, witnesses=(allowed, forbidden)))
        metron = await enter(open_receiver(tmp_path))
        (trusted := tmp_path / "trusted").mkdir()
        settings = {
            **proxy_settings(tmp_path),
            **egress_settings(),
            **await enter(running_localdriver(tmp_path)),
            **certificates.keys("path_to_tls_ca_cert", "path_to_tls_cert", "path_to_tls_key"),
            "loggregator": metron.settings,
            "preloaded_root_fs": [f"cflinuxfs4:{stack_image()}"],
            "trusted_system_certificates_path": str(trusted),
            "enable_unproxied_port_mappings": False,
            "container_metrics_report_interval": "2s",
            "report_interval": "2s",
            "lock_ttl": "2m",  # On a busy machine, a restart may outlast the usual 15 s.
        }
        yield SimpleNamespace(
            cc=cc, metron=metron, allowed=allowed, forbidden=forbidden, settings=settings
        )


def router_to(instance, port, directory):
    """Dials the address that the BBS has for one of the app's ports."""
    (host_port,) = (
        each["host_tls_proxy_port"]
        for each in instance["ports"]
        if each["container_port"] == port and each.get("host_tls_proxy_port")
    )
    return Router(directory / "identity.crt", (instance["address"], host_port))


def ssh_greeting(router, guid):
    with router.connect(guid) as peer:
        return peer.recv(99)


@pytest.mark.parametrize("declarative", [False, True], ids=["actions", "layers-and-checks"])
async def test_from_staging_to_deletion_and_across_kill_9(
    around, plane, start_cell, tmp_path, declarative
):
    cc, metron, cfdot = around.cc, around.metron, plane.cfdot
    cell = await start_cell(
        **around.settings,
        enable_declarative_healthcheck=declarative,
        layering_mode="two-layer" if declarative else "single-layer",
    )
    assert await failures(cell) == {}
    assert (await cfdot("cell-state", cell.id))[0]["VolumeDrivers"] == ["localdriver"]

    async def desire(name, **changes):
        definition = cc.definition(name) | changes
        definition["egress_rules"].append(around.allowed.egress_rule)
        await cfdot.desire(with_image_layers(definition) if declarative else definition)
        return definition

    async def logged(source_id, *line):
        await eventually(lambda: line in metron.logs(source_id))

    async def page_of(instance, path="/"):
        router = router_to(instance, 8080, tmp_path)
        return await asyncio.to_thread(router.get, instance["instance_guid"], path=path)

    # cf push
    staging = await desire("staging-task")
    staged, app = await cc.outcome(staging), staging["log_guid"]
    assert staged["failure_reason"] == "", metron.logs(app)
    assert json.loads(staged["result"])["process_types"] == {"web": "./start"}
    with tarfile.open(fileobj=io.BytesIO(cc.cache)) as cache:
        assert "./final/earlier" in cache.getnames()
    await logged(app, "STG", "OUT", "compiling with the cache, reached refused")
    await logged(app, "STG", "OUT", "Uploading complete")

    bound = {"volume_mounts": [share("notes", driver="localdriver")]}
    web = await desire("web-lrp", **bound)
    task = await desire("run-task", **bound)
    rootfs = busybox_rootfs(files=USERS | {"srv/index.html": b"boxed"})
    image = ensure_image("rep-test-boxed:1.0", rootfs=rootfs)
    boxed = await desire("docker-lrp", rootfs=f"docker:///{image.replace(':', '#')}")
    first, box = [await cfdot.instance(each["process_guid"], "RUNNING") for each in (web, boxed)]

    # Gorouter and cf ssh
    page, certificate = await page_of(first, "/before")
    assert page == PAGE.format(notes="")
    names = {value for part in certificate["subject"] for _, value in part}
    assert names == {first["instance_guid"], *web["certificate_properties"]["organizational_unit"]}
    assert (await page_of(box))[0] == "boxed"
    misrouted, _ = await page_of(first | {"instance_guid": box["instance_guid"]})
    assert "Hostname mismatch" in misrouted
    for instance in (first, box):
        assert not any(each["host_port"] for each in instance["ports"])
        sshd = router_to(instance, 2222, tmp_path), instance["instance_guid"]
        assert b"diego-sshd" in await asyncio.to_thread(ssh_greeting, *sshd)

    # cf logs and cf app
    await logged(app, "APP/PROC/WEB", "OUT", "served /before")
    await logged(app, "APP/TASK/migrate", "ERR", "migrating")
    await logged(app, "CELL", "OUT", "Container became healthy")
    await logged(boxed["log_guid"], "CELL", "OUT", "Container became healthy")
    (line,) = (each for each in metron.of("log", app) if each.log.payload == b"served /before")
    tags = {name: tag["static"] for name, tag in web["metric_tags"].items() if "static" in tag}
    tags |= {"process_instance_id": first["instance_guid"], "instance_id": "0"}
    assert tags.items() <= dict(line.tags).items()

    async def reports_usage(instance, source_id):
        def gauges():
            return [
                each
                for each in metron.gauges("memory")[seen:]
                if dict(each.tags).get("process_instance_id") == instance["instance_guid"]
            ]

        seen = len(metron.gauges("memory"))
        gauge, *_ = await eventually(gauges)
        assert (gauge.source_id, gauge.instance_id) == (source_id, str(instance["index"]))
        metrics = gauge.gauge.metrics
        assert 0 < metrics["memory"].value < metrics["memory_quota"].value == 256 * 2**20

    await reports_usage(first, app)
    await reports_usage(box, boxed["log_guid"])
    await eventually(lambda: 3 in metron.values("ContainerCount"))

    # Without the cell, apps are served and held to their rules, and a task ends.
    instances = await cfdot("actual-lrps")
    await cell.stop(signal.SIGKILL)
    assert (await page_of(first, "/meanwhile"))[0] == PAGE.format(notes="")
    (volume,) = tmp_path.glob("local/_volumes/notes")
    (volume / "go").touch()
    await eventually((volume / "notes").exists)

    await cell.start()
    assert (await cc.outcome(task))["failure_reason"] == ""
    await logged(app, "APP/TASK/migrate", "OUT", "staged on cflinuxfs4, reached refused")
    await logged(app, "APP/PROC/WEB", "OUT", "served /meanwhile")
    await reports_usage(first, app)
    assert (await page_of(first, "/after"))[0] == PAGE.format(notes="migrated\n")
    await logged(app, "APP/PROC/WEB", "OUT", "served /after")
    assert (await page_of(box))[0] == "boxed"
    assert await cfdot("actual-lrps") == instances

    # cf scale
    await cfdot("delete-desired-lrp", boxed["process_guid"])
    await cfdot("update-desired-lrp", web["process_guid"], {"instances": 2})

    async def added():
        found = await cfdot("actual-lrps", "--process-guid", web["process_guid"], "--index", "1")
        return [each for each in found if each["state"] == "RUNNING"]

    (second,) = await eventually(added, interval_s=0.3)
    assert (await page_of(second))[0] == PAGE.format(notes="migrated\n")

    # cf delete
    def left():
        patterns = "credentials/*/*/*", "proxy/*/*/*", "local/_mounts/*"
        return [len(list(tmp_path.glob(pattern))) for pattern in patterns]

    await eventually(lambda: left() == [2, 2, 1])
    await cfdot("delete-desired-lrp", web["process_guid"])
    await eventually(lambda: left() == [0, 0, 0])
    for instance in (first, second, box):
        assert not docker("ps", "-aq", "--filter", f"label=rep.handle={instance['instance_guid']}")
    assert set(around.allowed.visits) == {"staging", "web", "task"}
    assert not around.forbidden.visits
    ignored = set(re.findall(r'"feature":"(.*?)"', "".join(log.read_text() for log in cell.logs)))
    assert ignored == (set() if declarative else {"check_definition"})
