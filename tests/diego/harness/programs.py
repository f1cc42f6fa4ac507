"""Child processes, and ports for them to listen on."""

import asyncio
import os
import signal
import socket
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.waiting import eventually


def diego_program(name):
    return Path(os.environ["DIEGO_BIN"], name).absolute()


class Program:
    """One that can be started again. Each run writes its stdout to a log of its own."""

    def __init__(self, name, command, directory, *, ready, **options):
        self.name = name
        self.logs = []
        self._command = command
        self._directory = directory
        self._ready = ready
        self._options = options
        self._process = None

    @property
    def running(self):
        return self._process is not None and self._process.returncode is None

    @property
    def pid(self):
        return self._process.pid

    @property
    def stderr(self):
        return self.logs[-1].with_suffix(".err").read_text(errors="replace")

    async def start(self):
        assert not self.running
        log = self._directory / f"{self.name}-run{len(self.logs) + 1}.log"
        self.logs.append(log)
        with log.open("wb") as out, log.with_suffix(".err").open("wb") as err:
            self._process = await asyncio.create_subprocess_exec(
                *self._command, stdout=out, stderr=err, **self._options
            )

        async def up():
            assert self.running, f"{self.name} exited; see {log}\n{self.stderr[-2000:]}"
            return await self._ready()

        await eventually(up, timeout_s=120, interval_s=0.1)

    async def stop(self, how=signal.SIGTERM):
        """Gives its exit status."""
        if self.running:
            with suppress(ProcessLookupError):
                self._process.send_signal(how)
        try:
            return await self.exited()
        finally:
            if self.running:
                self._process.kill()

    async def exited(self):
        return self._process and await asyncio.wait_for(self._process.wait(), 60)


async def output_of(*command, **options):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe, **options)
    out, err = await process.communicate()
    assert process.returncode == 0, (out + err).decode(errors="replace")
    return out.decode()


@contextmanager
def reserved_port():
    """Bound but not listening, so it stays taken while its program is down.

    The program can bind it too, since both set `SO_REUSEADDR`.
    """
    with socket.socket() as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(("127.0.0.1", 0))
        yield sock.getsockname()[1]


async def listens(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0
