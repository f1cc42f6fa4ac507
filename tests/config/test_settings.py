import json

import pytest

from rep.config.settings import ConfigError, load_config
from tests.support.reference import CAPTURES, ROOT


@pytest.fixture
def load(tmp_path):
    def load(content, name="rep.json", environ=None, **flags):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return load_config(path, environ=environ or {}, flags=flags, warn=load.warnings.append)

    load.warnings = []
    return load


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rep.json", b'{"Zone": "\xc3\xa9", "polling_interval": "1m30s", "memory_mb": null}'),
        ("rep.json", '\ufeff{"zone": "é",\r\n"polling_interval": "90s"}'.encode()),
        ("rep.conf", '{"zone": "é", "polling_interval": "90s"}'.encode("utf-16")),
        ("rep.toml", '\ufeffzone = "é"\r\npolling_interval = "1.5m"'.encode()),
    ],
)
def test_json_and_toml_as_people_save_them(load, name, content):
    config = load(content, name)
    assert (config.zone, config.polling_interval, config.memory_mb) == ("é", 90, "auto")


def test_flags_beat_variables_which_beat_the_file(load):
    environ = {
        "REP_ZONE": "env",
        "REP_CELL_ID": "127",
        "REP_MAX_CONTAINERS": "7",
        "REP_PLACEMENT_TAGS": "a, b",
        "REP_SKIP_CERT_VERIFY": "true",
        "REP_API": "not a setting",
    }
    config = load(
        {"zone": "file", "cell_id": "file", "cell_index": 3}, environ=environ, zone="flag"
    )
    assert (config.zone, config.cell_id, config.cell_index) == ("flag", "127", 3)
    assert (config.max_containers, config.placement_tags) == (7, ("a", "b"))
    assert config.skip_cert_verify is True


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"memroy_mb": "1"}, 'rep.json: unknown key "memroy_mb"; did you mean "memory_mb"?'),
        ({"memory_mb": "lots"}, "rep.json: memory_mb: memory limit must be a positive number"),
        ({"disk_mb": 0}, "disk_mb: disk limit must be a positive number or 'auto'"),
        ({"polling_interval": 30}, "polling_interval: must be a duration in quotes"),
        ({"polling_interval": "30"}, 'polling_interval: "30" is not a duration'),
        ({"polling_interval": "0s"}, "polling_interval: must be positive"),
        ({"backend": "podman"}, "backend: Invalid enum value 'podman'; use one of docker, proc"),
        ({"max_containers": 0}, "max_containers: Expected `int` >= 1"),
        ({"cell_id": "../x"}, "cell_id: must be"),
        ({"listen_addr": "1800"}, 'listen_addr: "1800" is not HOST:PORT'),
        ({"preloaded_root_fs": ["stack"]}, 'preloaded_root_fs: "stack" is not'),
        ({"post_setup_hook": "x"}, "post_setup_user: required with post_setup_hook"),
        ({"post_setup_hook": "'x", "post_setup_user": "u"}, "post_setup_hook: No closing"),
        ({"default_task": {}}, "rep.json: default_task: Invalid field: action"),
        ({"cert_file": "cell.crt"}, "ca_cert_file: required with cert_file"),
        ({"bbs_address": "https://bbs.test"}, "ca_cert_file: required with bbs_address"),
        ({"bbs_address": "http://bbs.test"}, "bbs_address: must be an https URL"),
        ({"path_to_tls_key": "k"}, "path_to_tls_cert: required with path_to_tls_key"),
        ({"advertise_address": "cell.test"}, "advertise_address: Expected 4 octets"),
        ({"lock_ttl": "5s"}, "lock_ttl: must be longer than lock_retry_interval"),
        ({"redact_patterns": ["("]}, 'redact_patterns: "("'),
        (b'{"zone": "a",}', "line 1, column"),
        (b"", "the file is empty"),
        (b'{"cell_index": NaN}', "cell_index: Expected `int`"),
        (b'{"zone": "a", "zone": "b"}', '"zone" is given twice'),
        (b'{"zone": "\xe9"}', "is not UTF-8"),
        (b"[]", "must hold one JSON object"),
    ],
)
def test_a_mistake_is_named(load, content, message):
    with pytest.raises(ConfigError) as caught:
        load(content)
    assert message in str(caught.value)


def test_a_bad_variable_is_named(load):
    with pytest.raises(ConfigError, match=r"^REP_MAX_CONTAINERS: max_containers: Expected `int`"):
        load({}, environ={"REP_MAX_CONTAINERS": "many"})


def test_a_key_without_effect_is_named_once(load):
    load({"garden_addr": "/x", "container_proxy_other": "/y", "lock_ttl": "9s"})
    (warning,) = load.warnings
    assert warning.endswith("no effect here: container_proxy_other, garden_addr, lock_ttl")


def test_with_a_bbs_address_an_unknown_key_only_warns(load):
    files = dict.fromkeys(("ca_cert_file", "cert_file", "key_file"), "cell.pem")
    assert load({"bbs_address": "https://bbs.test", "zome": "z", **files}).zone == "z1"
    assert load.warnings[0].endswith('unknown key "zome"; did you mean "zone"?')


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("rep*")), ids=lambda path: path.name)
def test_the_shipped_configurations_load_without_warnings(load, path):
    load(path.read_bytes(), path.name)
    assert not load.warnings


@pytest.mark.reference
def test_every_key_of_a_stock_cell_is_known(load):
    stock = json.loads((CAPTURES / "rep-config.json").read_text())
    assert load(stock).evacuation_timeout == 600
    (warning,) = load.warnings
    assert "no effect here" in warning


@pytest.mark.parametrize(
    ("name", "text", "hint"),
    [
        ("rep.toml", '```toml\nzone = "z"\n```', "remove the ``` lines"),
        ("rep.json", "```json\n{}\n```", "remove the ``` lines"),
        ("rep.toml", '# A cell\nzone =\u00a0"z"', "line 2 has a no-break space"),
        ("rep.json", '{"zone": \u201cz\u201d}', "line 1 has a left double quotation mark"),
    ],
)
def test_what_copying_from_a_page_leaves_behind_is_named(load, name, text, hint):
    with pytest.raises(ConfigError, match=f"; {hint}$"):
        load(text.encode(), name)


def test_an_empty_file_is_not_taken_in_silence(load):
    load(b"", "rep.toml")
    assert load.warnings[0].endswith("rep.toml: sets nothing, so the defaults apply")


def test_a_file_past_the_limit_is_refused(load):
    load(b"{}".ljust(2**20))
    with pytest.raises(ConfigError, match="is over the limit of 1 MiB"):
        load(b"{}".ljust(2**20 + 1))
