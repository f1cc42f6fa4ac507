"""The routes of `/v1` that only Cloud Controller calls."""

from rep.model import gojson
from rep.model.definitions import DesiredLRP
from rep.model.records import Task
from tests.bbs.embedded.harness import lrp, task

DROPLET = {
    "url": "http://blobs.test/droplet",
    "destination_path": "/home/vcap",
    "layer_type": "EXCLUSIVE",
    "media_type": "TGZ",
    "digest_algorithm": "SHA256",
    "digest_value": "ab" * 32,
}
LIFECYCLE = {
    "url": "http://blobs.test/lifecycle",
    "destination_path": "/tmp/lifecycle",
    "layer_type": "SHARED",
    "media_type": "TGZ",
}
LAYERS = {"image_layers": [DROPLET, LIFECYCLE], "legacy_download_user": "vcap"}


def assert_has_no_layers(definition, downloads):
    (droplet,) = downloads.parallel.actions
    assert (droplet.download.from_, droplet.download.user) == (DROPLET["url"], "vcap")
    assert [each.to for each in definition.cached_dependencies] == ["/tmp/lifecycle"]
    assert definition.image_layers == ()


async def test_r2_gives_a_tasks_layers_as_downloads_before_its_action(v1, bbs):
    bbs.desire_task(task(**LAYERS))
    one = await v1.call(
        "tasks/get_by_task_guid.r2", "TaskByGuidRequest", "TaskResponse", task_guid="t"
    )
    listed = await v1.call("tasks/list.r2", "TasksRequest", "TasksResponse")
    assert listed == {"tasks": [one["task"]]}
    old = gojson.convert(one["task"], Task)
    downloads, action = old.action.serial.actions
    assert_has_no_layers(old, downloads)
    assert action == task().action


async def test_r2_gives_an_lrps_layers_as_its_setup(v1, bbs):
    bbs.desire_lrp(lrp(**LAYERS))
    names = "DesiredLRPByProcessGuidRequest", "DesiredLRPResponse"
    one = await v1.call("desired_lrps/get_by_process_guid.r2", *names, process_guid="web")
    listed = await v1.call("desired_lrps/list.r2", "DesiredLRPsRequest", "DesiredLRPsResponse")
    assert listed == {"desired_lrps": [one["desired_lrp"]]}
    old = gojson.convert(one["desired_lrp"], DesiredLRP)
    assert_has_no_layers(old, old.setup)
    absent = await v1.call("desired_lrps/get_by_process_guid.r2", *names, process_guid="no")
    assert absent["error"]["type"] == "ResourceNotFound"


async def test_lrps_are_listed_by_app_and_instances_by_several_processes(v1, bbs):
    for guid in ("a-1", "a-2", "b-1", "c-1"):
        bbs.desire_lrp(lrp(guid))
    names = "DesiredLRPsRequest", "DesiredLRPsResponse"
    listed = await v1.call("desired_lrps/list.r3", *names, app_guids=["a", "c"])
    assert [each["process_guid"] for each in listed["desired_lrps"]] == ["a-1", "a-2", "c-1"]

    call = "actual_lrps/list_by_process_guids", "ActualLRPsByProcessGuidsRequest"
    listed = await v1.call(*call, "ActualLRPsResponse", process_guids=["b-1", "", "a-2", "b-1"])
    assert [each["process_guid"] for each in listed["actual_lrps"]] == ["b-1", "a-2"]
    assert (await v1.call(*call))["error"]["type"] == "InvalidRequest"
