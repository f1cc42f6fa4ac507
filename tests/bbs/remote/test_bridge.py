import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

from rep.bbs.wire import bridge, schema
from rep.model import gojson
from rep.model.definitions import DesiredLRP
from tests.support.work import download, serial, sh, timeout

PROTO = Path(schema.__file__).parent / "proto"

WIRE = [
    ("StartTaskRequest", {"task_guid": "t", "cell_id": "c"}, "0a0174 120163"),
    ("ICMPInfo", {"type": -1, "code": 0}, "08ffffffffffffffffff01"),
    ("SecurityGroupRule", {"ports": [80, 8080], "log": False}, "1850 18903f"),
    ("ResourceLimits", {"nofile": 0}, "0800"),
    ("ResourceLimits", {}, ""),
    ("DesiredLRPUpdate", {"routes": {}}, "1200"),
    ("DesiredLRPUpdate", {"routes": {"r": [1]}}, "120a 0a08 0a0172 1203 5b315d"),
    ("MetricTagValue", {"dynamic": "INSTANCE_GUID"}, "1002"),
    ("Error", {"type": "ResourceNotFound", "message": ""}, "080d"),
    ("TaskLifecycleResponse", {"error": {"type": "UnknownError", "message": ""}}, "0a00"),
    ("Action", {"try": {}}, "3200"),
]


@pytest.mark.parametrize(("name", "value", "wire"), WIRE)
def test_json_and_bytes_worked_out_by_hand(name, value, wire):
    assert bridge.encode(name, value) == bytes.fromhex(wire)
    assert bridge.decode(name, bytes.fromhex(wire)) == value


def test_packed_ports_are_read_too():
    assert bridge.decode("SecurityGroupRule", bytes.fromhex("1a03 50 903f"))["ports"] == [80, 8080]


@pytest.mark.parametrize(
    ("routable", "wire"),
    [(None, ""), ({"routable": False}, "6800"), ({"routable": True}, "6801")],
)
def test_embedded_messages_are_flattened_and_a_false_routable_is_not_an_absent_one(routable, wire):
    value = {"process_guid": "p", "cell_id": "c", "OptionalRoutable": routable}
    data = bridge.encode("ActualLRP", value)
    assert data == bytes.fromhex("0a03 0a0170 1203 120163 1a00" + wire)
    assert bridge.decode("ActualLRP", data).items() >= value.items()


@pytest.mark.parametrize(
    ("name", "wire", "value"),
    [
        ("Error", "0863", {"type": "UnknownError", "message": ""}),
        ("MetricTagValue", "1063", {"dynamic": ""}),
        ("ResourceLimits", "08ffffffffffffffffff01", {"nofile": 2**63 - 1}),
        ("DesiredLRPUpdate", "1209 0a07 0a0172 1202 7bff", {"routes": {"r": "{\ufffd"}}),
        ("StartTaskResponse", "1001 f80601", {"should_start": True}),
    ],
    ids=["error-type", "enum", "huge-number", "route", "unknown-field"],
)
def test_odd_values_are_read_as_the_nearest_that_fits(name, wire, value):
    assert bridge.decode(name, bytes.fromhex(wire)) == value


def test_of_several_actions_the_lowest_number_wins():
    run_then_download = bytes.fromhex("3a04 1a00 0a00")
    desired = gojson.convert(bridge.decode("DesiredLRP", run_then_download), DesiredLRP)
    assert list(desired.action.members()) == ["download", "run"]


def test_a_whole_definition_survives_the_wire():
    definition = {
        "process_guid": "web",
        "setup": serial(download("http://blobs/app.zip"), timeout(5, sh("true"))),
        "action": sh("serve", resource_limits={"nofile": 1024}),
        "ports": [8080],
        "routes": {"internal-router": [{"hostname": "web.internal"}]},
        "image_layers": [{"url": "u", "layer_type": "EXCLUSIVE", "digest_algorithm": "SHA512"}],
        "check_definition": {"checks": [{"tcp_check": {"port": 8080}}], "log_source": "HEALTH"},
        "metric_tags": {"index": {"dynamic": "INDEX"}, "app": {"static": "web"}},
        "sidecars": [{"action": sh("watch"), "memory_mb": 8}],
        "network": {"properties": {"app_id": "1"}},
        "log_rate_limit": {"bytes_per_second": -1},
    }
    desired = gojson.convert(definition, DesiredLRP)
    data = bridge.encode("DesiredLRP", desired)
    assert gojson.convert(bridge.decode("DesiredLRP", data), DesiredLRP) == desired


def test_the_messages_stay_out_of_the_default_pool():
    assert schema.message_class("Task").DESCRIPTOR.full_name == "models.Task"
    with pytest.raises(KeyError):
        descriptor_pool.Default().FindMessageTypeByName("models.Task")


def test_the_descriptors_are_those_of_the_proto_files(tmp_path):
    sources = sorted(path.name for path in PROTO.glob("*.proto"))
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=."]
    fresh = tmp_path / "fresh.binpb"
    subprocess.run([*protoc, f"--descriptor_set_out={fresh}", *sources], cwd=PROTO, check=True)

    def declarations(path):
        files = descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file
        return {
            file.name: [*file.message_type, *file.enum_type, *file.extension, *file.service]
            for file in files
        }

    assert declarations(PROTO / "models.binpb") == declarations(fresh), "run `make proto`"
