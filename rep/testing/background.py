"""Runs a cell or a cluster on an event loop of its own, in a thread, so callers need no loop."""

import asyncio
import signal
import tempfile
import warnings
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from rep.agent.shutdown import Shutdown
from rep.cluster.settings import load_cluster_config
from rep.config.settings import load_config
from rep.executor.steps.errors import StoppedError
from rep.lager.logger import Sink
from rep.server.cell import Server, serving
from rep.server.cluster import Served, serving_cluster

if TYPE_CHECKING:
    from rep.conformance.bench import Bench

T = TypeVar("T")
_BenchAndLoop = tuple["Bench", asyncio.AbstractEventLoop]

_ANY_PORT = "127.0.0.1:0"


@contextmanager
def cell_in_background(settings: Mapping[str, object], sink: Sink) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="rep-") as state_dir:
        defaults = {"backend": "sim", "state_dir": state_dir}
        defaults |= {"listen_addr": _ANY_PORT, "listen_addr_securable": _ANY_PORT}
        config = load_config(None, environ={}, flags={**defaults, **settings}, warn=warnings.warn)
        shutdown = Shutdown()
        opening = serving(config, sink=sink, shutdown=shutdown)
        with _in_background(opening, shutdown, lambda server: server.cell.ended) as server:
            yield server


@contextmanager
def cluster_in_background(settings: Mapping[str, object]) -> Iterator[Served]:
    with tempfile.TemporaryDirectory(prefix="rep-") as state_dir:
        flags = {"backend": "sim", "listen": _ANY_PORT, **settings}
        if flags["backend"] != "sim":
            flags.setdefault("state_dir", state_dir)
        config = load_cluster_config(
            None, environ={}, flags=flags, warn=warnings.warn, best_backend=lambda: "sim"
        )
        shutdown = Shutdown()
        opening = serving_cluster(config, shutdown=shutdown, warn=warnings.warn)
        with _in_background(opening, shutdown, lambda served: served.cluster.ended) as served:
            yield served


@contextmanager
def bench_in_background(settings: Mapping[str, object]) -> Iterator[_BenchAndLoop]:
    from rep.conformance.bench import bench_config, open_bench
    from rep.conformance.trials import TRIALS

    config = bench_config(TRIALS.values(), {"listen": _ANY_PORT, **settings}, warnings.warn)
    shutdown = Shutdown()

    @asynccontextmanager
    async def opening() -> AsyncIterator[_BenchAndLoop]:
        async with open_bench(config, shutdown=shutdown, warn=warnings.warn) as bench:
            yield bench, asyncio.get_running_loop()

    with _in_background(opening(), shutdown, lambda both: both[0].served.cluster.ended) as both:
        yield both


@contextmanager
def _in_background(
    opening: AbstractAsyncContextManager[T],
    shutdown: Shutdown,
    ended_of: Callable[[T], asyncio.Event],
) -> Iterator[T]:
    """Enters `opening` on a new thread's loop, yields its value, and shuts it down afterwards."""
    started: Future[T] = Future()

    async def serve() -> None:
        async with opening as server:
            started.set_result(server)
            await shutdown.wait(ended_of(server))

    with ThreadPoolExecutor(1) as pool:
        loop = asyncio.new_event_loop()
        ended = pool.submit(_run, loop, serve())
        try:
            either: list[Future[Any]] = [started, ended]
            wait(either, return_when="FIRST_COMPLETED")
            if started.done():
                yield started.result()
        finally:
            with suppress(RuntimeError):  # It has ended by itself.
                for _ in range(2):  # The second request skips the grace period.
                    loop.call_soon_threadsafe(shutdown.request, signal.SIGTERM)
            ended.result()


def _run(loop: asyncio.AbstractEventLoop, main: Coroutine[Any, Any, None]) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner, suppress(StoppedError):
        runner.run(main)
