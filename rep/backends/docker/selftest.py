"""The self-test of a toolbox: one container, in which all that rep relies on is tried.

Builds of busybox differ in ways that no version number tells, so each is tried before its use.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rep.backends import probing
from rep.backends.docker import config, prober, toolbox
from rep.backends.docker.container import DockerContainer
from rep.backends.docker.engine import Engine, EngineError, Json
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.link import Link, new_token
from rep.backends.docker.threads import Threads
from rep.backends.protocol import (
    BackendError,
    BackendUnavailableError,
    ContainerSpec,
    Probe,
    Process,
    ProcessSpec,
    Signal,
    Stream,
)
from rep.lager.render import silent_logger
from rep.model.rootfs import BUILTIN_STACK, Preloaded

SCRIPTS = (config.SUPERVISOR, prober.CONNECT, prober.TALK)
"""What the self-test tries on the toolbox. A pass holds only while they stay the same."""

STEP_S = 30.0

_SPEC = ContainerSpec(
    handle="self-test", rootfs=Preloaded(BUILTIN_STACK), memory_bytes=32 * 2**20, max_pids=48
)
_LINES = 20_000  # More than a pipe holds.
_WRITE = f"""
$0 sleep 600 &
i=0; while [ $((i += 1)) -le {_LINES // 100} ]; do printf "$i\\n%.0s" {" x" * 100}; done
printf end >&2; exit 7
"""
_PORT, _CLOSED_PORT = 8080, 8081
_SERVE = f'exec $0 nc -ll -p {_PORT} -e $0 sh -c "$1"'
_REPLY = r"""
read -r _ path _
[ "$path" != /up ] || printf 'HTTP/1.1 200 OK\r\n\r\n'
while read -r _; do :; done
"""


class SelfTestError(BackendError):
    """The toolbox is at fault, and not the engine."""


async def self_test(engine: Engine, threads: Threads, inventory: Inventory, image: Json) -> None:
    """Tries the toolbox in `image`. Raises `SelfTestError`, which names the step that failed."""
    wanted = config.container_config(
        _SPEC, image=image, mounts=[], labels={}, publish_address="", podman=engine.is_podman
    )
    async with inventory.scratch({**wanted, "NetworkDisabled": True}) as container_id:
        await engine.command("POST", f"/containers/{container_id}/start")
        inspected = await engine.get(f"/containers/{container_id}/json")
        link = Link(engine, inspected, handle=_SPEC.handle, logger=silent_logger())
        try:
            await _Trial(engine, DockerContainer(engine, threads, link, inspected)).run()
        finally:
            await link.close(BackendError("the self-test is over"))


class _Trial:
    def __init__(self, engine: Engine, container: DockerContainer) -> None:
        self._engine = engine
        self._container = container

    async def run(self) -> None:
        async with self._step("start a process"):
            server, _ = await self._start(_SERVE, _REPLY)
        async with self._step("pass on output and an exit status"):
            writer, output = await self._start(_WRITE)
            _expect("exit status", await writer.wait(), 7)
            _expect("stderr", bytes(output[Stream.STDERR]), b"end")
            lines = b"".join(b"%d\n" % (1 + i // 100) for i in range(_LINES))
            _expect("the length of stdout", len(output[Stream.STDOUT]), len(lines))
            _expect("whether stdout is intact", output[Stream.STDOUT] == lines, True)
        async with self._step("make a TCP probe"):
            while await self._probe(_PORT):
                _expect("whether nc has stopped listening", server.ended, False)
            _expect("a closed port", await self._probe(_CLOSED_PORT), "connection refused")
        async with self._step("make an HTTP probe"):
            _expect("the failure", await self._probe(_PORT, "/up"), None)
        async with self._step("time a probe out"):
            failure = await self._probe(_PORT, "/silent", timeout_s=0.1)
            _expect("the failure", failure, "timed out after 0.10 seconds")
        async with self._step("signal a process"):
            sleeper, _ = await self._start("exec $0 sleep 600")
            await sleeper.signal(Signal.TERM)
            _expect("exit status", await sleeper.wait(), 143)

    @asynccontextmanager
    async def _step(self, task: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(STEP_S):
                yield
        except TimeoutError:
            if not await self._engine.answers():
                raise self._engine.unavailable("timed out") from None
            raise SelfTestError(f"it did not {task} within {STEP_S:g} seconds") from None
        except (BackendUnavailableError, EngineError):
            raise
        except BackendError as error:
            raise SelfTestError(f"it failed to {task}: {error}") from error

    async def _start(self, script: str, *args: str) -> tuple[Process, dict[Stream, bytearray]]:
        spec = ProcessSpec(
            id=new_token(),
            path=toolbox.SHELL,
            args=("-c", script, toolbox.BUSYBOX, *args),
            user="vcap",
        )
        output = {stream: bytearray() for stream in Stream}
        process = await self._container.run(spec, lambda stream, data: output[stream].extend(data))
        return process, output

    async def _probe(
        self, port: int, path: str | None = None, timeout_s: float = STEP_S
    ) -> str | None:
        """Probes from inside, which is the way that needs the toolbox. Gives why it failed."""
        probe = Probe(port=port, path=path, timeout_s=timeout_s)
        failure = await probing.perform(
            probe, self._container.prober.from_inside, "127.0.0.1", port
        )
        return failure and failure.rpartition(": ")[2]


def _expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BackendError(f"{what}: {found!r}, and not {wanted!r}")
