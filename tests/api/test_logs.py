"""`/api/logs`. Simulated containers print nothing, so the tests write to the store for them."""

import base64
import json
import time

from rep.api import logs
from rep.output import stream
from rep.output.envelope import Envelope
from tests.support.cluster import desired_lrp, desired_task, running_cluster
from tests.support.work import sim

START_NS = time.time_ns()


def write(api, guid, text, at_ms=0):
    at_ns = START_NS + at_ms * 10**6
    api.cluster.output.write(Envelope(guid=guid, data=text.encode(), at_ns=at_ns))


def shown(line):
    frame = json.loads(line)
    return frame["name"], frame["index"], base64.b64decode(frame["data"]).decode()


async def read(api, query=""):
    return [shown(line) for line in (await api.get(f"/api/logs?{query}")).splitlines()]


async def start(api, name, instances=1):
    await api.apply(desired_lrp(name, instances))
    return [each["instance_guid"] for each in await api.settled(name)]


async def start_task(api, name):
    await api.call("POST", "/api/tasks", desired_task(name, sim(hold=True)))
    await api.until(f"/api/tasks/{name}", lambda task: task["state"] == "Running")


async def test_lines_are_merged_by_time_and_selected():
    async with running_cluster() as api:
        web0, web1 = await start(api, "web", 2)
        await start_task(api, "job")
        for guid, text, at_ms in (
            (web0, "a\nb", 1),
            (web0, "c\n", 4),
            (web0, "d\n", 900),
            (web1, "e\n", 2),
            ("job", "f\n", 3),
            ("job", "unfinished", 5),
        ):
            write(api, guid, text, at_ms)
        a, e, f, bc, unfinished, d = everything = [
            ("web", 0, "a\n"),
            ("web", 1, "e\n"),
            ("job", None, "f\n"),
            ("web", 0, "bc\n"),
            ("job", None, "unfinished"),
            ("web", 0, "d\n"),
        ]
        assert await read(api) == everything
        assert await read(api, "name=web/1&name=job") == [e, f, unfinished]
        assert await read(api, "name=web/0") == [a, bc, d]
        assert await read(api, f"since={START_NS + 4 * 10**6}") == [bc, unfinished, d]
        assert await read(api, "tail=1") == [e, unfinished, d]
        for query, status in (("name=wbe", 404), ("name=job/0", 404), ("since=-1", 400)):
            assert (await api.request("GET", f"/api/logs?{query}"))[0] == status

        await api.call("DELETE", "/api/lrps/web")
        await api.until("/api/cells", lambda cells: not any(c["instance_count"] for c in cells))
        assert await read(api) == [f, unfinished]
        await start(api, "web")
        assert await read(api, "name=web") == []


async def test_a_follower_gets_new_workloads_and_ends_with_those_it_named():
    async with running_cluster() as api:
        await start_task(api, "job")
        write(api, "job", "past\nhalf")
        async with (
            api.http.get(f"{api.url}/api/logs?follow=1") as of_all,
            api.http.get(f"{api.url}/api/logs?follow=1&name=job") as of_job,
        ):
            assert shown(await of_all.content.readline()) == ("job", None, "past\n")
            [late] = await start(api, "late")
            write(api, late, "new\n")
            assert shown(await of_all.content.readline()) == ("late", 0, "new\n")
            write(api, "job", " a line")
            await api.call("POST", "/api/tasks/job/cancel")
            lines = (await of_job.read()).splitlines()
            assert [shown(line)[2] for line in lines] == ["past\n", "half a line"]
        await api.until("/api/info", lambda _: not api.cluster.output.taps)


async def test_what_is_left_out_is_marked(monkeypatch):
    async with running_cluster() as api:
        guids = await start(api, "web", 3)
        for n, guid in enumerate(guids):
            write(api, guid, f"{n}\n" * 1000, n)
        for limit, value in (("MAX_PAST_CONTAINERS", 2), ("MAX_PAST_BYTES", 6000)):
            with monkeypatch.context() as patch:
                patch.setattr(logs, limit, value)
                (_, _, note), *rest = await read(api)
            assert ("left out" in note, [index for _, index, _ in rest]) == (True, [1, 2])

        monkeypatch.setattr(stream, "MAX_BYTES_BEHIND", 150)
        async with api.http.get(f"{api.url}/api/logs?follow=1&tail=1&name=web/0") as slow:
            await slow.content.readline()
            write(api, guids[0], "lost\n")
            write(api, guids[0], "kept\n")
            heard = [shown(await slow.content.readline())[2] for _ in range(2)]
        assert heard == ["[earlier output was dropped]\n", "kept\n"]
