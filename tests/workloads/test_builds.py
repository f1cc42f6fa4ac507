"""The keys `build` and `check: {command}`, and files that are meant for another command."""

import json
from pathlib import Path

import pytest

from rep.model import gojson
from rep.workloads.builds import Recipe, recipe_of
from rep.workloads.definition import check_workloads, definition_of
from rep.workloads.errors import WorkloadError
from rep.workloads.resolver import OfflineResolver
from rep.workloads.workload import read_workloads


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app").mkdir()
    for name in ("Dockerfile", "dev.Dockerfile"):
        Path("app", name).touch()


def load(text, name="web.yml"):
    Path(name).write_text(text)
    check_workloads(workloads := read_workloads(name))
    return workloads[0]


@pytest.mark.parametrize("args", ["{V: 1.10, E: ''}", "[V=1.10, E=]"])
def test_a_table_says_what_to_build(args):
    text = f"build: {{context: app, dockerfile: dev.Dockerfile, target: dev, args: {args}}}"
    app = Path("app").resolve()
    assert recipe_of(load(text)) == Recipe(
        context=app,
        dockerfile=app / "dev.Dockerfile",
        args=("V=1.10", "E="),
        target="dev",
        platform="",
    )


def test_a_command_as_the_check_is_a_monitor_and_opens_no_port():
    workload = load("command: db\nuser: pg\nworkdir: /d\ncheck: {command: ping -q, timeout: 5s}")
    lrp = json.loads(gojson.encode(definition_of(workload, OfflineResolver())))
    run = lrp["monitor"]["timeout"]["action"]["run"]
    assert [run[key] for key in ("path", "args", "user", "dir")] == ["ping", ["-q"], "pg", "/d"]
    assert lrp["monitor"]["timeout"]["timeout_ms"] == 5000
    assert not lrp.get("ports")
    assert not lrp.get("check_definition")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("build: nowhere", 'build: cannot read "nowhere"'),
        ("build: .", "there is no Dockerfile in"),
        ("build: app/Dockerfile", "is not a directory; to name a Dockerfile"),
        ("build: git@example.com:a/b.git", "not a URL"),
        ("build: {context: app, dockerfile: x}", 'build.dockerfile: cannot read "x"'),
        ("build: {contxt: app}", 'did you mean "context"'),
        ("build: {context: app, args: [=1]}", "build.args: each needs a name"),
        ("build: app\nstack: s", "build: cannot be given with stack"),
        ("command: x\ncheck: {timeout: 1s}", "check.command: is missing"),
        ("command: x\ncheck: {command: x, timeout: soon}", "check.timeout: "),
        ("command: x\ncheck: {command: x}\nmonitor: {run: {path: y}}", "beside monitor"),
        ("command: x\ncheck: pg_isready", "or {command: COMMAND}"),
        ("services: {db: {image: redis}}", "a Compose file; `rep import web.yml > rep.yml`"),
        ("applications: [{name: a}]", "a Cloud Foundry manifest; `rep push -f web.yml`"),
    ],
)
def test_mistakes_are_named(text, said):
    with pytest.raises(WorkloadError) as raised:
        load(text)
    assert said in str(raised.value)


def test_a_compose_file_is_known_by_its_name_too():
    with pytest.raises(WorkloadError, match=r"rep import compose\.yaml"):
        load("services: {db: {ports: !reset []}}", "compose.yaml")
    with pytest.raises(WorkloadError, match=r"no rep\.yml in .*; compose\.yaml is a Compose file"):
        read_workloads(".")
