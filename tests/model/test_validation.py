import json

import pytest

from rep.config.definitions import read_definition
from rep.model.definitions import DesiredLRP
from rep.model.validation import MAX_ACTION_DEPTH, InvalidDefinitionError
from tests.support.work import download, env, serial, sh, timeout, try_, upload

OK = sh("true")


def read(**fields):
    return read_definition(json.loads(json.dumps({"action": OK, **fields})), DesiredLRP)


def nested(depth):
    action = OK
    for _ in range(depth - 1):
        action = serial(action)
    return action


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"action": None}, "action (invalid action type"),
        ({"action": {**OK, **serial(OK)}}, "action (holds run and serial"),
        ({"action": {"run": {"path": "x"}}}, "action.run.user (required)"),
        ({"action": serial()}, "action.serial.actions (required)"),
        ({"action": serial(OK, try_({}))}, "action.serial.actions[1].try.action ("),
        ({"action": timeout(0, OK)}, "action.timeout.timeout_ms"),
        ({"action": sh("a\0b")}, "action.run.args"),
        ({"action": sh("", env=env(**{"A=": 1}))}, "action.run.env[0].name"),
        ({"action": sh("", resource_limits={"nofile": -1})}, "action.run.resource_limits.nofile"),
        ({"action": nested(MAX_ACTION_DEPTH + 1)}, "nested more than 50 actions deep"),
        ({"setup": download("")}, "setup.download.from"),
        ({"setup": download("u", checksum_value="0")}, "setup.download.checksum_algorithm"),
        ({"setup": download("u", checksum_algorithm="crc", checksum_value="0")}, "md5, sha1 or"),
        ({"monitor": upload("f", "")}, "monitor.upload.to"),
        ({"env": env(A="\0")}, "env[0].value"),
        ({"ports": [70000]}, "ports"),
        ({"ports": ["80"]}, "ports[0]: Expected `int`"),
        ({"start_timeout_ms": -1}, "start_timeout_ms"),
        ({"annotation": "x" * 10241}, "annotation"),
        ({"image_username": "u"}, "image_password"),
        ({"cached_dependencies": [{"from": "u"}]}, "cached_dependencies[0].to"),
        ({"image_layers": [{"layer_type": "EXCLUSIVE"}]}, "legacy_download_user"),
        ({"sidecars": [{}]}, "sidecars[0].action"),
        ({"metric_tags": {"a": {}}}, "metric_tags.a"),
        ({"routes": {"internal-router": "x"}}, "routes.internal-router"),
        ({"moniter": OK}, 'moniter: unknown key; did you mean "monitor"?'),
    ],
)
def test_an_invalid_definition_names_its_field(fields, named):
    with pytest.raises(InvalidDefinitionError) as caught:
        read(**fields)
    assert named in str(caught.value)


def test_actions_may_nest_up_to_the_limit():
    assert read(action=nested(MAX_ACTION_DEPTH)).action.serial
