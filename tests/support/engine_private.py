"""A second Docker engine, which a test may stop and start."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.waiting import eventually

_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


class PrivateEngine:
    def __init__(self, home, settings):
        self.url = f"unix://{home}/docker.sock"
        self._home = home
        self._process = None
        settings = {
            "hosts": [self.url],
            "data-root": f"{home}/data",
            "exec-root": f"{home}/exec",
            "pidfile": f"{home}/pid",
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "cgroup-parent": f"/{home.name}",
            **settings,
        }
        (home / "daemon.json").write_text(json.dumps(settings))

    @property
    def running(self):
        return self._process is not None and self._process.returncode is None

    async def start(self):
        """In a network namespace of its own, so that it touches no other engine's bridge."""
        home = self._home
        for stale in ("pid", "exec/containerd/containerd.pid"):
            (home / stale).unlink(missing_ok=True)
        with (home / "log").open("ab") as log:
            self._process = await asyncio.create_subprocess_exec(
                *("unshare", "--net", "dockerd", "--config-file", home / "daemon.json"),
                f"--containerd-namespace={home.name}",
                f"--containerd-plugins-namespace={home.name}-plugins",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, "PATH": _PATH},
                start_new_session=True,
            )

        async def answers():
            assert self.running, (home / "log").read_text()[-2000:]
            with suppress(subprocess.CalledProcessError):
                return await self.docker("version")

        await eventually(answers, interval_s=0.1)

    async def stop(self, how=signal.SIGTERM):
        self._process.send_signal(how)
        await self._process.wait()

    async def docker(self, *args):
        command = ["docker", "--host", self.url, *args]
        options = {"text": True, "stderr": subprocess.DEVNULL, "timeout": 120}
        return await asyncio.to_thread(subprocess.check_output, command, **options)


@asynccontextmanager
async def private_engine(**settings):
    if os.geteuid() or not shutil.which("dockerd", path=_PATH):
        pytest.skip("a private engine needs root and dockerd")
    # Not under TMPDIR: the engine nests sockets here, and their paths must stay short.
    # The name is also a containerd namespace, which refuses some of mkdtemp's underscores.
    home = Path("/tmp", f"rep-engine-{os.urandom(4).hex()}")
    home.mkdir(mode=0o700)
    engine = PrivateEngine(home, settings)
    await engine.start()
    try:
        yield engine
    finally:
        if not engine.running:
            await engine.start()
        if containers := (await engine.docker("ps", "--all", "--quiet")).split():
            await engine.docker("rm", "--force", "--volumes", *containers)
        await engine.stop()
        _remove(home)


def _remove(home):
    mounts = {each.mountpoint for each in psutil.disk_partitions(all=True)}
    for mount in sorted(mounts, reverse=True):
        if Path(mount).is_relative_to(home):
            subprocess.run(["umount", "--lazy", mount], check=True)
    for pattern in (home.name, f"*/{home.name}"):
        for cgroup in Path("/sys/fs/cgroup").glob(pattern):
            with suppress(OSError):
                cgroup.rmdir()
    shutil.rmtree(home)
