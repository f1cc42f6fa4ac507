"""Diego's own cfdot and auctioneer against `rep up --tls`."""

import asyncio
import json
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count

import aiohttp
import pytest

from tests.diego.harness.cfdot import Cfdot
from tests.diego.harness.cluster import ClusterCertificates, running_cluster
from tests.diego.harness.programs import Program, diego_program, output_of, reserved_port
from tests.support.agent import REP
from tests.support.waiting import eventually
from tests.support.work import ROOTFS, sh, sim

SIZES = {"domain": "d", "rootfs": ROOTFS, "memory_mb": 32, "disk_mb": 64}


def task(guid, action, **fields):
    return {"task_guid": guid, **SIZES, "action": action, **fields}


def lrp(guid, action, instances, **fields):
    tags = {"source_id": {"static": guid}}
    named = {"process_guid": guid, "instances": instances, "metric_tags": tags}
    return {**named, **SIZES, "action": action, **fields}


def cfdot_for(cluster):
    cfdot = Cfdot(bbs_url="", locket_address="", certificates=ClusterCertificates(cluster.exports))
    cfdot.environment = cluster.environment
    return cfdot


async def running(cfdot, guid, instances):
    async def probe():
        found = await cfdot("actual-lrps", "--process-guid", guid)
        return [each["state"] for each in found] == ["RUNNING"] * instances and [found]

    return (await eventually(probe, timeout_s=120, interval_s=0.3))[0]


@asynccontextmanager
async def watching(cfdot, directory, command, provoke):
    """Gives the events so far. Only an event, made by `provoke`, shows that it has subscribed."""
    numbers = count()

    def events():
        return [json.loads(line) for line in program.logs[-1].read_bytes().split(b"\n")[:-1]]

    async def subscribed():
        await cfdot.desire(provoke(f"probe-{next(numbers)}"))
        return events()

    argv = [diego_program("cfdot"), command]
    program = Program(command, argv, directory, ready=subscribed, env=cfdot.environment)
    try:
        await program.start()
        yield lambda: [event for event in events() if "probe-" not in json.dumps(event)]
    finally:
        await program.stop()


async def test_cfdot_runs_watches_and_deletes_a_task(tmp_path):
    async with running_cluster(tmp_path, "--backend", "docker") as cluster:
        cfdot = cfdot_for(cluster)
        async with watching(
            cfdot, tmp_path, "task-events", lambda guid: task(guid, sh("true"))
        ) as events:
            await cfdot.desire(task("t", sh("printf 42 > /tmp/out"), result_file="/tmp/out"))
            done = await cfdot.task("t", "Completed")
            assert (done["failed"], done["result"]) == (False, "42")
            assert done in await cfdot("tasks", "--domain", "d")
            await cfdot("delete-task", "t")
            await eventually(lambda: len(events()) == 5)
        changes = [event["data"]["after"]["state"] for event in events()[1:-1]]
        assert (events()[0]["type"], events()[-1]["type"]) == ("task_created", "task_removed")
        assert changes == ["Running", "Completed", "Resolving"]
        with pytest.raises(AssertionError, match="Type 13: ResourceNotFound"):
            await cfdot("task", "t")

        await cfdot.desire(task("endless", sh("exec sleep 600")))
        await cfdot.task("endless", "Running")
        await cfdot("cancel-task", "endless")
        assert (await cfdot.task("endless", "Completed"))["failure_reason"] == "task was cancelled"


async def test_cfdot_desires_lists_watches_scales_and_deletes_an_lrp(tmp_path):
    web = lrp("web", sh("exec sleep 600"), 2, ports=[8080], routes={"mine": {"a": [1]}})
    async with running_cluster(tmp_path, "--backend", "docker") as cluster:
        cfdot = cfdot_for(cluster)
        cells = [cell["cell_id"] for cell in await cfdot("cells")]
        assert sorted(cells) == sorted(cluster.urls["rep_urls"])
        await cfdot("set-domain", "d")
        assert await cfdot("domains") == ["d"]
        async with watching(
            cfdot, tmp_path, "lrp-events", lambda guid: lrp(guid, sh("true"), 0, domain="other")
        ) as events:
            await cfdot.desire(web)
            first, _ = await running(cfdot, "web", 2)
            assert first["ports"][0]["container_port"] == 8080
            (desired,) = await cfdot("desired-lrps", "--domain", "d")
            assert (desired["routes"], desired["metrics_guid"]) == (web["routes"], "web")
            (info,) = await cfdot("desired-lrp-scheduling-infos", "--domain", "d")
            assert (info["instances"], info["memory_mb"]) == (2, 32)
            assert {"instance": first} in await cfdot("actual-lrp-groups")
            assert await cfdot("actual-lrp-groups-for-guid", "web", "-i", "0") == [
                {"instance": first}
            ]
            (state,) = await cfdot("cell-state", first["cell_id"])
            assert first["instance_guid"] in [each["instance_guid"] for each in state["LRPs"]]

            await cfdot("update-desired-lrp", "web", {"instances": 1})
            assert await running(cfdot, "web", 1) == [first]
            await cfdot("retire-actual-lrp", "web", "0")

            async def replaced():
                return (await running(cfdot, "web", 1))[0]["instance_guid"] != first[
                    "instance_guid"
                ]

            await eventually(replaced, interval_s=0.3)
            await cfdot("delete-desired-lrp", "web")
            await running(cfdot, "web", 0)

            def seen():
                return Counter(event["type"] for event in events())

            await eventually(
                lambda: seen()["actual_lrp_instance_removed"] == seen()["actual_lrp_removed"] == 3
            )
        assert seen()["actual_lrp_instance_created"] == seen()["actual_lrp_created"] == 3
        assert [kind for kind in seen() if kind.startswith("desired")] == [
            "desired_lrp_created",
            "desired_lrp_changed",
            "desired_lrp_removed",
        ]


async def test_cfdot_takes_lists_and_releases_locks_and_presences(tmp_path):
    async with running_cluster(tmp_path, "--backend", "sim", "--cells", "2") as cluster:
        cfdot = cfdot_for(cluster)
        await cfdot("claim-lock", "-k", "mine", "-o", "me", "-v", "hello", "-t", "600")
        mine = {"key": "mine", "owner": "me", "value": "hello", "type": "lock", "type_code": 1}
        assert await cfdot("locks") == [mine]
        with pytest.raises(AssertionError, match="AlreadyExists desc = lock-collision"):
            await cfdot("claim-lock", "-k", "mine", "-o", "you", "-t", "600")
        await cfdot("release-lock", "-k", "mine", "-o", "me")
        assert await cfdot("locks") == []
        await cfdot("claim-presence", "-k", "guest", "-o", "me", "-t", "600")
        assert [each["key"] for each in await cfdot("presences")] == ["cell-0", "cell-1", "guest"]


async def test_what_cfdot_prints_of_a_fleet_rebuilds_it(tmp_path):
    async def placed(cfdot):
        keys = ("process_guid", "index", "instance_guid", "cell_id", "state")
        return sorted([each[key] for key in keys] for each in await cfdot("actual-lrps"))

    for name in ("first", "second", "snapshot"):
        (tmp_path / name).mkdir()
    async with running_cluster(tmp_path / "first", "--backend", "sim") as cluster:
        cfdot = cfdot_for(cluster)
        await cfdot.desire(lrp("web", sim(hold=True), 7))
        await cfdot.desire(task("t", sim(hold=True)))
        await running(cfdot, "web", 7)
        before = await placed(cfdot), (await cfdot.task("t", "Running"))["cell_id"]
        for command in ("cell-states", "desired-lrp-scheduling-infos"):
            printed = await output_of(diego_program("cfdot"), command, env=cfdot.environment)
            (tmp_path / "snapshot" / f"{command}.json").write_text(printed)
    async with running_cluster(tmp_path / "second", "--snapshot", tmp_path / "snapshot") as cluster:
        cfdot = cfdot_for(cluster)
        assert (await placed(cfdot), (await cfdot.task("t", "Running"))["cell_id"]) == before


async def test_the_real_auctioneer_places_a_simulations_work(tmp_path):
    settings = tmp_path / "auctioneer.json"

    async def is_written():
        return settings.exists()

    with reserved_port() as port:
        flags = ("--tls", "--listen", "127.0.0.1:0", "--state-dir", tmp_path, "--json")
        flags += ("--auctioneer", f"https://127.0.0.1:{port}", "--require", "unplaced=0")
        async with asyncio.TaskGroup() as group:
            report = group.create_task(output_of(*REP, "simulate", "zone-outage", *flags))
            await eventually(is_written)
            argv = [diego_program("auctioneer"), "-config", settings]
            program = Program("auctioneer", argv, tmp_path, ready=is_written)
            try:
                await program.start()
                await report
            finally:
                await program.stop()
    (run,) = json.loads(report.result())["runs"]
    assert run["auctioneer"]["ended_by_silence"] == run["auctioneer"]["late_offers"] == 0
    reasons = {each["reason"] for each in run["placement_failures"]["reasons"]}
    assert reasons == {"insufficient resources: memory"}


async def test_the_real_auctioneer_places_work_on_a_simulated_fleet(tmp_path):
    async with AsyncExitStack() as stack:
        auctioneer = stack.enter_context(reserved_port())
        flags = ("--backend", "sim", "--cells", "100")
        cluster = await stack.enter_async_context(
            running_cluster(tmp_path, *flags, "--auctioneer", f"https://127.0.0.1:{auctioneer}")
        )
        cfdot = cfdot_for(cluster)
        await cfdot.desire(lrp("early", sim(hold=True), 1))

        async def holds_its_lock():
            return [each["key"] for each in await cfdot("locks")] == ["auctioneer"]

        argv = [diego_program("auctioneer"), "-config", cluster.urls["auctioneer_config"]]
        program = Program("auctioneer", argv, tmp_path, ready=holds_its_lock)
        stack.push_async_callback(program.stop)
        await program.start()
        await running(cfdot, "early", 1)

        await cfdot.desire(lrp("web", sim(hold=True), 1000))
        placed = await running(cfdot, "web", 1000)
        assert set(Counter(each["cell_id"] for each in placed).values()) == {10}

        await cfdot.desire(task("t", sim()))
        assert not (await cfdot.task("t", "Completed"))["failed"]

        await cfdot.desire(lrp("huge", sim(), 1, memory_mb=10**8))
        await cfdot.desire(task("tagged", sim(), placement_tags=["gpu"]))

        async def refusals():
            (huge,), (tagged,) = (
                await cfdot("actual-lrps", "-p", "huge"),
                await cfdot("task", "tagged"),
            )
            found = huge.get("placement_error"), tagged["rejection_reason"]
            return all(found) and found

        assert await eventually(refusals, interval_s=0.3) == (
            "insufficient resources: memory",
            'found no compatible cell with placement tag "gpu"',
        )

        leaving = placed[0]["cell_id"]
        http = await stack.enter_async_context(aiohttp.ClientSession(raise_for_status=True))
        await http.post(f"{cluster.urls['api_url']}/api/cells/{leaving}/evacuate")

        async def moved():
            return not await cfdot("actual-lrps", "--cell-id", leaving)

        await eventually(moved, interval_s=0.3)
        await running(cfdot, "web", 1000)
