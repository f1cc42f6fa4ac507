"""`rep push` and `rep buildpacks`, against real clusters."""

import hashlib
import io
import json
import shutil
import signal
import subprocess
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from rep.web.client import Client
from rep.workloads.push.buildpacks import OFFICIAL
from tests.cli.terminal import on_docker, until
from tests.support.engine import busybox_rootfs, docker, ensure_image
from tests.support.reference import ROOT
from tests.support.stack import stack_image

EXAMPLE = ROOT / "config/cf-app"
STOPPED = ("-i", 0, "-m", "32M")
"""Flags for an app that is only staged, to look at it with `rep run --app`."""


@pytest.fixture(autouse=True)
def mirror(rep, tmp_path_factory, monkeypatch):
    """Serves its `directory` in place of the official releases, and lists what is `asked` of it."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.asked.append(self.path)

        def log_error(self, *_):
            pass

    directory = tmp_path_factory.mktemp("mirror")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        server.directory, server.asked = directory, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("REP_BUILDPACK_BASE_URL", server.url)
        # So that no test can pull the real stack.
        monkeypatch.setenv("REP_STACK_IMAGE", f"127.0.0.1:{server.server_port}/stack")
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
    if kept := {each["name"] for each in rep.json("buildpacks")}:
        rep("buildpacks", "rm", *kept)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def buildpack(directory, **scripts):
    for name, text in scripts.items():
        write({f"{directory}/bin/{name}": f"#!/bin/bash\nset -eu\n{text}\n"})
        Path(directory, "bin", name).chmod(0o755)
    return f"./{directory}"


def release(mirror, name, directory):
    """Puts a directory on the mirror as an official buildpack's release, and returns the zip."""
    path = Path(OFFICIAL[name].url(str(mirror.directory), "cflinuxfs4"))
    return Path(shutil.make_archive(path.with_suffix(""), "zip", directory))


def environment(text):
    return dict(each.split("=", 1) for each in text.split("\0") if each)


def app_rows(rep, app):
    return {row["guid"]: row for row in rep.json("ps", "--all") if row.get("app") == app}


@on_docker
@pytest.mark.stack
def test_the_example_from_its_first_push_to_its_removal(rep, monkeypatch):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    monkeypatch.setenv("REP_STACK_IMAGE", stack_image())
    said = rep("push").stdout
    assert "-----> Installing the web server\n-----> Building the page\n" in said
    assert "notes: staged with notes 1.0\n" in said
    assert "notes: 2 instances running at http://notes.localhost:" in said
    assert "notes--worker: 1 instance running\n" in said
    page = "<p>The first note.</p>\n<address>Hello from instance {}</address>\n"
    assert {rep.page("notes") for _ in range(2)} == {page.format(0), page.format(1)}
    assert rep("push").stdout.startswith("notes: nothing to stage\nnotes: unchanged\n")

    env = environment(rep("exec", "notes/1", "env", "-0").stdout)
    assert (env["HOME"], env["PWD"], env["USER"]) == ("/home/vcap/app", "/home/vcap/app", "vcap")
    assert (env["SIGNATURE"], env["MEMORY_LIMIT"]) == ("Hello from instance 1", "64m")
    assert env["DATABASE_URL"] == "postgres://notes:example-password@db/notes"
    assert json.loads(env["VCAP_SERVICES"])["user-provided"][0]["name"] == "notes-db"
    application = json.loads(env["VCAP_APPLICATION"])
    assert (application["instance_index"], application["uris"]) == (1, ["notes.localhost"])
    assert application["instance_id"] == env["CF_INSTANCE_GUID"]

    write({"app/index.txt": "The second.\n", "services.yml": "notes-db: {uri: new-password}"})
    said += (second := rep("push", "-i", 1).stdout)
    assert "-----> Using the cached web server" in second
    assert "The second." in rep.page("notes")
    probe = 'cat index.txt; echo "$VCAP_SERVICES" | grep -o "[a-z]*-password"'
    assert rep("exec", "notes--worker", "sh", "-c", probe).stdout == "The second.\nnew-password\n"

    buildpack("buildpack", finalize="echo It broke. >&2; exit 3")
    failed = rep("push", status=1).stderr
    assert "It broke.\n" in failed
    assert f"bin/finalize of {Path.cwd()}/buildpack exited with status 3" in failed
    assert "The second." in rep.page("notes")

    assert "`rep rollback notes`" in rep("rollback", "notes--worker", status=1).stderr
    rep("rollback", "notes")
    assert "The first note." in rep.page("notes")
    first = "The first note.\nexample-password\n"
    assert rep("exec", "notes--worker", "sh", "-c", probe).stdout == first
    assert rep("run", "--app", "notes", "--", probe).stdout == first

    client = Client(rep.url)
    shown = [client.send("GET", each).decode() for each in ("lrps", "tasks", "workloads")]
    shown += (rep(*each).output for each in (["events", "--json"], ["history", "notes", "--json"]))
    logs = Path(json.loads(client.send("GET", "info"))["state_dir"], "logs")
    shown += (log.read_text() for log in logs.iterdir())
    assert [text for text in (said, *shown) if "example-password" in text] == []

    rep("rm", "notes")
    until(lambda: not app_rows(rep, "notes"))
    until(lambda: "buildpack-cache.notes" not in rep("blobs").stdout)


@on_docker
@pytest.mark.stack
def test_an_official_buildpack_is_fetched_once_and_needs_a_real_stack(rep, mirror, monkeypatch):
    write({"app/requirements.txt": "", "app/old.php": ""})  # So PHP's would be tried next.
    push = ("push", "py", "-p", "app", *STOPPED)
    only_root = busybox_rootfs(files={"etc/passwd": b"root:x:0:0::/root:/bin/sh\n"})
    monkeypatch.setenv("REP_STACK_IMAGE", ensure_image("rep-test-only-root:1", rootfs=only_root))
    offline = rep(*push, status=1).stderr
    name = OFFICIAL["python_buildpack"].url("", "cflinuxfs4").rpartition("/")[2]
    assert f"{name}: status 404" in offline
    assert f"rep buildpacks add python_buildpack {name}\n" in offline
    read_only = '! touch "$(dirname "$0")/x" 2>/dev/null || exit 9'
    buildpack("python", detect="echo python", compile=f"{read_only}; echo $CF_STACK", release="")
    zipped = release(mirror, "python_buildpack", "python")
    assert "unable to find user vcap" in rep(*push, status=1).stderr
    monkeypatch.delenv("REP_STACK_IMAGE")
    said = rep(*push, "--stack-image", stack_image()).stdout
    assert "cflinuxfs4\npy: staged with python\n" in said
    assert len(mirror.asked) == 2
    (kept,) = rep.json("buildpacks")
    assert kept["digest"] == hashlib.sha256(zipped.read_bytes()).hexdigest()


@on_docker
def test_a_docker_app_and_its_sidecar(rep, mirror, request):
    image = f"127.0.0.1:{mirror.server_port}/boxed:1"
    docker("tag", ensure_image("rep-test-boxed-app:1"), image)
    request.addfinalizer(lambda: docker("rmi", image))
    manifest = f"""applications:
- name: boxed
  docker: {{image: "{image}"}}
  memory: 32M
  command: echo $MEMORY_LIMIT $VCAP_APPLICATION > /tmp/index.html; exec httpd -f -p $PORT -h /tmp
  sidecars:
  - {{name: s, process_types: [web], memory: 8M, command: "mkfifo /end; cat /end; sleep 1"}}
"""
    write({"manifest.yml": manifest})
    rep("push")
    memory, application = rep.page("boxed").split(maxsplit=1)
    assert (memory, json.loads(application)["instance_index"]) == ("24m", 0)
    task = rep(
        "run", "--app", "boxed", "-m", "16M", "echo ${PORT-none} $MEMORY_LIMIT $VCAP_SERVICES"
    )
    assert task.stdout == "none 16m {}\n"
    rep("exec", "boxed", "sh", "-c", "echo > /end")
    until(lambda: "Codependent step exited" in rep("events", "boxed").stdout)
    again = rep("push", "boxed", "--no-manifest", "-o", image, "--restage", status=1).stderr
    assert f"--docker-image: cannot pull {image}" in again


def test_several_buildpacks_make_one_droplet(rep, mirror):
    launch = "processes: [{type: cron, command: tick}, {type: web, command: early}]"
    supply = (
        f'echo "$4 $(ls "$2")" > "$3/$4/seen"; touch "$2/kept"; echo "{launch}" > $3/$4/launch.yml'
    )
    buildpack("repo", supply=supply)
    git = "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a; git tag v1"
    subprocess.run(git, shell=True, cwd="repo", check=True)
    buildpack(
        "zip/top",
        detect="exit 1",
        supply='echo "config: {entrypoint_prefix: env PREFIXED=1 bash -c}" > "$3/$4/config.yml"',
        finalize="""echo 'echo noise; export ORDER=buildpack' > "$5/a.sh" """,
        release="echo 'default_process_types: {web: late}'",
    )
    shutil.make_archive(mirror.directory / "last", "zip", "zip")
    write({"app/.profile.d/b.sh": "ORDER+=,app", "app/.profile": "ORDER+=,profile"})
    push = ("push", "many", "-p", "app", "-b", f"file://{Path.cwd()}/repo#v1")
    push += ("-b", f"{mirror.url}/last.zip", *STOPPED)
    assert "many--cron: no instances" in rep(*push).stdout
    write({"app/Procfile": "worker: work"})
    rep(*push)
    assert {"many--cron", "many--worker"} < app_rows(rep, "many").keys()
    probe = "echo $ORDER $PREFIXED; cat $DEPS_DIR/0/seen; exit 7"
    assert (
        rep("run", "--app", "many", probe, status=7).stdout == "buildpack,app,profile 1\n0 kept\n"
    )
    setup = json.loads(Client(rep.url).send("GET", "lrps", "many"))["desired"]["setup"]
    data = rep("blobs", "get", setup["download"]["cache_key"], "-o", "-").stdout_bytes
    with tarfile.open(fileobj=io.BytesIO(data)) as droplet:
        top = {Path(name).parts[:1] for name in droplet.getnames()} - {()}
        info = json.load(droplet.extractfile("./staging_info.yml"))
    assert {name for (name,) in top} == {
        "app",
        "deps",
        "logs",
        "profile.d",
        "tmp",
        "staging_info.yml",
    }
    prefix = {"entrypoint_prefix": "env PREFIXED=1 bash -c"}
    assert info == {"detected_buildpack": "", "start_command": "late", "config": prefix}
    rep("rollback", "--detach", "many", 1)
    until(lambda: "many--worker" not in app_rows(rep, "many"))


def test_detection_takes_the_first_that_claims_the_app(rep, mirror):
    write({"app/package.json": "{}"})
    push = ("push", "found", "-p", "app", *STOPPED)
    for name, status in (("no", 1), ("yes", 0), ("later", 0)):
        detect = f"echo {name}; exit {status}"
        rep("buildpacks", "add", name, buildpack(name, detect=detect, compile="", release=""))
    assert [each["name"] for each in rep.json("buildpacks")] == ["no", "yes", "later"]
    assert "staged with yes\n" in rep(*push).stdout
    assert "nothing to stage" in rep(*push, "-c", "other").stdout
    again = rep("push", "found", "-p", "app")
    assert "found keeps -c other -m 32M from an earlier push" in again.stderr
    assert "found: unchanged" in again.stdout
    assert "staged with yes\n" in rep(*push, "--restage").stdout
    assert mirror.asked == []
    rep("buildpacks", "rm", "yes", "later")
    release(mirror, "nodejs_buildpack", "no")
    rep("buildpacks", "add", "nodejs_buildpack")
    assert "bin/detect of no, nodejs_buildpack said no" in rep(*push, status=1).stderr
    assert 'did you mean "ruby_buildpack"' in rep(*push, "-b", "rubybuildpack", status=1).stderr
    assert "has no bin/detect" in rep("buildpacks", "add", "x", "app", status=1).stderr


@pytest.mark.parametrize(
    ("first", "last", "error", "status"),
    [
        ({"supply": "exit 4"}, {"compile": ""}, "bin/supply of {}/a exited with status 4", 225),
        ({"compile": ""}, {"compile": ""}, "{}/a has no bin/supply", 225),
        ({"supply": ""}, {"compile": "exit 5"}, "bin/compile of {}/b exited with status 5", 223),
        ({"supply": ""}, {"finalize": ""}, "{}/b has no bin/release", 224),
    ],
)
def test_a_failure_names_its_script(rep, first, last, error, status):
    write({"app/x": ""})
    buildpacks = ("-b", buildpack("a", **first), "-b", buildpack("b", **last))
    assert error.format(Path.cwd()) in rep("push", "bad", "-p", "app", *buildpacks, status=1).stderr
    (row,) = app_rows(rep, "bad").values()
    assert row["cause"]["exit_status"] == status
    rep("rm", "bad")
    assert app_rows(rep, "bad") == {}


def test_staging_is_live_and_ends_with_ctrl_c(rep):
    write({"app/x": ""})
    slow = buildpack("slow", compile="echo Compiling; sleep 600")
    with rep.spawn("push", "slow", "-p", "app", "-b", slow) as push:
        assert b"Compiling\n" in push.stdout
        push.send_signal(signal.SIGINT)
        assert push.wait() == 130
    assert [row["status"] for row in app_rows(rep, "slow").values()] == ["cancelled"]


def test_a_later_push_cancels_the_staging_of_an_earlier_one(rep):
    write({"app/x": ""})
    slow = buildpack("slow", compile="echo Compiling; sleep 600")
    quick = buildpack("quick", compile="", release="")
    with rep.spawn("push", "twice", "-p", "app", "-b", slow) as earlier:
        assert b"Compiling\n" in earlier.stdout
        later = rep("push", "twice", "-p", "app", "-b", quick, status=1).stderr
        assert "Cancelled twice--staging-" in later
        assert "web has no start command" in later
        assert earlier.wait() == 1
        assert b"it was cancelled, as by a later push" in earlier.stderr.read()
    assert "buildpack-cache.twice" in rep("blobs").stdout
    rep("rm", "twice")
    assert "buildpack-cache.twice" not in rep("blobs").stdout


def test_other_processes_wait_for_a_healthy_web_and_keep_their_scale(rep):
    plain = buildpack("plain", compile="", release="")
    manifest = f"applications: [{{name: two, path: app, buildpack: {plain}, memory: 32M}}]"
    write({"manifest.yml": manifest, "app/Procfile": "web: sleep 600\nworker: sleep 601"})
    rep("push", "--detach", "-u", "process")
    until(lambda: "two--worker" in app_rows(rep, "two"))
    rep("scale", "--detach", "two--worker", 1)
    write({"app/Procfile": "web: exit 1\nworker: sleep 602"})
    crashed = rep("push", "-u", "port", status=1).stderr
    assert "two/0 crashed" in crashed
    assert "push a fix" in crashed
    worker = json.loads(Client(rep.url).send("GET", "lrps", "two--worker"))["desired"]
    assert (worker["action"]["run"]["args"][-1], worker["instances"]) == ("sleep 601", 1)
    write({"app/Procfile": "worker: sleep 603"})
    assert "two--worker: 1 instance running" in rep("push", "-i", 0).stdout
    rep("run", "--detach", "--app", "two", "-m", "32M", "sleep 600")
    rep("rm", "two")
    until(lambda: not app_rows(rep, "two"))


@pytest.mark.parametrize("web", [0, 1])
def test_a_version_is_judged_by_all_its_processes(rep, web):
    plain = buildpack("plain", compile="", release="")
    write({"app/Procfile": "web: sleep 600"})

    def push(command, status=0):
        processes = [
            {"type": "web", "instances": web, "memory": "32M", "health-check-type": "process"},
            {"type": "worker", "instances": 1, "memory": "32M", "command": command},
        ]
        app = {"name": "k", "path": "app", "buildpack": plain, "processes": processes}
        write({"manifest.yml": json.dumps({"applications": [app]})})
        return rep("push", status=status)

    push("sleep 600")
    assert "status 41" in push("exit 41", status=1).stderr
    assert "status 42" in push("exit 42", status=1).stderr
    versions = rep.json("history", "k")
    assert [each["state"] for each in versions] == ["failed", "failed", "good"]
    assert versions[1]["reason"] == "k--worker: APP/PROC/WORKER: Exited with status 41"
    assert "[APP/PROC/WORKER/0] OUT Exit status 41" in rep("logs", "k").stdout
    assert "back to version 1" in rep("rollback", "k").stdout
    rep("rm", "k")
    until(lambda: not app_rows(rep, "k"))


def test_an_app_that_never_gets_ready_says_so_and_takes_commands(rep):
    plain = buildpack("plain", compile="", release="")
    ready = "readiness-health-check-type: http, readiness-health-check-http-endpoint: /ready"
    write({"manifest.yml": f"applications: [{{name: shy, path: app, {ready}}}]", "app/x": ""})
    flags = ("-b", plain, "-c", "sleep 600", "-u", "process", "-m", "32M")
    rep("push", "--detach", *flags)
    until(lambda: app_rows(rep, "shy")["shy"]["status"] == "unready")
    said = rep("push", "--timeout", "1s", *flags, status=1).stderr
    assert "until it passes its readiness check, on 0.0.0.0:8080/ready" in said
    assert rep("exec", "shy", "echo", "in").stdout == "in\n"


def test_an_app_with_a_path_of_its_own_is_staged(rep):
    plain = buildpack("plain", compile='echo "with $PATH"', release="")
    write({"manifest.yml": "applications: [{name: own, path: app, env: {PATH: /x}}]", "app/x": ""})
    assert "with /x\n" in rep("push", "-b", plain, "-c", "true", *STOPPED).stdout


def test_a_name_that_another_workload_has_is_refused(rep):
    rep("run", "--detach", "--name", "taken", "--instances", 0, "sleep", 1)
    write({"x": ""})
    assert 'another workload is called "taken"' in rep("push", "taken", status=1).stderr
    assert "was not pushed" in rep("run", "--app", "taken", "true", status=125).stderr
