"""`rep apply`, and the commands that change what it has started."""

import json
import re
import shutil
from pathlib import Path

from rep.cli import waiting
from tests.cli.terminal import on_both_backends, until
from tests.support.cfdot_records import FILES, LRP
from tests.support.reference import ROOT


def guids(rep, name):
    return set(rep("ps", "--quiet", name).stdout.split())


@on_both_backends
def test_the_examples(rep):
    config = ROOT / "config"
    files = (config / "task.yml", config / "web", config / "push")
    assert {each["outcome"] for each in rep.json("apply", "--wait", *files)} == {"created"}
    assert rep("logs", "task").stdout.startswith("hello from ")
    assert rep("blobs", "get", "answer", "-o", "-").stdout == "42\n"
    assert "Hello from a Diego cell" in rep.page("web")
    assert {rep.page("web", "/instance.txt") for _ in range(2)} == {"instance 0\n", "instance 1\n"}
    assert "<h2>Second post</h2>" in rep.page("blog")
    until(lambda: re.search(r"^web/1 \| .*200", rep("logs", "web").stdout, re.M))
    assert {each["outcome"] for each in rep.json("apply", *files)} == {"unchanged"}
    assert rep("rm", "-f", config / "push").stdout == "blog-staging: removed\nblog: removed\n"


def test_what_cfdot_prints_is_applied_and_its_files_are_never_shown(rep):
    assert rep("apply", "-", stdin=json.dumps(LRP)).stderr == ""
    newer = LRP | {"volume_mounted_files": FILES, "update_strategy": 1}
    said = rep("apply", "-", stdin=json.dumps(newer))
    assert said.stderr == ""
    assert "volume_mounted_files: changed" in said.stdout
    assert "hunter2" not in said.stdout
    newer["volume_mounted_files"] = [FILES[0] | {"content": "hunter3"}]
    assert "hunter" not in rep("apply", "--json", "-", stdin=json.dumps(newer)).stdout


def test_new_source_is_staged_again_and_rolled_out(rep):
    shutil.copytree(ROOT / "config/push", ".", dirs_exist_ok=True)
    rep("apply")
    Path("app/posts.txt").write_text("Third post\n")
    said = rep("apply").stdout
    assert "blog-staging: changed; running again\n  local files: changed\n" in said
    assert "blog: changed; replacing its instances\n" in said
    assert {rep.page("blog") for _ in range(4)} == {"<h2>Third post</h2>\n"}


def test_what_changed_is_said_and_a_bad_change_keeps_the_old_instances(rep):
    text = "command: sleep 600\nenv: {KEY: old-secret}\nmonitor: {run: {path: 'true'}}\n"
    rep("apply", "-", stdin=f"name: w\n{text}")
    rep("scale", "w=2")
    before = guids(rep, "w")
    Path("w.yml").write_text(text)
    assert rep("apply", "w.yml").stdout == "w: unchanged\nw: 2 instances running\n"

    Path("w.yml").write_text(text.replace("old-", "new-") + "memory: 1G")
    assert rep("apply", "--dry-run", "w.yml").stdout == (
        "w: changed; would replace its instances\n  env.KEY: changed\n  memory_mb: 256 -> 1024\n"
    )
    assert guids(rep, "w") == before

    Path("w.yml").write_text("command: echo oops; exit 2\nmonitor: {run: {path: 'false'}}")
    error = rep("apply", "w.yml", status=1).stderr
    assert "Exited with status 2\n  | oops\nThe old instances still serve." in error
    assert guids(rep, "w") >= before

    Path("w.yml").write_text(text + "instances: 1")
    rep("apply", "w.yml")
    before = until(lambda: found if len(found := guids(rep, "w")) == 1 else None)
    rep("restart", "w/0")
    assert guids(rep, "w") - before
    assert rep("scale", "w", "0").stdout.endswith("w: no instances\n")
    assert guids(rep, "w") == set()


def test_an_old_worker_has_ended_when_apply_returns(rep):
    log = Path("log").absolute()
    script = f"trap 'sleep 0.5; echo ended >>{log}; exit' TERM; touch armed"
    script += "; while sleep 0.1; do :; done"
    for version in (1, 2):
        check = {"command": "test -e armed"}
        worker = {"name": "w", "command": f"{script} # {version}", "check": check}
        rep("apply", "-", stdin=json.dumps(worker))
    assert log.read_text() == "ended\n"


def test_each_workload_that_does_not_run_says_why(rep):
    Path("all.yml").write_text(
        "- {name: big, command: sleep 600, memory: 100T}\n"
        "- {name: quits, command: 'true'}\n"
        "- {name: fails, kind: task, command: 'echo why; exit 9'}\n"
    )
    error = rep("apply", "--wait", "all.yml", status=1).stderr
    assert "no cell takes big: insufficient resources: memory" in error
    assert "An LRP must stay in the foreground" in error
    assert "fails failed: TASK: Exited with status 9\n  | why\n" in error
    assert re.search(r"^big +lrp +unplaced +0/1 +100T .* insufficient", rep("ps").stdout, re.M)
    again = rep("apply", "-", stdin=Path("all.yml").read_text().splitlines()[2], status=1)
    assert again.stdout == "fails: unchanged, so it is not run again\n"
    first_run = rep.json("ps", "fails")["created_at"]
    rep("restart", "--detach", "fails")
    assert rep.json("ps", "fails")["created_at"] > first_run


def test_a_slow_start_and_another_tools_ignore_file_are_pointed_out(rep, monkeypatch):
    monkeypatch.setattr(waiting, "SLOW_START_S", 0)
    Path(".dockerignore").write_text(".env\n")
    text = "{name: deaf, command: sleep 600, dir: ., ports: 81, start_timeout: 1s}"
    said = rep("apply", "-", stdin=text, status=1).stderr
    assert ".dockerignore has no effect" in said
    assert said.count("deaf has yet to pass its check, on 0.0.0.0:81") == 1
    Path(".repignore").touch()
    assert rep("apply", "--dry-run", "-", stdin=text).stderr == ""


def test_a_name_is_not_taken_over_by_accident(rep):
    rep("apply", "-d", "-", stdin="{name: w, command: sleep 600}")
    for flags in ((), ("--instances", "3")):
        assert '"w" is taken' in rep("run", "--name", "w", *flags, "true", status=125).stderr
    error = rep("apply", "-", stdin="{name: w, kind: task, command: id}", status=1).stderr
    assert '"w" is an LRP now; `rep rm w` first' in error
    assert [(row["kind"], row["instances"]) for row in rep.json("ps", "--all")] == [("lrp", 1)]


def test_one_bad_file_keeps_all_from_being_applied(rep):
    Path("good.yml").write_text("command: sleep 600")
    Path("bad.toml").write_text('comand = "x"')
    error = rep("apply", "good.yml", "bad.toml", status=1).stderr
    assert error == 'Error: bad.toml: comand: unknown key; did you mean "command"?\n'
    assert rep.json("ps") == []
    assert "there is no rep.yml in" in rep("apply", status=1).stderr


def test_the_manuals_files(rep):
    texts = re.findall(
        r"^```yaml\n(.*?)^```", (ROOT / "docs/workloads.md").read_text(), re.S | re.M
    )
    assert len(texts) == 3
    shown = re.search(r"^ +name: web.*?\n\n", rep("apply", "--help").stdout, re.S | re.M)[0]
    for text in (*texts, shown):
        without_image = re.sub(r"(?m)^ *image: .*\n", "", text)
        assert "would be created" in rep("apply", "--dry-run", "-", stdin=without_image).stdout


def test_an_apps_own_lines_are_shown_even_if_they_look_like_the_cells(rep):
    Path("w.yml").write_text("command: echo Downloading models...; echo Exit status 7; exit 1")
    said = rep("apply", "w.yml", status=1).stderr
    assert "  | Downloading models...\n  | Exit status 7\n" in said
    assert "creating container" not in said


def test_a_route_that_is_not_served_is_named(rep):
    Path("a.yml").write_text("command: sleep 600\ncheck: none\nroute: ['*.shop', shop/Cart]")
    (applied,) = rep.json("apply", "--dry-run", "a.yml")
    (route,) = applied["definition"]["routes"]["cf-router"]
    assert route["hostnames"] == ["*.shop.localhost", "shop.localhost/cart"]
    route["route_service_url"] = "https://auth.example.com"
    said = rep("apply", "--dry-run", "-", stdin=json.dumps(applied["definition"])).stderr
    assert "a: shop.localhost/cart: is refused with 501" in said
