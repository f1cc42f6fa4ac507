"""`rep import`, with the real Compose."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from rep.workloads import notations
from rep.workloads.compose.checks import over_tcp
from rep.workloads.compose.mounts import Mounts
from rep.workloads.compose.notes import Notes
from rep.workloads.compose.reading import Project, read_project
from rep.workloads.definition import check_workloads
from rep.workloads.errors import WorkloadError
from rep.workloads.workload import read_workloads
from tests.cli.terminal import Terminal, on_docker
from tests.conftest import in_ci
from tests.support.engine import ensure_image

PROJECT = """
name: shop
include: [jobs/compose.yml]
x-limits: &limits {resources: {limits: {memory: 1.5G, cpus: "0.5"}}}
services:
  web.app:
    build: {context: app, target: dev, args: [MODE=dev, "KEY=${TOKEN}"]}
    command: serve --price '$$5' --token=${TOKEN}
    environment:
      TOKEN:
      URL: pg://me:${FROM_DOTENV}@db
      LEVEL: ${LEVEL:-info}
      PRICE: $$5
    env_file: [web.env, {path: local.env, required: false}]
    ports: ["80", "127.0.0.1:5353:53/udp"]
    deploy: {<<: *limits, replicas: 2}
    volumes: ["${PWD}/app:/src:ro", uploads:/up, /src/node_modules, {type: tmpfs, target: /t}]
    depends_on:
      migrate: {condition: service_completed_successfully}
    cap_add: [NET_ADMIN]
  db:
    image: postgres:${PG:-17}
    container_name: store
    ports: ["5432:5432"]
    secrets: [password, {source: password, target: /etc/pw}]
    volumes: [data:/data]
    healthcheck: {test: "pg_isready -U $$PGUSER", start_period: 1m, timeout: 5s}
  debug: {image: busybox, profiles: [debug]}
volumes: {data: , uploads: }
secrets: {password: {file: password.txt}}
"""
JOBS = """
services:
  migrate:
    image: migrate
    command: [migrate, "a b"]
    environment: ["KEY=${FROM_JOBS}"]
    env_file: jobs.env
    depends_on: {db: {condition: service_healthy}}
"""
EXPECTED = """
name: db
image: postgres:17
memory: 0
ports: ["5432:5432"]
check: {command: pg_isready -h 127.0.0.1 -U $PGUSER, timeout: 5s}
start_timeout: 150s
internal_routes: [store]
secrets: {password: ./password.txt}
volumes: ["shop_data:/data", "./password.txt:/etc/pw:ro"]
---
name: migrate
kind: task
image: migrate
command: [migrate, a b]
memory: 0
env: {KEY: }
env_file: [./jobs/jobs.env]
depends_on: [db]
---
name: web-app
build: {context: ./app, args: [MODE=dev, KEY], target: dev}
command: serve --price '$5' -"-token=${TOKEN}"
memory: 1536M
instances: 2
ports: [80, "5353:53/udp"]
check: none
internal_routes: [web.app]
env: {TOKEN: , URL: , LEVEL: info, PRICE: $5}
env_file: [./web.env, {path: ./local.env, required: false}]
volumes:
  - ./app:/src:ro
  - shop_uploads:/up:shared
  - shop_web.app-src-node_modules:/src/node_modules:shared
depends_on: [migrate]
"""
COMMANDS = [
    "printf [%s] $WORDS '$WORDS' \"a ${WORDS}\" $$WORDS $EMPTY",
    "printf [%s] --key=${STAR:-x} ${EMPTY:-a} 'it`s \"$$(no)\" * \\ ${WORDS}'",
    ["printf", "[%s]", "$WORDS", "$EMPTY", "$ODD", "$$ODD"],
    ["printf", "[%s]", "$$WORDS", "*", "a b"],
    ["sh", "-c", "x=1; echo $$x ${WORDS}"],
    ["sh", "-c", "echo '${WORDS}' '$$x'"],
    "sh -c 'x=1; echo $$x'",
]

offline = Terminal("http://127.0.0.1:1")


@pytest.fixture(scope="module")
def _compose(tmp_path_factory):
    (directory := tmp_path_factory.mktemp("compose")).joinpath("compose.yml").write_text(
        "services: {a: {image: a}}"
    )
    try:
        read_project([str(directory)])
    except WorkloadError as error:
        (pytest.fail if in_ci() else pytest.skip)(str(error))


@pytest.fixture(autouse=True)
def _in_a_project(_compose, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def test_a_project_carries_over_without_secrets_and_the_rest_is_listed(tmp_path, monkeypatch):
    write({"compose.yml": PROJECT, "jobs/compose.yml": JOBS, "app/Dockerfile": ""})
    write({".env": "FROM_DOTENV=hush", "jobs/.env": "FROM_JOBS=hush", "password.txt": "hush"})
    write({"web.env": "A=hush", "jobs/jobs.env": "B=hush"})
    monkeypatch.setenv("TOKEN", "hush")
    for name in ("LEVEL", "PG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir("app")
    imported = offline("import", "../compose.yml")
    assert list(yaml.safe_load_all(imported.stdout)) == list(yaml.safe_load_all(EXPECTED))
    assert "hush" not in imported.output
    assert str(tmp_path) not in imported.output
    for listed in (
        "web.app.cap_add",
        "web.app.deploy.resources.limits.cpus",
        "web.app.volumes[/t]",
        'export URL="pg://me:${FROM_DOTENV}@db"',
        "db.image",
        "a fixed host port gives each rollout downtime",
        "debug\n      left out; to import it, name its profile",
    ):
        assert listed in imported.stderr

    (tmp_path / "rep.yml").write_text(imported.stdout)
    monkeypatch.setenv("URL", "u")
    monkeypatch.setenv("KEY", "k")
    check_workloads(read_workloads(".."))


def test_commands_print_what_they_print_under_compose(monkeypatch):
    variables = {"WORDS": "two words", "EMPTY": "", "ODD": "a;b*$c", "STAR": "*"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    services = {f"s{n}": {"image": "a", "command": each} for n, each in enumerate(COMMANDS)}
    write({"compose.yml": yaml.dump({"services": services})})
    theirs = read_project([]).resolved["services"]
    workloads = list(yaml.safe_load_all(offline("import").stdout))
    assert len(workloads) == len(COMMANDS)
    for ours in workloads:
        env = {name: os.environ[name] for name in ("PATH", *ours.get("env", ()))}
        printed = subprocess.check_output(notations.words(ours["command"]), env=env)
        assert printed == subprocess.check_output(theirs[ours["name"]]["command"]), ours


@pytest.mark.parametrize(
    ("written", "mended", "notes"),
    [
        ("pg_isready", "pg_isready -h 127.0.0.1", 1),
        ("/bin/pg_isready -q || exit 1", "/bin/pg_isready -h 127.0.0.1 -q || exit 1", 1),
        (["pg_isready", "-d", "a b"], ["pg_isready", "-h", "127.0.0.1", "-d", "a b"], 1),
        (["bash", "-c", "pg_isready -q"], ["bash", "-c", "pg_isready -h 127.0.0.1 -q"], 1),
        ("pg_isready --host=db", None, 0),
        ("./pg_isready.sh", None, 0),
        ("mysqladmin ping -h localhost", None, 1),
        ("mysqladmin ping -h 127.0.0.1", None, 0),
    ],
)
def test_a_check_that_a_databases_temporary_server_would_pass(written, mended, notes):
    noted = []
    assert (over_tcp(written, {}, noted.append), len(noted)) == (mended or written, notes)


def test_a_directory_has_its_override_and_mistakes_are_named(monkeypatch):
    assert "there is no compose.yaml in" in offline("import", status=1).stderr
    assert "there is no file x.yml" in offline("import", "x.yml", status=1).stderr
    write({"compose.yaml": "services: {a: {image: one}}"})
    write({"compose.override.yaml": "services: {a: {image: two}}"})
    assert "image: two" in offline("import").stdout
    write({"compose.yaml": "services: {a: {imgae: one}}"})
    assert "imgae" in offline("import", status=1).stderr
    monkeypatch.setenv("PATH", "")
    assert "neither `docker compose` nor `docker-compose`" in offline("import", status=1).stderr


def test_compose_is_found_as_a_plug_in_too(tmp_path, monkeypatch):
    if not (docker := shutil.which("docker")):
        pytest.skip("no docker command")
    if standalone := shutil.which("docker-compose"):
        Path("cli-plugins").mkdir()
        Path("cli-plugins/docker-compose").symlink_to(standalone)
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    Path("docker").symlink_to(docker)
    monkeypatch.setenv("PATH", str(tmp_path))
    write({"compose.yml": "services: {a: {image: one}}"})
    assert "image: one" in offline("import").stdout


@on_docker
def test_an_imported_project_runs(rep, monkeypatch):
    image = ensure_image("rep-test/base:v1")
    serve = "sh -c 'echo $$WORD ${OWN} >/tmp/index.html && exec httpd -f -p 80 -h /tmp'"
    services = {
        "site": {
            "image": image,
            "command": serve,
            "environment": ["WORD=hello"],
            "healthcheck": {"test": ["CMD", "wget", "-qO-", "127.0.0.1"]},
            "container_name": "alias",
        },
        "fetch": {
            "image": image,
            "command": "wget -qO- alias",
            "depends_on": {"site": {"condition": "service_healthy"}},
        },
        "last": {
            "image": image,
            "command": "sleep 600",
            "depends_on": {"fetch": {"condition": "service_completed_successfully"}},
        },
    }
    for service in services.values():
        service |= {"mem_limit": "64m", "pids_limit": 50}
    write({"compose.yml": yaml.dump({"services": services})})
    monkeypatch.setenv("OWN", "caller")
    write({"rep.yml": rep("import").stdout})
    rep("apply")
    assert rep("logs", "fetch").stdout == "hello caller\n"


def test_a_host_path_in_the_home_of_nobody_is_noted(tmp_path):
    project, notes = Project(directory=tmp_path, resolved={"services": {}}, written={}), Notes()
    mount = {"type": "bind", "source": "~no-such-user/a", "target": "/a"}
    assert Mounts(project, notes).take("web", {"volumes": [mount]})[0] == ["~no-such-user/a:/a"]
    assert any("is not there" in remark for remark in notes.keys_by_remark)
