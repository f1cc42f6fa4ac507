"""What names add to a container's start, and how long a change of names takes."""

import asyncio
import statistics
import tempfile
import time
import uuid
from collections.abc import Awaitable, Iterator
from pathlib import Path

from benchmarks.support.figure import Figure, UnavailableError
from rep.backends.protocol import Owner
from tests.backends.workloads import box
from tests.support.engine import engine_problem, make_docker_backend

ROUNDS = 11


def figures() -> Iterator[Figure]:
    if problem := engine_problem():
        raise UnavailableError(problem)
    with tempfile.TemporaryDirectory(prefix="rep-benchmark-") as directory:
        yield from asyncio.run(_measure(Path(directory)))


async def _measure(directory: Path) -> list[Figure]:
    backend = make_docker_backend(Owner("benchmark", str(uuid.uuid4())), directory)

    async def start_ms(naming: str) -> float:
        took_ms = await _ms(backend.create(box(naming=naming)))
        await backend.destroy("box")
        return took_ms

    await backend.prepare()
    try:
        server = await backend.create(box("server", naming="server"))
        rounds = [
            (await start_ms(""), await start_ms("client"), await _ms(server.set_names([f"n{n}"])))
            for n in range(ROUNDS)
        ]
    finally:
        for handle in await backend.handles():
            await backend.destroy(handle)
        await backend.close()
    plain, named, change = map(statistics.median, zip(*rounds, strict=True))
    return [
        Figure("Create and start, in a cluster that has an LRP", named, "ms", "with none", plain),
        Figure("Change an instance's names", change, "ms", "create and start", plain),
    ]


async def _ms(work: Awaitable[object]) -> float:
    began_s = time.perf_counter()
    await work
    return (time.perf_counter() - began_s) * 1000
