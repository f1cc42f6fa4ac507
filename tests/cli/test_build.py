"""`build`, `--pull` and a command as the `check`, on real clusters."""

import asyncio
import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

from tests.backends.docker.registry import Registry
from tests.cli.terminal import on_docker, running_cluster
from tests.conftest import in_ci
from tests.support.engine import busybox_rootfs, docker, ensure_image

DOCKERFILE = """
FROM --platform=$BUILDPLATFORM {base} AS site
ARG GREETING
COPY . /site
RUN --mount=type=cache,target=/cache echo "$GREETING" $(ls /site) >/site/index.html
EXPOSE 8000
CMD ["httpd", "-f", "-p", "8000", "-h", "/site"]
FROM site AS broken
RUN echo "no such" "package" && false
"""
PODMANS_CLIENT = """#!/bin/sh
case "$1 $2 $DOCKER_BUILDKIT" in
    version*) echo " Podman Engine:" ;;
    "build --help"*) ;;
    build*1) exit 1 ;;
    *) exec {docker} "$@" ;;
esac
"""
WORKLOADS = """
workloads:
  - name: built
    build: {{context: app, target: {target}, args: [GREETING]}}
    image: {tag}
    check: {{command: test -s /site/index.html}}
  - {{name: reuses, kind: task, image: {tag}, command: cat /site/index.html}}
"""


@pytest.fixture
def _buildkit(monkeypatch, tmp_path):
    """Puts first on the PATH a `docker` command that has BuildKit."""
    environ = os.environ | {"DOCKER_BUILDKIT": "1"}
    for command in filter(Path.is_file, (Path(each, "docker") for each in os.get_exec_path())):
        usage = subprocess.run([command, "build", "--help"], env=environ, capture_output=True)
        if b"--progress" in usage.stdout:
            (tmp_path / "docker").symlink_to(command)
            monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
            return
    (pytest.fail if in_ci() else pytest.skip)("docker needs its buildx plug-in")


@on_docker
@pytest.mark.usefixtures("_buildkit")
def test_a_build_runs_changes_nothing_when_unchanged_and_fails_clearly(rep, capfd, monkeypatch):
    Path("app").mkdir()
    Path("app/Dockerfile").write_text(DOCKERFILE.format(base=ensure_image("rep-test/base:v1")))
    Path("app/.dockerignore").write_text("Dockerfile\n*.log\n")
    Path("app/one").touch()
    tag = f"rep-test/{uuid.uuid4().hex[:12]}"
    Path("rep.yml").write_text(WORKLOADS.format(target="site", tag=tag))
    monkeypatch.setenv("GREETING", "hello")
    with monkeypatch.context() as caller:  # The cluster's engine builds, whichever is the caller's.
        if os.environ.get("DOCKER_HOST", "").startswith("unix://"):
            caller.setenv("DOCKER_HOST", f"unix://{Path.cwd()}/absent.sock")
        rep("apply", "--wait")
    assert rep.page("built") == rep("logs", "reuses").stdout == "hello one\n"

    Path("app/ignored.log").touch()
    assert [each["outcome"] for each in rep.json("apply")] == ["unchanged", "unchanged"]

    Path("rep.yml").write_text(WORKLOADS.format(target="broken", tag=tag))
    assert "build: failed for built" in rep("apply", status=1).stderr
    assert "no such package" in capfd.readouterr().err

    Path("app/two").touch()
    Path("rep.yml").write_text(
        "name: built\nbuild: {context: app, target: site, args: {GREETING: hi}}"
    )
    assert rep.json("apply")[0]["definition"]["rootfs"].startswith("docker:///rep-build#built-")
    assert rep.page("built") == "hi one two\n"
    docker("rmi", "--force", tag)


@on_docker
def test_podman_is_not_asked_for_buildkit(rep, monkeypatch):
    """`make test-engines` builds on the real one."""
    (command := Path("bin/docker").absolute()).parent.mkdir()
    command.write_text(PODMANS_CLIENT.format(docker=shutil.which("docker")))
    command.chmod(0o755)
    monkeypatch.setenv("PATH", str(command.parent), prepend=os.pathsep)
    monkeypatch.delenv("DOCKER_BUILDKIT", raising=False)
    Path("Dockerfile").write_text(f"FROM {ensure_image('rep-test/base:v1')}\n")
    Path("rep.yml").write_text("{name: built, kind: task, build: ., command: echo ran}")
    rep("apply", "--wait")
    assert rep("logs", "built").stdout == "ran\n"


@on_docker
async def test_pull_refreshes_an_image_and_the_base_of_a_build(rep):
    async def seen(*flags):
        await asyncio.to_thread(rep, "rm", "--file", "rep.yml")
        await asyncio.to_thread(rep, "apply", "--wait", *flags)
        return [rep("logs", name).stdout for name in ("pulled", "built")]

    async with Registry(rootfs := busybox_rootfs()) as registry:
        Path("Dockerfile").write_text(f"FROM {registry.host}/base:v1\n")
        task = "kind: task, command: echo $FROM_IMAGE"
        Path("rep.yml").write_text(
            f"- {{name: pulled, image: '{registry.host}/app:v1', {task}}}\n"
            f"- {{name: built, build: ., {task}}}"
        )
        for name in ("app", "base"):
            await asyncio.to_thread(docker, "pull", f"{registry.host}/{name}:v1")
        registry.publish(rootfs, "FROM_IMAGE=newer")
        assert await seen() == ["pulled\n"] * 2
        assert await seen("--pull") == ["newer\n"] * 2
    assert f"cannot pull {registry.host}/app:v1" in rep("apply", "--pull", status=1).stderr


def test_a_command_that_never_passes_as_the_check_is_named_as_the_cause(rep):
    Path("w.yml").write_text(
        "command: sleep 600\ncheck: {command: echo not yet; false}\nstart_timeout: 0.3s"
    )
    said = rep("apply", "w.yml", status=1).stderr
    assert "not yet" in said
    assert "once its check's command exits with 0" in said


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Dockerfile").write_text("FROM scratch\n")
    Path("rep.yml").write_text("name: web\nbuild: .\ncommand: serve")


def test_the_process_backend_refuses_a_build(rep, project):
    said = rep("apply", status=1).stderr
    assert "rep.yml: build: this cluster runs host processes, and builds no images" in said


def test_the_sim_backend_runs_the_workload_and_says_that_it_built_nothing(project, tmp_path):
    with running_cluster("sim", tmp_path) as rep:
        applied = rep("apply", "--pull", "--detach")
    assert (applied.stdout, "web: not built" in applied.stderr) == ("web: created\n", True)
