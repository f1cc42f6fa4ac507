"""The Docker engine that tests run on. Images and leftovers go through the `docker` command."""

import asyncio
import fcntl
import functools
import io
import os
import shutil
import subprocess
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from rep.model.rootfs import BUILTIN_STACK
from tests.support.logs import CapturedLog

# No registry answers there, so the host's busybox is the toolbox and no test leaves the machine.
ABSENT_TOOLBOX = "127.0.0.1:1/busybox:musl"
TOOLBOX = os.environ.get("TOOLBOX") or ABSENT_TOOLBOX
"""The image that `make test TOOLBOX=...` names. Its busybox is also in the tests' own images."""

USERS = {
    "etc/passwd": b"root:x:0:0::/root:/bin/sh\nvcap:x:2000:2000::/home/vcap:/bin/sh\n",
    "etc/group": b"root:x:0:\nstaff:x:50:\nvcap:x:2000:\n",
}


@functools.cache
def engine_problem():
    from rep.backends import docker as backend

    # In a thread, because the caller may be inside an event loop.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, backend.engine_problem()).result()


def make_docker_backend(owner, work_dir, **overrides):
    from rep.backends.docker import DockerBackend

    defaults = {
        "stacks": {"cflinuxfs4": BUILTIN_STACK},
        "toolbox_image": TOOLBOX,
        "logger": CapturedLog().logger,
    }
    return DockerBackend(owner=owner, work_dir=work_dir, **defaults | overrides)


def docker(*args, stdin=None):
    """Runs the `docker` command and gives its output."""
    done = subprocess.run(["docker", *args], input=stdin, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


def docker_exec(container, *command):
    """Like `docker("exec", ...)`, but waits out the pause in which a container's names change."""
    for _ in range(100):
        try:
            return docker("exec", container, *command)
        except AssertionError as error:
            if "paused" not in str(error):
                raise
        time.sleep(0.1)
    raise AssertionError(f"{container} stays paused")


@functools.cache
def engine_architecture():
    return docker("version", "--format", "{{.Server.Arch}}")


def containers_of(cell_id):
    label = f"label=rep.cell-id={cell_id}"
    return docker("ps", "--all", "--filter", label, "--format", "{{.Names}}").split()


def leftovers(cell_id):
    volumes = docker("volume", "ls", "--quiet", "--filter", f"label=rep.cell-id={cell_id}")
    return containers_of(cell_id) + volumes.split()


def networks_of(owner_uuid):
    label = f"label=rep.owner={owner_uuid}"
    return docker("network", "ls", "--filter", label, "--format", "{{.Name}}").split()


def published_addresses(cell_id):
    """The host addresses on which the engine has bound the ports of a cell's containers."""
    ports = docker("ps", "--filter", f"label=rep.cell-id={cell_id}", "--format", "{{.Ports}}")
    return {each.partition("->")[0].rpartition(":")[0] for each in ports.split() if "->" in each}


def ensure_image(tag, *, changes=(), rootfs=None):
    """Makes a small busybox image with a vcap user, unless the tag is taken.

    `changes` are Dockerfile lines such as `ENV A=b`; `rootfs` is a tar to use instead.
    """
    with _one_at_a_time():
        if subprocess.run(["docker", "image", "inspect", tag], capture_output=True).returncode:
            options = [f"--change={change}" for change in changes]
            docker("import", *options, "-", tag, stdin=rootfs or busybox_rootfs())
    return tag


@functools.cache
def provide_toolbox():
    """Gives the engine the toolbox that was asked for: from `TOOLBOX_TAR`, or else by a pull."""
    if tar := os.environ.get("TOOLBOX_TAR"):
        ensure_image(TOOLBOX, changes=['CMD ["sh"]'], rootfs=Path(tar).read_bytes())
    elif TOOLBOX != ABSENT_TOOLBOX:
        busybox()


@functools.cache
def busybox():
    """The toolbox's program, and the names of its applets."""
    if TOOLBOX == ABSENT_TOOLBOX:
        path = shutil.which("busybox")
        assert path, "the Docker tests need a static busybox: install busybox-static"
        command = [path]
    else:
        limits = ("--memory=64m", "--pids-limit=16", "--network=none")
        command = ["docker", "run", "--rm", *limits, TOOLBOX, path := "/bin/busybox"]
    program = subprocess.check_output([*command, "cat", path], timeout=300)
    return program, subprocess.check_output([*command, "--list"], text=True, timeout=300).split()


def busybox_rootfs(*, files=USERS, applets=None):
    """A tar in which, as in the public image, applets are hard links to one program."""
    if applets is None:
        applets = sorted({"busybox", *busybox()[1]})
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:

        def add(name, content=b"", **fields):
            entry = tarfile.TarInfo(name)
            for field, value in {"mode": 0o755, "size": len(content), **fields}.items():
                setattr(entry, field, value)
            tar.addfile(entry, io.BytesIO(content))

        for directory in ("bin", "etc", "home", "root"):
            add(directory, type=tarfile.DIRTYPE)
        add("tmp", type=tarfile.DIRTYPE, mode=0o1777)
        add("home/vcap", type=tarfile.DIRTYPE, uid=2000, gid=2000)
        names = [f"bin/{applet}" for applet in applets]
        for name in names[:1]:
            add(name, busybox()[0])
        for name in names[1:]:
            add(name, type=tarfile.LNKTYPE, linkname=names[0])
        for name, content in files.items():
            add(name, content)
    return buffer.getvalue()


@contextmanager
def _one_at_a_time():
    with Path(tempfile.gettempdir(), f"rep-test-images-{os.getuid()}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
