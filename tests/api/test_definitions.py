"""Which definitions `/api` and workload files take, and what they say of the rest."""

import json
import re

import pytest

from rep.bbs.wire import bridge
from rep.model import gojson
from rep.model.definitions import DesiredLRP
from rep.model.records import Task
from rep.workloads.coercion import fields_of
from rep.workloads.definition import definition_of
from rep.workloads.errors import WorkloadError
from rep.workloads.resolver import OfflineResolver
from rep.workloads.workload import read_workloads
from tests.support.cfdot_records import FILES, LRP, TASK
from tests.support.cluster import desired_lrp
from tests.support.invalid_desires import INVALID_DESIRES


def path_for(definition):
    return "/api/tasks" if "task_guid" in definition else "/api/lrps"


@pytest.fixture
def from_file(tmp_path):
    def read(definition):
        (tmp_path / "w.json").write_text(json.dumps(definition))
        (workload,) = read_workloads(str(tmp_path / "w.json"))
        return json.loads(gojson.encode(definition_of(workload, OfflineResolver())))

    return read


@pytest.mark.parametrize(("record", "kind"), [(TASK, Task), (LRP, DesiredLRP)])
async def test_what_cfdot_prints_is_taken_also_with_null_for_any_key(api, from_file, record, kind):
    guid = "task_guid" if kind is Task else "process_guid"
    needed = {key: record[key] for key in (guid, "domain", "rootfs", "action", "metric_tags")}
    nulls = dict.fromkeys([*fields_of(kind), *record]) | needed
    for n, given in enumerate((record, nulls, from_file(record), from_file(nulls))):
        await api.call("POST", path_for(record), given | {guid: f"w{n}"})


async def test_the_newer_keys_are_kept(api, from_file):
    newer = {"volume_mounted_files": FILES, "update_strategy": 1}
    await api.call("POST", "/api/lrps", from_file(LRP | newer))
    assert (await api.get("/api/lrps/web"))["desired"]["update_strategy"] == 1
    stored = api.cluster.bbs.desired["web"]
    sent = bridge.decode("DesiredLRP", bridge.encode("DesiredLRP", stored))
    assert sent.items() >= newer.items()
    assert sent["volume_mounts"][0]["dedicated"]["mounter_id"] == "m"

    await api.call("PATCH", "/api/lrps/web", {"image_username": "me", "image_password": "new"})
    assert api.cluster.bbs.desired["web"].image_password == "new"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"volume_mounted_file": None}, 'unknown key; did you mean "volume_mounted_files"'),
        ({"volume_mounted_files": [{"pth": "a"}]}, "volume_mounted_files[0].pth: unknown key"),
        ({"update_strategy": "recreate"}, "update_strategy: "),
        ({"update_strategy": 2}, "0 for rolling, or 1 for recreate"),
    ],
)
async def test_a_typing_error_is_still_named(api, from_file, changes, said):
    status, reply = await api.request("POST", "/api/lrps", LRP | changes)
    assert (status, said in reply["error"]) == (400, True)
    with pytest.raises(WorkloadError, match=re.escape(said)):
        from_file(LRP | changes)


async def test_every_refusal_says_why(api):
    for definition, _ in INVALID_DESIRES:
        status, reply = await api.request("POST", path_for(definition), definition)
        assert status == 400
        for problem in reply["error"].split(", Invalid field: "):
            assert re.fullmatch(r"(Invalid field: )?\S+ \(.{8,}\)", problem), reply


def placed(key, items):
    return {"network": {"properties": {f"placement.{key}": ",".join(items)}}}


def with_labels(n):
    return {"network": {"properties": {f"placement.label.k{i}": "v" for i in range(n)}}}


def with_host_ports(n):
    return {"ports": [80], **placed("host_ports", (f"{1000 + i}:80" for i in range(n)))}


LIMITS = [
    (lambda n: {"process_guid": "g" * n}, 255, "process_guid (must be 1 to 255 letters"),
    (lambda n: {"annotation": "é" + "a" * (n - 2)}, 10_240, "annotation (over 10240 bytes)"),
    (lambda n: {"routes": {"r": "x" * (n - 2)}}, 2**17, "routes (over 131072 bytes"),
    (
        lambda n: {"volume_mounted_files": [{"path": "a", "content": "x" * n}]},
        2**20,
        "over 1048576 bytes",
    ),
    (lambda n: {"instances": n}, 250_000, "instances (at most 250000)"),
    (with_labels, 100, "at most 100 labels"),
    (lambda n: placed("affinity:container", map(str, range(n))), 100, "100"),
    (with_host_ports, 100, "100"),
]


async def test_both_sides_of_each_limit_on_a_definition(api):
    async def try_out(changes):
        lrp = desired_lrp("web", 0) | changes
        return await api.request("PUT", f"/api/lrps/{lrp['process_guid']}?dry_run=1", lrp)

    for make, limit, said in LIMITS:
        assert await try_out(make(limit)) == (200, {"outcome": "created", "changes": []})
        status, reply = await try_out(make(limit + 1))
        assert (status, said in reply["error"]) == (400, True), reply
