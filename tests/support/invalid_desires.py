"""Definitions that the BBS refuses, and what it says. `tests/diego` asks the real one."""

from tests.support.work import ROOTFS, download, serial, sh, timeout, try_

TASK = {"task_guid": "t", "domain": "d", "rootfs": ROOTFS, "action": sh("true")}
LRP = {"process_guid": "l", "metric_tags": {"app": {"static": "l"}}, **TASK}
del LRP["task_guid"]

_LAYER = {"url": "http://x/y", "destination_path": "/", "layer_type": "SHARED", "media_type": "TGZ"}
_DIGEST = {"digest_algorithm": "SHA256", "digest_value": "ab"}
_TWO_KINDS = {"tcp_check": {"port": 1}, "http_check": {"port": 1}}
_ANYWHERE = {"destinations": ["0.0.0.0/0"]}


def _fields(*names):
    return ", ".join(f"Invalid field: {name}" for name in names)


def _egress(**rule):
    return {"egress_rules": [rule]}


_OF_EITHER = [
    ({"rootfs": "no-scheme"}, _fields("rootfs")),
    ({"action": None}, "invalid action type"),
    ({"action": {}}, _fields("action", "inner-action")),
    ({"action": {"run": {}}}, _fields("action", "path", "user")),
    ({"action": serial()}, _fields("action", "actions")),
    ({"action": try_(None)}, _fields("action", "action")),
    ({"action": timeout(0, sh("true"))}, _fields("action", "timeout_ms")),
    ({"action": serial(sh("true"), download(""))}, _fields("action", "from")),
    ({"action": download("u", checksum_value="a")}, _fields("action", "checksum algorithm")),
    (
        {"action": download("u", checksum_algorithm="crc", checksum_value="a")},
        _fields("action", "invalid algorithm"),
    ),
    ({"memory_mb": -1, "disk_mb": -1, "max_pids": -1}, _fields("memory_mb", "disk_mb", "max_pids")),
    ({"annotation": "a" * 10241}, _fields("annotation")),
    ({"image_username": "me"}, _fields("image_password")),
    (
        {"cached_dependencies": [{"from": "u"}, {"to": "/"}]},
        _fields("cached_dependency", "to", "cached_dependency", "from"),
    ),
    ({"image_layers": [_LAYER | {"url": ""}]}, _fields("image_layer", "url")),
    (
        {"image_layers": [_LAYER | _DIGEST | {"layer_type": "EXCLUSIVE"}]},
        _fields("legacy_download_user"),
    ),
]
_OF_A_TASK = [
    ({"task_guid": "a b", "domain": "", "rootfs": ""}, _fields("task_guid", "domain", "rootfs")),
    ({"log_rate_limit": {"bytes_per_second": -2}}, _fields("log_rate_limit")),
]
_OF_AN_LRP = [
    ({"process_guid": "a b", "instances": -1}, _fields("instances", "process_guid")),
    ({"metric_tags": None}, _fields("metric_tags")),
    ({"metric_tags": {"app": {}}}, _fields("metric_tags", "static", "dynamic")),
    ({"metrics_guid": "m"}, _fields("metric_tags", "source_id should match metrics_guid")),
    ({"setup": {"run": {"path": "x"}}}, _fields("setup", "user")),
    ({"monitor": {"run": {"user": "x"}}}, _fields("monitor", "path")),
    ({"sidecars": [{"action": {"run": {"user": "x"}}}]}, _fields("sidecars", "action", "path")),
    ({"env": [{"value": "v"}]}, "invalid field: name cannot be blank"),
    ({"check_definition": {"checks": [_TWO_KINDS]}}, _fields("check_definition", "check")),
    ({"check_definition": {"checks": [{"tcp_check": {}}]}}, _fields("check_definition", "port")),
    (
        {"volume_mounts": [{"mode": "x", "shared": {}}]},
        "invalid volume_mount driver, invalid volume_mount mode, invalid volume_mount volume id",
    ),
    (_egress(protocol="x", **_ANYWHERE), _fields("egress_rules", "protocol")),
    (_egress(protocol="icmp", **_ANYWHERE), _fields("egress_rules", "icmp_info")),
    (_egress(protocol="all", ports=[1], **_ANYWHERE), _fields("egress_rules", "ports")),
    (
        _egress(protocol="udp", port_range={"start": 2, "end": 1}, **_ANYWHERE),
        _fields("egress_rules", "port_range"),
    ),
    (
        _egress(protocol="tcp", **_ANYWHERE),
        "Invalid field: egress_rules, Missing required field: ports or port_range",
    ),
    (
        _egress(protocol="all", destinations=["10.0.0.2-10.0.0.1"]),
        _fields("egress_rules", "destinations [ Invalid IP ]"),
    ),
]

INVALID_DESIRES = [
    *((TASK | changes, message) for changes, message in _OF_EITHER + _OF_A_TASK),
    *((LRP | changes, message) for changes, message in _OF_EITHER + _OF_AN_LRP),
]
