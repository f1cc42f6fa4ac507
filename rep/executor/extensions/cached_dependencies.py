"""Mounts a definition's cached dependencies, such as buildpacks, from the download cache."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

from rep.backends.protocol import Mount
from rep.executor.container import CACHED_DIRECTORIES, Container
from rep.executor.errors import CreateError
from rep.executor.extensions.extension import Extension, Plan
from rep.executor.steps.download import downloaded, source_of
from rep.executor.transfers.protocol import TransferError, Transfers
from rep.model.definitions import CachedDependency


class CachedDependencies(Extension):
    """Keeps each directory in the cache for as long as a container has it mounted."""

    def __init__(self, transfers: Transfers, downloads: asyncio.Semaphore) -> None:
        self._transfers = transfers
        self._downloads = downloads
        self._held: dict[str, AsyncExitStack] = {}

    async def prepare(self, plan: Plan) -> None:
        if not (wanted := plan.request.cached_dependencies):
            return
        held = self._held.setdefault(plan.record.guid, AsyncExitStack())
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._fetch(each, held, plan)) for each in wanted]
        except* TransferError as errors:
            raise CreateError("failed to download cached artifacts") from errors
        mounts = [task.result() for task in tasks]
        plan.mounts += mounts
        plan.notes[CACHED_DIRECTORIES] = tuple(str(mount.source) for mount in mounts)

    async def restore(self, record: Container) -> None:
        for path in record.notes.get(CACHED_DIRECTORIES, ()):
            held = self._held.setdefault(record.guid, AsyncExitStack())
            await held.enter_async_context(self._transfers.hold_directory(Path(path)))

    async def release(self, record: Container) -> None:
        if held := self._held.pop(record.guid, None):
            await held.aclose()

    async def _fetch(self, dependency: CachedDependency, held: AsyncExitStack, plan: Plan) -> Mount:
        """Downloads one dependency, which stays in the cache until `held` is closed."""
        name = dependency.name
        try:
            async with self._downloads:
                if name:
                    plan.app_log.remark(f"Downloading {name}...")
                directory = self._transfers.fetch_directory(source_of(dependency))
                fetched = await held.enter_async_context(directory)
        except TransferError as error:
            data = {"cache-key": dependency.cache_key, "download-url": dependency.from_}
            plan.logger.error("failed-fetching-cache-dependency", error, data)
            plan.app_log.complain(f"Downloading {name or dependency.from_} failed: {error}")
            raise
        if name:
            plan.app_log.remark(downloaded(name, fetched))
        return Mount(fetched.path, dependency.to)
