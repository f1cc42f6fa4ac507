"""An app becomes the definitions that Cloud Controller would send."""

import base64
import ipaddress
import json

import pytest
from msgspec.structs import replace

from rep.api.actions import run_actions
from rep.model import gojson
from rep.model.api import Image, Info
from rep.model.attachments import egress_rules
from rep.model.presence import CellCapacity
from rep.workloads.errors import BadKeyError, WorkloadError
from rep.workloads.push.buildpacks import OFFICIAL
from rep.workloads.push.common import Setting
from rep.workloads.push.droplet import Droplet, Report, StagingError
from rep.workloads.push.manifest import Flags, read_apps
from rep.workloads.push.processes import define_processes
from rep.workloads.push.stacks import choose_stack
from rep.workloads.push.staging import Blobs, Buildpack, staging_task
from rep.workloads.push.tasks import on_app
from tests.support.reference import ROOT

SETTING = Setting(api_url="http://api", rootfs="preloaded:cflinuxfs4", secrets=())
DROPLET = Droplet(blob="sha256-0", commands={"web": "./start", "worker": "./work"})


@pytest.fixture
def app_with(tmp_path):
    def read(attributes):
        (path := tmp_path / "manifest.yml").write_text(
            f"applications: [{{name: hello, {attributes}}}]"
        )
        return read_apps(path, name="", flags=Flags(), variables={}).apps[0]

    return read


def runs(definition):
    return [(run, {x.name: x.value for x in run.env}) for run in run_actions(definition.action)]


def as_json(definition):
    return json.loads(gojson.encode(definition))


@pytest.mark.reference
@pytest.mark.parametrize("name", ["web-lrp", "docker-lrp", "staging-task"])
def test_they_match_cloud_controllers(name, app_with):
    theirs = json.loads((ROOT / f"../shared/reference/cloud-controller/{name}.json").read_text())
    attributes = "memory: 256M, env: {GREETING: hello}"
    same = ["domain", "memory_mb", "disk_mb", "cpu_weight", "log_source", "max_pids"]
    same += ["trusted_system_certificates_path"]
    if name == "staging-task":
        buildpacks = [Buildpack("tiny", "b", installed=True)]
        ours = staging_task(
            "t", app_with(attributes), SETTING, buildpacks, Blobs("p", "d", "c", True)
        )
    else:
        is_docker = name == "docker-lrp"
        app = app_with(attributes + (", docker: {image: a}" if is_docker else ""))
        ours = define_processes(app, SETTING, Image(cmd=("httpd",)) if is_docker else DROPLET)[0]
        same += ["instances", "start_timeout_ms", "log_rate_limit"]
        assert as_json(ours)["check_definition"]["checks"] == theirs["check_definition"]["checks"]
    assert {key: as_json(ours)[key] for key in same} == {key: theirs[key] for key in same}
    assert ours.metric_tags.keys() == theirs["metric_tags"].keys()
    theirs = gojson.convert(theirs, type(ours))
    (our_run, our_env), (their_run, their_env) = runs(ours)[0], runs(theirs)[0]
    assert our_run.path != their_run.path  # By this `rep exec` tells whose launcher it is.
    for key in ("user", "log_source", "resource_limits"):
        assert getattr(our_run, key) == getattr(their_run, key)
    our_env |= {each.name: each.value for each in ours.env} | {"VCAP_SERVICES": "{}"}
    their_env |= {each.name: each.value for each in theirs.env or ()}
    our_app, their_app = (json.loads(env.pop("VCAP_APPLICATION")) for env in (our_env, their_env))
    assert our_env == their_env
    assert our_app.keys() - {"host", "port"} == their_app.keys()  # Their launcher adds those.
    assert our_app["limits"] == their_app["limits"]


def test_checks_routes_and_sidecars(app_with):
    app = app_with(
        "memory: 256M, timeout: 5, health-check-type: http, health-check-http-endpoint: /up,"
        "health-check-invocation-timeout: 2, health-check-interval: 3,"
        "readiness-health-check-type: port, readiness-health-check-interval: 4,"
        "routes: [route: Shop.example.com/Cart, route: '*.example.com', route: a.apps.internal],"
        "sidecars: [{name: agent, command: ./agent, process_types: [web], memory: 56M}]"
    )
    web, worker = define_processes(app, SETTING, DROPLET)
    checks = as_json(web)["check_definition"]
    http = {"port": 8080, "path": "/up", "request_timeout_ms": 2000, "interval_ms": 3000}
    assert checks["checks"] == [{"http_check": http}]
    assert checks["readiness_checks"] == [{"tcp_check": {"port": 8080, "interval_ms": 4000}}]
    hosts = [host for route in web.routes["cf-router"] for host in route["hostnames"]]
    assert hosts == ["hello.localhost", "shop.example.com/Cart", "*.example.com"]
    assert web.routes["internal-router"] == [{"hostname": "a.apps.internal"}]
    assert (web.start_timeout_ms, web.memory_mb) == (5000, 256)
    assert web.action.codependent
    assert [(run.log_source, run.args[-1], env["MEMORY_LIMIT"]) for run, env in runs(web)] == [
        ("APP/PROC/WEB", "./start", "200m"),
        ("APP/PROC/WEB/SIDECAR/AGENT", "./agent", "56m"),
    ]
    assert (worker.process_guid, worker.instances, worker.ports) == ("hello--worker", 0, ())
    assert worker.check_definition is None
    assert worker.metric_tags["app_id"] == web.metric_tags["app_id"]


def test_a_docker_app_runs_as_its_image_says(app_with):
    image = Image(entrypoint=("init",), cmd=("go",), user="www", workdir="/srv", ports=(80, 443))
    app = app_with("docker: {image: a}, processes: [{type: cron, command: a | b, user: root}]")
    web, cron = define_processes(app, SETTING, image)
    ((run, env),) = runs(web)
    assert (run.path, run.args, run.user, run.dir, env["PORT"]) == (
        "init",
        ("go",),
        "www",
        "/srv",
        "80",
    )
    assert [check.tcp_check.port for check in web.check_definition.checks] == [80, 443]
    ((run, _),) = runs(cron)
    assert (run.path, run.args, run.user) == ("/bin/sh", ("-c", "a | b"), "root")


@pytest.mark.parametrize(
    ("attributes", "error"),
    [
        ("processes: [{type: cron, instances: 1}]", "cron has no start command"),
        (
            "sidecars: [{name: s, command: x, process_types: wbe}]",
            '"wbe", which is no process type',
        ),
        ("sidecars: [{name: s, command: x, process_types: web, memory: 1G}]", "all of its 1024M"),
    ],
)
def test_a_process_that_cannot_run_is_refused(attributes, error, app_with):
    with pytest.raises(BadKeyError, match=error):
        define_processes(app_with(attributes), SETTING, DROPLET)


def droplet_of(**files):
    buildpacks = [Buildpack(name, "", installed=True) for name in ("first", "last")]
    files["keys"] = " ".join(each.key for each in buildpacks)
    lines = (
        f"{k.replace('_', '.')} {base64.b64encode(v.encode()).decode()}" for k, v in files.items()
    )
    return Report("\n".join(lines), buildpacks).droplet()


def test_a_later_process_type_replaces_its_namesake():
    droplet = droplet_of(
        config_0="name: [",
        config_1="name: tiny\nversion: 1.10\nconfig: {entrypoint_prefix: wrap}",
        launch_0="""processes:
- {type: web, command: one}
- {type: cron, command: one}
- {type: agent, command: spy, limits: {memory: 10}, platforms: {cloudfoundry: {sidecar_for: [web]}}}
""",
        release="---\naddons: []\nconfig_vars:\ndefault_process_types: {web: two, worker: two}",
        procfile="\ufeff# A comment\r\nworker:\ttrue\t\r\n\r\n",
    )
    assert droplet.commands == {"web": "two", "cron": "one", "worker": "true"}
    assert [(x.name, x.process_types, x.memory_mb) for x in droplet.sidecars] == [
        ("agent", ("web",), 10)
    ]
    assert (droplet.buildpacks, droplet.entrypoint_prefix) == (("first", "tiny 1.10"), "wrap")
    with pytest.raises(StagingError, match="Procfile is not valid YAML, at line 1; quote"):
        droplet_of(procfile="web: echo a: b")
    with pytest.raises(StagingError, match="Procfile must have lines such as"):
        droplet_of(procfile="web:./start")
    with pytest.raises(StagingError, match="bin/release of last is wrong"):
        droplet_of(release="Building...")


def test_the_builtin_stack_is_never_used_for_an_app():
    texts = dict.fromkeys(("version", "auctioneer", "url", "state_dir", "default_rootfs"), "")
    counts = {"cells": {}, "tasks": {}, "instances": {}, "lrps": 0, "pid": 0, "started_at": 0}
    room = dict.fromkeys(
        ("capacity", "available"), CellCapacity(memory_mb=0, disk_mb=0, containers=0)
    )
    cluster = Info(backend="docker", stacks=["cflinuxfs4"], providers=[], **texts, **counts, **room)
    assert choose_stack("cflinuxfs4", "", cluster).rootfs == "preloaded:cflinuxfs4"
    cluster = replace(cluster, builtin_stacks=("cflinuxfs4",))
    rootfs, remark = choose_stack("cflinuxfs4", "", cluster)
    assert rootfs == "docker:///cloudfoundry/cflinuxfs4?platform=linux/amd64"
    assert "only busybox" in remark
    assert "1 GB" in remark
    assert choose_stack("cflinuxfs4", "mine:1", cluster).rootfs == "docker:///mine#1"
    with pytest.raises(WorkloadError, match='no real stack is called "windows"'):
        choose_stack("windows", "", cluster)


def test_official_names_lead_to_their_releases():
    url = OFFICIAL["dotnet_core_buildpack"]._replace(version="2.4.1").url("http://m/", "cflinuxfs4")
    release = "http://m/dotnet-core-buildpack/releases/download/v2.4.1"
    assert url == f"{release}/dotnet-core-buildpack-cflinuxfs4-v2.4.1.zip"


@pytest.mark.parametrize(
    ("files", "languages"),
    [
        ("Gemfile package.json docs/requirements.txt", "ruby nodejs"),
        ("Pipfile tools/a.jar tools/a.go plot.R", "python"),
        ("pom.xml", "java"),
        ("shop.war", "java"),
        ("shop-1.0/bin/shop shop-1.0/lib/shop.jar", "java"),
        ("src/Shop/Shop.csproj www/index.php", "dotnet-core php"),
        ("pyproject.toml gems.rb", ""),
    ],
)
def test_a_buildpack_is_fetched_for_the_files_that_it_detects(files, languages):
    claiming = [each.language for each in OFFICIAL.values() if each.may_claim(files.split())]
    assert claiming == languages.split()


def test_an_app_may_reach_public_addresses_and_name_servers(app_with):
    app = app_with("")
    web, worker = define_processes(app, SETTING, DROPLET)
    staging = staging_task("t", app, SETTING, [], Blobs("p", "d", "c", False))
    task = on_app({"kind": "task", "command": "x"}, web, "t")
    assert web.egress_rules == worker.egress_rules == staging.egress_rules
    assert task["egress_rules"] == as_json(web)["egress_rules"]
    public, *dns = egress_rules(web)
    assert [(each.protocol, each.ports) for each in dns] == [("tcp", (53,)), ("udp", (53,))]
    ranges = (map(ipaddress.ip_address, each.split("-")) for each in public.destinations)
    reached = [net for ends in ranges for net in ipaddress.summarize_address_range(*ends)]
    private = ("10.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16")
    assert sum(net.num_addresses for net in reached) == 2**32 - 2**24 - 2**16 - 2**20 - 2**16
    assert not any(a.overlaps(ipaddress.ip_network(b)) for a in reached for b in private)
