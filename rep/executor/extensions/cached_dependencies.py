"""Mounts a definition's cached dependencies, such as buildpacks, from the download cache."""

import asyncio
from contextlib import AsyncExitStack
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple

from rep.backends.protocol import Mount
from rep.base.clock import elapsed_ns, monotonic_s
from rep.executor.container import CACHED_DIRECTORIES, Container
from rep.executor.errors import CreateError
from rep.executor.extensions.extension import Extension, Plan
from rep.executor.steps.download import downloaded, source_of
from rep.executor.transfers.download_log import logged_key
from rep.executor.transfers.protocol import TransferError, Transfers
from rep.lager.logger import Logger
from rep.model.definitions import CachedDependency


class _Held(NamedTuple):
    """A directory that stays in the cache until `hold` is closed."""

    cache_key: str
    path: Path
    hold: AsyncExitStack


class CachedDependencies(Extension):
    """Keeps each directory in the cache for as long as a container has it mounted."""

    def __init__(self, transfers: Transfers, downloads: asyncio.Semaphore) -> None:
        self._transfers = transfers
        self._downloads = downloads
        self._held: dict[str, list[_Held]] = {}

    async def prepare(self, plan: Plan) -> None:
        if not (wanted := plan.request.cached_dependencies):
            return
        held = self._held.setdefault(plan.record.guid, [])
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._fetch(each, held, plan)) for each in wanted]
        except* TransferError as errors:
            raise CreateError("failed to download cached artifacts") from errors
        mounts = [task.result() for task in tasks]
        plan.mounts += mounts
        plan.notes[CACHED_DIRECTORIES] = tuple(str(mount.source) for mount in mounts)

    async def restore(self, record: Container) -> None:
        wanted = record.request.cached_dependencies if record.request else ()
        keys = chain((each.cache_key for each in wanted), repeat(""))
        for path, key in zip(
            map(Path, record.notes.get(CACHED_DIRECTORIES, ())), keys, strict=False
        ):
            hold = AsyncExitStack()
            await hold.enter_async_context(self._transfers.hold_directory(path))
            self._held.setdefault(record.guid, []).append(_Held(key, path, hold))

    async def release(self, record: Container, logger: Logger) -> None:
        async with AsyncExitStack() as closing:  # If one fails, the others are still let go.
            for each in self._held.pop(record.guid, ()):
                closing.push_async_callback(_close, each, logger)

    async def _fetch(self, dependency: CachedDependency, held: list[_Held], plan: Plan) -> Mount:
        """Downloads one dependency, and adds it to `held`."""
        name, key, hold = dependency.name, dependency.cache_key, AsyncExitStack()
        asked_s, app_log = monotonic_s(), plan.app_log.under(dependency.log_source)
        try:
            async with self._downloads:
                waited = {"cache-key": key, "duration-ns": elapsed_ns(asked_s)}
                plan.logger.info("cached-dependency-rate-limiter", waited)
                if name:
                    app_log.remark(f"Downloading {name}...")
                directory = self._transfers.fetch_directory(source_of(dependency), plan.logger)
                fetched = await hold.enter_async_context(directory)
                held.append(_Held(key, fetched.path, hold))
        except TransferError as error:
            data = {"cache-key": dependency.cache_key, "download-url": dependency.from_}
            plan.logger.error("failed-fetching-cache-dependency", error, data)
            app_log.complain(f"Downloading {name or dependency.from_} failed: {error}")
            raise
        if name:
            app_log.remark(downloaded(name, fetched))
        return Mount(fetched.path, dependency.to)


async def _close(held: _Held, logger: Logger) -> None:
    data = {"cache_key": logged_key(held.cache_key), "dir_path": str(held.path)}
    with logger.session("file-cache.close-directory", data).span(last="finished"):
        await held.hold.aclose()
