"""The content of `volume_mounted_files` is never shown, and their paths stay inside."""

import base64
import json

import pytest

from rep.bbs.wire import bridge
from tests.support.cluster import desired_lrp, running_cluster
from tests.support.work import ROOTFS, serial, sim, try_

SECRET = "hunter"


def with_files(*contents):
    files = [{"path": f"db/{n}", "content": each} for n, each in enumerate(contents)]
    action = serial(try_(sim(volume_mounted_files=files)))
    return {"volume_mounted_files": files, "action": action}


async def test_no_listing_diff_event_or_log_has_the_content():
    async with running_cluster(cells=1, log_level="debug", log_vocabulary="2026") as api:
        stream = await api.http.get(f"{api.url}/v1/events.r1")
        shown = [
            await api.apply(desired_lrp("web", **with_files(*contents)))
            for contents in (["hunter1"], ["hunter2"], ["hunter2", "hunter3"])
        ]
        assert "volume_mounted_files[0].content" in json.dumps(shown[1])
        task = {"task_guid": "t", "domain": "d", "rootfs": ROOTFS, **with_files("hunter4")}
        shown.append(await api.run(task))
        for path in ("tasks", "lrps", "lrps/web", "work", "workloads", "timeline/web"):
            shown.append(await api.get(f"/api/{path}"))
        for path in (
            "tasks/list.r2",
            "tasks/list.r3",
            "desired_lrps/list.r2",
            "desired_lrps/list.r3",
        ):
            async with api.http.post(f"{api.url}/v1/{path}") as reply:
                shown.append(await reply.read())
                assert b"db/0" in shown[-1]
        for view in (
            "workloads",
            "workload?kind=lrp&guid=web",
            "workload?kind=task&guid=t",
            "events",
        ):
            shown.append(await api.get(f"/ui/{view}"))
        frame = await stream.content.readuntil(b"\n\n")
        shown.append(base64.b64decode(frame.partition(b"data: ")[2]))
        assert b"db/0" in shown[-1]
        stream.close()
        shown += map(api.served.logs.read, ("cluster", "cell-0"))
        assert SECRET not in repr(shown)

        # A cell fetches a definition by its guid, and needs all of it.
        body = bridge.encode("TaskByGuidRequest", {"task_guid": "t"})
        async with api.http.post(f"{api.url}/v1/tasks/get_by_task_guid.r3", data=body) as reply:
            assert b"hunter4" in await reply.read()


async def test_a_masked_definition_can_be_sent_again(api):
    await api.apply(desired_lrp("web", **with_files("hunter1")))
    masked = (await api.get("/api/lrps/web"))["desired"]
    assert masked["volume_mounted_files"] == [{"path": "db/0", "content": "*REDACTED*"}]
    assert (await api.apply(masked))["outcome"] == "unchanged"


@pytest.mark.parametrize(
    ("paths", "why"),
    [
        ([""], "required"),
        (["/./"], "required"),
        (["../a"], "must stay inside"),
        (["/a/../../b"], "must stay inside"),
        (["a\0"], "NUL"),
        (["n" * 256], "over 255 bytes"),
        (["d/" * 33], "levels deep"),
        (["a", "/a/b"], "conflicts"),
        (["a/b", "a"], "conflicts"),
    ],
)
async def test_a_bad_path_is_refused(api, paths, why):
    files = [{"path": path, "content": SECRET} for path in paths]
    status, reply = await api.request(
        "POST", "/api/lrps", desired_lrp("web", volume_mounted_files=files)
    )
    assert status == 400
    assert f"volume_mounted_files[{len(paths) - 1}].path" in reply["error"]
    assert why in reply["error"]


async def test_a_volumes_options_are_hidden_and_survive_a_round_trip():
    def with_password(password):
        shared = {"volume_id": "v", "mount_config": json.dumps({"password": password})}
        mount = {"driver": "smb", "container_dir": "/v", "mode": "r", "shared": shared}
        return desired_lrp("web", 0, volume_mounts=[mount])

    async with running_cluster(cells=1) as api:
        shown = [await api.apply(with_password(each)) for each in ("hunter1", "hunter2")]
        listed = (await api.get("/api/lrps/web"))["desired"]
        assert SECRET not in repr([shown, listed])
        assert (await api.apply(listed))["outcome"] == "unchanged"
