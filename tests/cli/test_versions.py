"""`rep history`, `rep rollback` and `depends_on`, on real processes and containers."""

import json
import re
from pathlib import Path

import pytest

from tests.cli.terminal import running_cluster, until
from tests.support.engine import docker, ensure_image

PROJECT = """
- name: web
  command: echo web {web} >> {log}; exec sleep 600
  monitor: {{run: {{path: 'true'}}}}
  depends_on: [db, migrate]
- name: migrate
  kind: task
  command: {migrate} && echo migrated >> {log}
  depends_on: db
- name: db
  command: sleep 0.3; echo db >> {log}; touch up; exec sleep 600
  monitor: {{run: {{path: test, args: [-e, up]}}}}
"""


def states(rep, name):
    return [each["state"] for each in rep.json("history", name)]


def test_a_project_starts_in_order_through_a_failed_migration_and_down_and_up(tmp_path):
    log, file = tmp_path / "log", tmp_path / "rep.yml"

    def write(web, migrate):
        file.write_text(PROJECT.format(web=web, migrate=migrate, log=log))
        log.write_text("")

    with running_cluster("process", tmp_path) as rep:
        write("one", "true")
        rep("apply", file)
        until(lambda: log.read_text() == "db\nmigrated\nweb one\n")

        write("two", "echo bad SQL && false")
        error = rep("apply", file, status=1).stderr
        assert "  | bad SQL\n" in error
        assert "web is waiting for migrate, which has failed" in error
        row = r"^web +lrp +waiting +1/1 .* version 1 serves; waiting for migrate \(failed\)$"
        assert re.search(row, rep("ps").stdout, re.M)
        assert states(rep, "web") == ["waiting", "serving"]

    with running_cluster("process", tmp_path) as rep:
        until(lambda: log.read_text() == "db\nweb one\n")
        write("two", "sleep 0.1")
        rep("apply", file)
        until(lambda: log.read_text() == "migrated\nweb two\n")
        assert re.search(r"^2 +current .* changed command$", rep("history", "web").stdout, re.M)


def test_a_circle_or_an_unknown_name_starts_nothing(rep):
    for needs, why in (("a", "circle: "), ("dbb", 'no workload "dbb"; did you mean "db"?')):
        text = (
            "- {name: db, command: sleep 600}\n"
            "- {name: a, command: sleep 600, depends_on: [db, b]}\n"
            f"- {{name: b, command: sleep 600, depends_on: {needs}}}\n"
        )
        assert why in rep("apply", "-", stdin=text, status=1).stderr
    assert rep.json("ps", "--all") == []


@pytest.mark.docker
def test_a_version_keeps_its_image_through_a_rebuild_a_failure_and_down_and_up(tmp_path):
    tag, file = f"rep-test/versions:{tmp_path.name.lower()}", tmp_path / "rep.yml"
    label = f"rep-test={tmp_path}"
    site = f"- {{name: site, image: '{tag}', memory: 32M, max_pids: 32%s}}\n"
    job = f"- {{name: job, kind: task, image: '{tag}', memory: 32M, command: echo $PAGE}}\n"

    def rebuild(page):
        """Leaves the image before with no name of the user's, as `docker build` does."""
        serve = "CMD echo $PAGE > index.html; exec httpd -f -p 81"
        built = ensure_image(
            f"{tag}-new", changes=(serve, f"ENV PAGE={page}", "EXPOSE 81", f"LABEL {label}")
        )
        docker("tag", built, tag)
        docker("rmi", built)

    try:
        with running_cluster("docker", tmp_path) as rep:
            file.write_text(site % "" + job)
            rebuild("one")
            rep("apply", "--wait", file)
            rebuild("two")
            rep("scale", "site", "0")
            docker("image", "prune", "--force", f"--filter=label={label}")
            rep("scale", "site", "1")
            rep("restart", "job")
            until(lambda: rep("logs", "job").stdout == "one\n")

            file.write_text(site % ", command: sleep 600, start_timeout: 1s" + job)
            error = rep("apply", "--wait", file, status=1).stderr
            assert "the image has EXPOSE 81" in error
            assert "`ports: []`" in error
            assert rep("logs", "job").stdout == "two\n"
            assert states(rep, "site") == ["failed", "serving"]

        with running_cluster("docker", tmp_path) as rep:
            assert "with version 1 standing in" in rep("scale", "site", "2").stdout
            assert {until(lambda: page(rep)) for _ in range(2)} == {"one\n"}
            assert rep.json("rollback", "site")["rollback_of"] == 1
            assert rep.page("site") == "one\n"
            assert states(rep, "site") == ["current", "failed", "good"]
    finally:
        docker("image", "prune", "--all", "--force", f"--filter=label={label}")


def page(rep):
    try:
        return rep.page("site")
    except OSError:
        return None


def test_a_forgotten_host_path_is_named_at_the_start_and_forgiven_at_the_next(tmp_path, capfd):
    text = f"{{name: db, command: x, volumes: ['data:/data', '{tmp_path}:/init:ro']}}"
    allow = ("--allow-host-path", tmp_path)
    with running_cluster("sim", tmp_path, *allow) as rep:
        rep("apply", "--detach", "-", stdin=text)
        said = rep("apply", "--dry-run", "-", stdin=text.replace("x,", "y,")).stdout
        assert "would replace its instances, with downtime, as it writes a volume" in said
    with running_cluster("sim", tmp_path) as rep:
        assert "no instance of db can start: host path" in capfd.readouterr().err
        refused = rep("apply", "-", stdin=f"[{{name: first, command: x}}, {text}]", status=1)
        assert ("--allow-host-path" in refused.stderr, refused.stdout) == (True, "")
        for target in ("db", "db/0"):
            refused = rep("restart", target, status=1)
            assert ("--allow-host-path" in refused.stderr, refused.stdout) == (True, "")
        until(lambda: rep.json("ps")[0]["status"] == "crashed")
    with running_cluster("sim", tmp_path, *allow) as rep:
        until(lambda: rep.json("ps")[0]["status"] == "running", timeout_s=20)  # No back-off.


def gated(name, version):
    """An LRP that is healthy once the file `VERSION.ok` is there, and ends at `VERSION.end`."""
    at = Path(version).absolute()
    command = f"until test -e {at}.end; do sleep 0.05; done; exit 7"
    return json.dumps({"name": name, "command": command, "check": {"command": f"test -e {at}.ok"}})


def test_a_stand_in_that_keeps_crashing_gives_way_to_the_version_before(rep):
    for version in ("one", "two"):
        Path(f"{version}.ok").touch()
        probe = "{name: t, kind: task, command: echo %s, depends_on: x}"  # It awaits the probation.
        rep("apply", "--wait", "-", stdin=f"[{probe % version}, {gated('x', version)}]")
    Path("three.end").touch()
    rep("apply", "-", stdin=gated("x", "three"), status=1)
    Path("two.ok").rename("two.end")
    until(lambda: states(rep, "x") == ["failed", "failed", "serving"])
    until(lambda: re.search(r"^x .* 1/1 .*version 1", rep("ps").stdout, re.M))
    rep("scale", "x", "0")
    assert states(rep, "x") == ["failed", "failed", "good"]
    assert "back to version 1" in rep("rollback", "x").stdout


def test_apply_judges_only_its_own_version(rep):
    Path("one.ok").touch()
    rep("apply", "-", stdin=json.dumps(json.loads(gated("z", "one")) | {"instances": 2}))
    for version in ("two", "three"):
        Path(f"{version}.json").write_text(gated("z", version))
    with rep.spawn("apply", "two.json") as applying:
        assert b"replacing" in applying.stdout.readline()
        Path("one.ok").rename("one.end")
        until(lambda: "crash 1" in rep("events", "z").stdout)
        Path("two.ok").touch()
        assert applying.wait() == 0, applying.stderr.read()
    with rep.spawn("apply", "three.json") as applying:
        assert b"replacing" in applying.stdout.readline()
        rep("rollback", "--detach", "z")
        assert applying.wait() == 1
        assert b"version 4 took the place of version 3" in applying.stderr.read()


def test_apply_says_that_what_crashed_has_come_to_run(rep):
    once = Path("once").absolute()
    text = (
        f"- {{name: shaky, command: 'mkdir {once} && exit 1; touch {once}/up; exec sleep 600',\n"
        f"   check: {{command: 'test -e {once}/up'}}}}\n"
        "- {name: after, kind: task, command: 'true', depends_on: shaky}\n"
    )
    said = rep("apply", "--wait", "-", stdin=text, status=1).stderr
    assert re.search(r"shaky/0 crashed.*Since then, shaky has come to run", said, re.S)
    assert "Exit status 1" in rep("logs", "--verbose", "--since", "1d", "shaky").stdout


def test_a_crash_while_a_dependency_is_down_names_that(rep):
    text = (
        "- {name: db, command: sleep 600}\n"
        "- {name: w, command: 'test ! -e GONE && exec sleep 600', depends_on: db,\n"
        "   check: {command: 'test ! -e GONE'}}\n"  # Or a slow crash would count as a start.
        "- {name: t, kind: task, command: 'true', depends_on: w}\n"  # It awaits w's probation.
    )
    rep("apply", "-", stdin=text.replace("GONE", str(gone := Path("gone").absolute())))
    rep("scale", "db", "0")
    gone.touch()
    assert "waiting for db" in rep("restart", "w", status=1).stderr
    assert states(rep, "w") == ["current"]
