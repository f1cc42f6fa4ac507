"""A manifest and the flags of `rep push` are read as `cf` reads them."""

import json
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

from rep.model.apps import split_secrets
from rep.model.definitions import DesiredLRP, Network
from rep.workloads.errors import WorkloadError
from rep.workloads.push.app import Check, Process
from rep.workloads.push.kept_flags import with_earlier_flags
from rep.workloads.push.manifest import Flags, read_apps
from rep.workloads.push.package import Package
from rep.workloads.push.placeholders import read_variables
from rep.workloads.push.services import Services


@pytest.fixture(autouse=True)
def _in_a_fresh_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, *, name="", variables=None, **flags):
    (path := Path("manifest.yml")).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_apps(path, name=name, flags=Flags(**flags), variables=variables or {})


def app_with(attributes, **more):
    (app,) = read(f"applications: [{{name: hello, {attributes}}}]", **more).apps
    return app


def test_a_fraction_stays_a_number_unless_that_would_change_its_text():
    written = "{a: 0.5, b: -2.0, c: '0.5', d: 1.10, e: 0.00001}"
    as_json = '{"a":0.5,"b":-2.0,"c":"0.5","d":"1.10","e":"0.00001"}'
    app = app_with(f"env: {{J: {written}, V: 3.11}}, command: 1.5, services: [db]")
    assert (app.env, app.processes["web"].command) == ({"J": as_json, "V": "3.11"}, "1.5")
    Path("services.yml").write_text(f"db: {written}")
    (file,) = Services(Path("services.yml"), must_exist=True).secrets_of(app)
    assert as_json in file.content


def test_the_defaults_are_cloud_foundrys():
    app = app_with("processes: [{type: worker}]")
    sizes = {"memory_mb": 1024, "disk_mb": 1024, "log_bytes_per_second": -1, "start_timeout_s": 60}
    assert app.processes == {
        "web": Process(type="web", health=Check(type="port"), **sizes),
        "worker": Process(type="worker", health=Check(type="process"), **sizes),
    }
    assert (app.stack, app.buildpacks, app.path) == ("cflinuxfs4", (), Path())
    assert app.routes == ("hello.localhost",)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_anchors_and_values_survive_as_they_were_written(encoding):
    text = """---
defaults: &defaults
  memory: 1.5GB
  buildpack: python_buildpack
applications:
- name: My café.v2
  <<: *defaults
  command: null
  log-rate-limit-per-second: 16KB
  env: {VERSION: 1.10, DEBUG: no, ON: true, N: 7, GONE: null, JBP: {jre: {version: 17.+}}}
"""
    (app,) = read(text.replace("\n", "\r\n").encode(encoding)).apps
    assert (app.title, app.name) == ("My café.v2", "My-cafe-v2")
    assert app.routes == ("my-cafe-v2.localhost",)
    assert app.buildpacks == ("python_buildpack",)
    web = app.processes["web"]
    assert (web.memory_mb, web.command, web.log_bytes_per_second) == (1536, "", 16384)
    nested = '{"jre":{"version":"17.+"}}'
    assert app.env == {"VERSION": "1.10", "DEBUG": "no", "ON": "true", "N": "7", "JBP": nested}


def test_variables_keep_their_type_and_a_flag_beats_a_file():
    Path("vars.yml").write_text("n: 3\nhost: old\nbps: [a, b]\ndb: {size: 2}\n")
    variables = read_variables([Path("vars.yml")], ["host=shop", "cmd=a=b"])
    text = """applications:
- name: hello
  instances: ((n))
  buildpacks: ((bps))
  command: ((cmd)) $((1 + 2))
  memory: ((db.size))G
  routes: [route: ((host)).example.com/café/]
"""
    (app,) = read(text, variables=variables).apps
    web = app.processes["web"]
    assert (web.instances, web.memory_mb, web.command) == (3, 2048, "a=b $((1 + 2))")
    assert (app.buildpacks, app.routes) == (("a", "b"), ("shop.example.com/caf%C3%A9",))
    with pytest.raises(WorkloadError, match=r"no value for \(\(n\)\), \(\(bps\)\), .*--var"):
        read(text)
    with pytest.raises(WorkloadError, match="limit of 16 MiB"):
        read("applications: [name: " + "((x))" * 20 + "]", variables={"x": "x" * 2**20})


def test_a_mistake_in_a_file_of_variables_is_not_quoted():
    Path("vars.yml").write_text("password: *hunter2")
    with pytest.raises(
        WorkloadError, match=r"^vars\.yml: invalid YAML at line 1, column 11; check"
    ):
        read_variables([Path("vars.yml")], [])


def test_a_deeply_nested_manifest_is_refused():
    (path := Path("deep.json")).write_text('{"applications": ' + "[" * 1500 + "]" * 1500 + "}")
    with pytest.raises(WorkloadError, match="nested"):
        read_apps(path, name="", flags=Flags(), variables={})


def test_what_means_nothing_here_is_named_once():
    entry = "metadata: {labels: {a: b}}, memroy: 1G, services: [{name: db, parameters: {a: b}}]"
    web = "instances: 3, processes: [{type: web}]"
    manifest = read(f"applications: [{{name: a, {entry}}}, {{name: b, {entry}, {web}}}]")
    assert manifest.ignored == [
        "metadata is ignored: nothing here reads labels or annotations",
        'memroy is ignored; did you mean "memory"?',
        "services.parameters is ignored: there is no service broker to pass them to",
        "instances is ignored: move it into the web entry of processes",
    ]
    assert manifest.apps[1].processes["web"].instances is None
    assert read("memory: 1G\napplications: [name: a]").ignored == [
        "memory is ignored: move it into each of the applications"
    ]


def test_flags_are_kept_until_a_flag_or_the_manifest_says_otherwise():
    Path("mine").mkdir()
    web = {"memory": "64M", "disk_quota": "2G", "command": "a b", "health_check_type": "http"}
    first = app_with("", web=web | {"instances": 2}, buildpacks=("./mine", "go"), stack="other")
    app, typed = with_earlier_flags(app_with("instances: 2"), first.flags)
    assert (app.processes, app.flags) == (first.processes, first.flags)
    assert (app.buildpacks, app.stack) == ((Path("mine").resolve(), "go"), "other")
    assert "-m 64M -k 2G -c 'a b' -u http" in typed
    for later in (
        app_with("command: null, buildpack: null, memory: 1G"),
        app_with("buildpacks: [], processes: [{type: web, command: null, memory: 1G}]"),
        app_with("memory: 2G", web={"command": "null", "memory": "1G"}, buildpacks=("default",)),
    ):
        app, _ = with_earlier_flags(later, first.flags)
        process = app.processes["web"]
        assert (process.command, process.memory_mb, app.buildpacks) == ("", 1024, ())
        assert list(app.flags) == ["disk_quota", "health_check_type", "stack"]
    Path("mine").rmdir()
    with pytest.raises(WorkloadError, match="mine, which is gone; give -b again"):
        with_earlier_flags(app_with(""), first.flags)


def test_a_buildpacks_password_is_not_kept():
    kept = app_with("", buildpacks=("https://me:hunter2@git.test/a",)).flags
    assert "hunter2" not in str(kept)
    with pytest.raises(WorkloadError, match="credentials are not kept; give -b again"):
        with_earlier_flags(app_with(""), kept)


def test_flags_win_and_a_name_picks_or_renames():
    Path("src").mkdir()
    two = "applications: [{name: a}, {name: b, path: x, processes: [{type: web, memory: 2G}]}]"
    flags = {"path": "src", "buildpacks": ("./src",), "web": {"memory": "64M", "instances": 0}}
    (app,) = read(two, name="b", **flags).apps
    assert (app.path, app.buildpacks) == (Path("src"), (Path("src"),))
    assert (app.processes["web"].memory_mb, app.processes["web"].instances) == (64, 0)
    assert app_with("no-route: yes", name="other").name == "other"
    shop, blog = (app_with("", name=name).name for name in ("магазин", "блог"))
    assert shop != blog
    assert shop.startswith("app-")
    assert app_with("no-route: yes").routes == ()
    assert app_with("random-route: true").routes[0].startswith("hello-")
    with pytest.raises(WorkloadError, match="several applications"):
        read(two, **flags)
    with pytest.raises(WorkloadError, match='no application "c"; it has a, b'):
        read(two, name="c")


@pytest.mark.parametrize(
    ("attributes", "error"),
    [
        ("memory: 256", 'memory: "256" needs a unit'),
        ("processes: [{type: w, disk_quota: lots}]", r"processes\[0\].disk_quota: .*not a size"),
        ("instances: -1", "instances: must be 0 or more"),
        ("env: {PORT: 80}", "env.PORT: is set by the platform"),
        ("env: {VCAP_SERVICES: x}", "env.VCAP_SERVICES: is set by the platform"),
        ("lifecycle: cnb", "lifecycle: cnb, for Cloud Native Buildpacks, is not supported"),
        ("routes: [route: 'tcp.example.com:1024']", '"tcp.example.com:1024" is a TCP route'),
        ("routes: [{route: a.example.com, protocol: http2}]", "only http1 to an app, not http2"),
        (f"routes: [route: {'.'.join(['a' * 60] * 5)}]", "over 253 characters"),
        ("routes: [route: a b]", '"a b" is not a route'),
        ("routes: [route: a.apps.internal/x]", "can have no path"),
        ("docker: {image: a}, path: .", "docker: cannot be given with path"),
        ("docker: {image: a}, buildpack: b", "docker: cannot be given with buildpacks"),
        ("docker: {image: a, username: me}", r"needs the password in \$CF_DOCKER_PASSWORD"),
        ("lifecycle: docker", "docker.image: is missing"),
        ("health-check-http-endpoint: /up", "needs health-check-type: http"),
        ("health-check-type: tcp", "must be .*port"),
        ("buildpacks: [./gone]", '"./gone" is not a name or a URL'),
        ("sidecars: [{name: s, command: x}]", r"sidecars\[0\].process_types: is missing"),
        ("processes: [{type: w}, {type: w}]", "described twice"),
    ],
)
def test_a_mistake_is_named(attributes, error, monkeypatch):
    monkeypatch.delenv("CF_DOCKER_PASSWORD", raising=False)
    with pytest.raises(WorkloadError, match=rf"^manifest.yml: .*{error}"):
        app_with(attributes)


def variables_of(text, services, name="services.yml"):
    (path := Path(name)).write_text(text)
    files = Services(path, must_exist=True).secrets_of(app_with(f"services: {services}"))
    return split_secrets(DesiredLRP(network=Network({"rep.app": "a"}), volume_mounted_files=files))[
        0
    ]


def test_services_are_bound_from_any_of_the_files_forms():
    text = """
db: {uri: "mysql://u:p@h/d", port: 3306}
queue: {label: rabbit, plan: small, tags: amqp, credentials: {uri: "amqp://h"}}
unused: {key: k}
"""
    found = variables_of(text, "[queue, {name: db, binding_name: main}]")
    assert found["DATABASE_URL"] == "mysql2://u:p@h/d"
    services = json.loads(found["VCAP_SERVICES"])
    (db,), (queue,) = services["user-provided"], services["rabbit"]
    assert (db["name"], db["binding_name"], db["instance_name"]) == ("main", "main", "db")
    assert db["credentials"] == {"uri": "mysql://u:p@h/d", "port": 3306}
    assert (queue["plan"], queue["tags"], queue["binding_name"]) == ("small", ["amqp"], None)
    copied = json.dumps({"VCAP_SERVICES": services})
    assert variables_of(copied, "[queue, {name: db, binding_name: main}]", "env.json") == found
    unlabelled = variables_of("db: {label: , credentials: {}}", "[db]")
    assert list(json.loads(unlabelled["VCAP_SERVICES"])) == ["user-provided"]
    assert variables_of(text, "[]") == {"VCAP_SERVICES": "{}"}


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("db: {password: *hunter2}", "invalid YAML at line 1"),
        ("db: hunter2", "db: the credentials must be a table"),
        ("- hunter2", "must map names to credentials"),
        ("dbs: {password: hunter2}", '"db" has no credentials in services.yml; did you mean "dbs"'),
        ("db: {credentials: {}, route_service_url: hunter2}", "route services .* not supported"),
        pytest.param(f"db: {{k: {'hunter2' * 20_000}}}", "limit of 120 KiB", id="large"),
    ],
)
def test_a_mistake_in_the_credentials_is_named_and_not_quoted(text, error):
    with pytest.raises(WorkloadError, match=error) as caught:
        variables_of(text, "[db]")
    assert "hunter2" not in str(caught.value)


def packed(path, without=()):
    with tempfile.TemporaryFile() as file:
        Package(path, without=frozenset(without)).content.write(file, lambda *_: None)
        file.seek(0)
        with tarfile.open(fileobj=file) as tar:
            return {each.name: each.linkname or each.mode for each in tar if not each.isdir()}


def test_a_directory_follows_cfignore_and_keeps_modes_and_links(tmp_path):
    names = ("run", "key", "a.log", "keep.log", "secrets.yml", ".gitignore", "sub/manifest.yml")
    for name in (*names, ".git/HEAD", "tmp/x", "sub/tmp/x"):
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).touch()
        Path(name).chmod({"run": 0o750, "key": 0o600}.get(name, 0o644))
    Path("out").symlink_to("../elsewhere")
    Path(".cfignore").write_bytes(b"*.log\r\n!keep.log\r\n/tmp/\r\n!.gitignore\r\n")
    assert packed(Path(), [tmp_path.resolve() / "secrets.yml"]) == {
        "run": 0o750,
        "key": 0o600,
        "keep.log": 0o644,
        "sub/tmp/x": 0o644,
        "out": "../elsewhere",
    }
    with pytest.raises(ValueError, match="has no files to push"):
        packed(Path("tmp"), [tmp_path.resolve() / "tmp/x"])


def test_a_jar_is_unpacked_even_behind_a_script():
    with Path("app.jar").open("wb") as file:
        file.write(b"#!/bin/sh\nexec java -jar $0\n")
        with zipfile.ZipFile(file, "w") as jar:
            for name in ("/", "./META-INF/MANIFEST.MF", "/lib\\a.class", "manifest.yml", "a.log"):
                jar.writestr(name, "x")
            jar.writestr(".cfignore", "*.log")
    assert packed(Path("app.jar")) == {"META-INF/MANIFEST.MF": 0o744, "lib/a.class": 0o744}
    Path("app.txt").write_text("text")
    with pytest.raises(ValueError, match="not a directory, nor a zip, jar or war"):
        packed(Path("app.txt"))


@pytest.mark.parametrize("name", ["../x", "a\\..\\..\\x", "link/x"])
def test_a_zip_that_leads_outside_the_app_is_refused(name):
    with zipfile.ZipFile("app.zip", "w") as archive:
        link = zipfile.ZipInfo("link")
        link.external_attr = 0o120777 << 16
        archive.writestr(link, "..")
        archive.writestr(name, "x")
    with pytest.raises(ValueError, match=r'app\.zip holds ".*x", which leads through'):
        packed(Path("app.zip"))
