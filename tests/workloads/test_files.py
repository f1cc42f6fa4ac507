"""Turning a workload file's text into a complete definition, with no cluster."""

import json
import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rep.model import gojson
from rep.model.api import BLOB_URL, Image
from rep.model.definitions import DesiredLRP
from rep.model.desire_validation import validate_desire
from rep.model.placement_table import PlacementTable
from rep.model.records import Task
from rep.model.rootfs import DockerImage, parse_rootfs
from rep.workloads import notations
from rep.workloads.coercion import fields_of
from rep.workloads.definition import check_workloads, definition_of
from rep.workloads.errors import WorkloadError
from rep.workloads.resolver import OfflineResolver, Source
from rep.workloads.workload import ShortLRP, ShortTask, Workload, read_workloads
from tests.support.reference import ROOT

IMAGE = Image(entrypoint=("/init",), cmd=("serve",), user="www", workdir="/srv", ports=(80, 443))


class FakeResolver(OfflineResolver):
    default_rootfs = "preloaded:cflinuxfs4"

    def __init__(self, image=IMAGE):
        self._image = image

    def image(self, rootfs, username, password):
        return self._image

    def send_files(self, path, *, without):
        return Source(f"{BLOB_URL}tree-{path.name}", f"tree-{path.name}")


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src").mkdir()

    def load(text, name="web.yml", *, image=IMAGE):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        workloads = read_workloads(name)
        check_workloads(workloads)
        definitions = [definition_of(workload, FakeResolver(image)) for workload in workloads]
        for definition in definitions:
            validate_desire(definition)
        return definitions[0] if len(definitions) == 1 else definitions

    return load


def argv(definition):
    return [definition.action.run.path, *definition.action.run.args]


def env(definition):
    return {variable.name: variable.value for variable in definition.env}


def test_the_platform_goes_into_the_rootfs(load, monkeypatch):
    def image(text):
        return parse_rootfs(load(f"image: app:v1\n{text}").rootfs, default_stack="")

    monkeypatch.delenv("DOCKER_DEFAULT_PLATFORM", raising=False)
    assert image("") == DockerImage("app:v1")
    monkeypatch.setenv("DOCKER_DEFAULT_PLATFORM", "linux/arm64")
    assert image("") == DockerImage("app:v1", "linux/arm64")
    assert image("platform: x86_64") == DockerImage("app:v1", "linux/amd64")
    assert load("command: serve").rootfs == FakeResolver.default_rootfs
    with pytest.raises(WorkloadError, match='"mac os" is not a platform such as linux/amd64'):
        image("platform: mac os")
    with pytest.raises(WorkloadError, match="platform: only an image has this"):
        load("command: serve\nplatform: linux/amd64")


def test_one_line_is_a_whole_web_app(load):
    lrp = load("command: httpd -f -p $PORT")
    assert (lrp.process_guid, lrp.domain, lrp.rootfs) == (
        "web",
        "default",
        FakeResolver.default_rootfs,
    )
    assert (lrp.instances, lrp.memory_mb, lrp.ports) == (1, 256, (8080,))
    assert argv(lrp) == ["/bin/sh", "-c", "httpd -f -p $PORT"]
    assert (lrp.action.run.user, env(lrp)) == ("vcap", {"PORT": "8080"})
    assert lrp.check_definition.checks[0].tcp_check.port == 8080
    assert lrp.metric_tags["source_id"].static == "web"


def test_a_worker_has_no_port_and_no_check(load):
    lrp = load("command: sleep 100")
    assert (argv(lrp), lrp.ports, lrp.check_definition) == (["sleep", "100"], (), None)


YAML = "command: [httpd, -p, 80]\nenv: {V: 1.10, ON: true}\nmemory: 1.5G\nports: [80]\n"
TOML = 'command = ["httpd", "-p", 80]\nmemory = "1536 MB"\nports = 80\n[env]\nV = 1.10\nON = true\n'
JSON = '{"Command":["httpd","-p",80],"env":{"V":1.10,"ON":true},"MemoryMB":1536.0,"port":"80"}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("suffix", ["own", "txt"])
@pytest.mark.parametrize(("text", "own"), [(YAML, "yaml"), (TOML, "toml"), (JSON, "json")])
def test_every_syntax_means_the_same(load, text, own, suffix, encoding):
    data = text.replace("\n", "\r\n").encode(encoding)
    lrp = load(data, f"web.{own if suffix == 'own' else suffix}")
    assert (argv(lrp), lrp.memory_mb) == (["httpd", "-p", "80"], 1536)
    assert env(lrp) == {"V": "1.10", "ON": "true", "PORT": "80"}
    assert lrp == load(YAML)


def test_yaml_keeps_values_as_written(load):
    lrp = load("command: x\nports: [80:22]\nenv: {A: no, B: 0755, C: 2024-01-02, D: 1e3, E: True}")
    assert list(env(lrp).values()) == ["no", "0755", "2024-01-02", "1e3", "True", "22"]
    assert lrp.network.properties == {"placement.host_ports": "80:22/tcp"}


def test_a_whole_definition_is_left_as_it_is(load):
    for text in ("dir: src\ncommand: a $PORT\nroute: shop", "kind: task\ncommand: a\ntimeout: 5"):
        first = load(text)
        assert load(gojson.encode(first), "other.json") == first


def test_cfdots_listing_is_read_without_the_records_past(load):
    task = {
        "task_guid": "t",
        "state": "Completed",
        "failed": True,
        "action": {"run": {"path": "a"}},
    }
    lrp = {"process_guid": "l", "env": None, "modification_tag": {"index": 3}, "command": "b"}
    first, second = load(f"{json.dumps(task)}\n{json.dumps(lrp)}\n", "all.json")
    assert (first.task_guid, first.failed, first.action.run.user) == ("t", False, "vcap")
    assert (second.process_guid, second.modification_tag) == ("l", None)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("name: a\ncommand: x\n---\nname: b\ncommand: x\n---\n", "w.yml"),
        ("x-c: &c {command: x}\nworkloads:\n- {<<: *c, name: a}\n- {<<: *c, name: b}", "w.yml"),
        ('[[workloads]]\nname="a"\ncommand="x"\n[[workloads]]\nname="b"\ncommand="x"', "w"),
        ('[{"name":"a","command":"x"},{"name":"b","command":"x"}]', "w"),
    ],
)
def test_several_workloads(load, text, name):
    assert [lrp.process_guid for lrp in load(text, name)] == ["a", "b"]


def test_an_images_settings_are_the_defaults(load):
    lrp = load("image: nginx:1.27")
    run = lrp.action.run
    assert (lrp.rootfs, argv(lrp)) == ("docker:///nginx#1.27", ["/init", "serve"])
    assert (run.user, run.dir, lrp.ports, env(lrp)) == ("www", "/srv", (80, 443), {"PORT": "80"})
    assert argv(load("image: a\ncommand: --port 1")) == ["/init", "--port", "1"]
    expanded = ["/bin/sh", "-c", 'exec "$0" "$@" -p $PORT', "/init"]
    assert argv(load("image: a\ncommand: -p $PORT")) == expanded
    assert argv(load("image: a\nentrypoint: env")) == ["env"]
    assert argv(load("image: a\nentrypoint: ''\ncommand: id")) == ["id"]
    assert load("image: a\nports: []").ports == ()
    raw = load("rootfs: docker:///a\naction: {run: {path: id}}").action.run
    assert (raw.path, raw.user, raw.dir) == ("id", "www", "/srv")
    plain = load("image: a\ncommand: id", image=Image()).action.run
    assert (plain.user, plain.dir) == ("root", "/")
    with pytest.raises(WorkloadError, match="command: is missing, and the image has no ENTRYPOINT"):
        load("image: a", image=Image())


@pytest.mark.parametrize(
    ("more", "to", "user"),
    [("", "/app", "vcap"), ("image: a", "/srv", "root"), ("image: a\nworkdir: /w", "/w", "www")],
)
def test_dir_is_copied_to_where_the_command_runs(load, more, to, user):
    lrp = load(f"command: x\ndir: src\n{more}")
    download = lrp.setup.download
    assert (download.from_, download.to, download.user) == (f"{BLOB_URL}tree-src", to, user)
    assert lrp.action.run.dir == to


def test_local_paths_work_in_diegos_own_keys(load):
    task = load(
        "task_guid: t\ncached_dependencies: {from: src, to: /deps}\n"
        "action:\n  serial:\n    actions:\n"
        "    - try: {action: {download: {from: ./src, to: /a}}}\n"
        "    - download: {from: 'https://example.invalid/a', to: /b}\n"
        "    - upload: {from: /a/out, to: out.tgz}\n"
    )
    tried, remote, upload = task.action.serial.actions
    assert tried.try_.action.download.from_ == f"{BLOB_URL}tree-src"
    assert task.cached_dependencies[0].from_ == f"{BLOB_URL}tree-src"
    assert remote.download.from_ == "https://example.invalid/a"
    assert (upload.upload.to, upload.upload.user) == (f"{BLOB_URL}out.tgz", "vcap")


def test_a_tasks_files_are_relative_to_its_directory(load):
    task = load("dir: src\ncommand: x\nresult_file: r\nuploads: {out: o}\ntimeout: 1m30s")
    assert (task.action.timeout.timeout_ms, task.result_file) == (90_000, "/app/r")
    assert task.action.timeout.action.serial.actions[-1].upload.from_ == "/app/o"


@pytest.mark.parametrize("given", ["{}", "{readiness_checks: [{tcp_check: {port: 1}}]}"])
def test_a_port_is_checked_unless_something_else_is(load, given):
    checks = load(f"command: x\nports: 81\ncheck_definition: {given}").check_definition
    assert [check.tcp_check.port for check in checks.checks] == [81]
    assert bool(checks.readiness_checks) == ("readiness" in given)


def test_a_name_from_a_file_keeps_its_letters(load):
    assert load("command: x", "Mein Café.yml").process_guid == "mein-cafe"


def test_checks_routes_and_placement(load):
    lrp = load(
        "command: x\ncheck: /up\nroute: [Shop, a.b.localhost]\nplacement:\n  host_ports: 80:9000\n"
        "  global: yes\n  labels: {tier: 1}\n  require: host.disk=ssd\n  prefer: [container!=db]"
    )
    assert (lrp.ports, lrp.check_definition.checks[0].http_check.path) == ((9000,), "/up")
    hostnames = ["shop.localhost", "a.b.localhost"]
    assert lrp.routes == {"cf-router": [{"hostnames": hostnames, "port": 9000}]}
    assert lrp.network.properties == {
        "placement.host_ports": "80:9000/tcp",
        "placement.global": "true",
        "placement.label.tier": "1",
        "placement.affinity:host_label": "disk=ssd",
        "placement.affinity:container_soft_ne": "db",
    }
    for text in ("check: none", "check: false", "monitor: {run: {path: y}}", "ports: [53/udp]"):
        assert load(f"command: x $PORT\n{text}").check_definition is None


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "holds no workload"),
        ("just words", "must hold keys and values"),
        ("memory: 1G", "command: is missing; say what to run"),
        ("command: x\nmemroy: 1G", 'memroy: unknown key; did you mean "memory"?'),
        ("command: x\nreplicas: 2", "replicas: unknown key; write instances"),
        ("command: x\nmemory: 1,5G", 'memory: "1,5G" is not a size such as 256M'),
        ("command: x\nmemory: 268435456", "is 268,435,456 MB; write a size"),
        ("command: x\nmemory: 1G\nmemory_mb: 5", "memory: cannot be given with memory_mb"),
        ("command: x\ninstances: two", 'instances: must be a whole number, not "two"'),
        ("command: x\ninstances: -1", "instances: must be 0 or more"),
        ("command: x\ncommand: y", 'line 2: "command" is given twice'),
        ("command: x\nports: 80, 81", "list several as [8080, 9090]"),
        ("command: x\nports: [70000]", "ports[0]: port 70000 is not from 1 to 65535"),
        ("command: x\nenv: {UNSET: }", "env.UNSET: has no value, and you have no variable"),
        ("command: x\nenv:\n\tA: b", "line 3, column 1: found character"),
        ("command: echo a: b", "quote a value that holds a colon"),
        ("name:\xa0a\ncommand: x", "line 1 has a no-break space"),
        ("```yaml\ncommand: x\n```", "remove the ``` lines"),
        ("command: echo 'a", "command: has a quote that is not closed"),
        (
            "command: x\ntimeout: 5s",
            'timeout: only a task has this; remove it, or add "kind: task"',
        ),
        ("command: x\nkind: task\nports: 80", "ports: only an LRP has this"),
        ("command: x\nkind: task\nplacement: {global: true}", "placement.global: only an LRP"),
        ("command: x\nkind: job", "kind: must be task"),
        ("command: x\nname: a.b", 'name: "a.b" must be 1 to 255 letters'),
        ("command: x\ndir: gone", 'dir: cannot read "gone": No such file or directory; paths'),
        ("command: x\ncheck: http", "check: must be port, none, or a path"),
        ("command: x\nimage: Nginx", 'image: "Nginx" is not the name of an image'),
        ("command: x\nrootfs: nginx:1", "for a plain name, write image or stack"),
        ("command: x\nplacement: {require: ssd}", 'placement.require[0]: "ssd" is not host.KEY'),
        ("action: {run: {path: a, args: -c x}}", "action.run.args: must be a list"),
        ("action: {run: {pth: a}}", 'action.run.pth: unknown key; did you mean "path"?'),
        ("action: {download: {from: src}}", "action.download.to: required"),
        ("name: a\ncommand: x\n---\nname: a\ncommand: x", 'workload 2: name: "a" is used twice'),
        ("name: a\ncommand: x\n---\ncommand: x", "workload 2: name: is missing"),
        ("command: x\negress_rules: {protocol: x}", "egress_rules[0].protocol: must be tcp"),
        (f"command: x\nroutes: {{a: {'x' * 2**17}}}", "routes: over 131072 bytes"),
        ("a: &a [*a]", "once aliases are expanded"),
        ("command: !!python/object/apply:os.getpid []", "invalid YAML: line 1"),
        ("routes: " + "[" * 3000, "nested too deeply"),
        (b"command: x\nname: caf\xe9", "is not UTF-8 text, at line 2"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_error_names_the_file_the_key_and_the_remedy(load, text, error):
    with pytest.raises(WorkloadError, match=rf"^web\.yml.*{re.escape(error)}"):
        load(text)


@pytest.mark.parametrize(
    ("text", "size_mb"),
    [("256", 256), ("256m", 256), ("1 GiB", 1024), ("2Gi", 2048), ("0.5G", 512), ("1K", 1)],
)
def test_sizes(text, size_mb):
    assert notations.megabytes(text) == size_mb


@pytest.mark.parametrize(
    "name",
    ["nginx:1.27", "me/app:v1", "localhost:5000/a/b:c", "example.com/me/app@sha256:" + "a" * 64],
)
def test_an_image_keeps_its_name_through_diegos_url(name):
    assert parse_rootfs(notations.image_url(name), default_stack="").reference == name


@pytest.mark.parametrize(
    "command", ["a | b", "exit 3", "A=1 b", "ls *.py", "a\nb", "cd x", "! a", "for a in b; do c"]
)
def test_what_needs_a_shell_gets_one(command):
    assert notations.words(command) == ("/bin/sh", "-c", command)


@given(st.text("ab \t\\'\"", max_size=12).map(lambda text: f"x{text}x"))
def test_words_are_split_as_a_shell_does(command):
    try:
        expected = tuple(shlex.split(command))
    except ValueError:
        with pytest.raises(ValueError, match="not closed"):
            notations.words(command)
    else:
        assert notations.words(command) == expected


def test_what_is_quoted_needs_no_shell():
    assert notations.words(r"""a 'b; $c' "it's *" \;""") == ("a", "b; $c", "it's *", ";")
    assert notations.words("""a "'$b'" """)[0] == "/bin/sh"


KEYS = sorted({key for cls in (ShortTask, ShortLRP, Task, DesiredLRP) for key in fields_of(cls)})
INNER = ["run", "path", "download", "from", "serial", "actions", "action", "properties", "name"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.decimals() | st.text(max_size=6),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*INNER, *fields_of(PlacementTable)]), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=1, max_size=2))
def test_any_value_gives_a_definition_or_an_error_with_the_file(fields):
    document = fields if "action" in fields else {"command": "x", **fields}
    try:
        workload = Workload.of(document, origin="w.yml", base=ROOT / "config", name="w")
        outcome = gojson.encode(definition_of(workload, FakeResolver())).decode()
    except WorkloadError as error:
        outcome = str(error)
    assert outcome.startswith(("{", "w.yml: "))
