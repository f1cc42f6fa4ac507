"""Fetches an archive on the cell and unpacks it in the container."""

import asyncio
from dataclasses import dataclass

from rep.backends.protocol import BackendError, Container, ContainerNotFoundError
from rep.executor.app_log import AppLog, byte_size
from rep.executor.runtime import Runtime
from rep.executor.steps.errors import EmittableError, LostContainerError
from rep.executor.steps.journal import Entry
from rep.executor.steps.step import Ready
from rep.executor.steps.stop import Stop
from rep.executor.transfers.protocol import Fetched, Source, TransferError, Transfers
from rep.lager.logger import Logger
from rep.model.actions import DownloadAction
from rep.model.definitions import CachedDependency


@dataclass(frozen=True, slots=True, kw_only=True)
class DownloadStep:
    action: DownloadAction
    container: Container
    runtime: Runtime
    entry: Entry
    transfers: Transfers
    limiter: asyncio.Semaphore
    app_log: AppLog
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        ready()
        self.logger.info("acquiring-limiter")
        await self.entry.begin(stop)
        async with stop.interrupts(), self.limiter:
            self.logger.info("acquired-limiter")
            await self._download()

    async def _download(self) -> None:
        artifact = self.action.artifact
        named = f" {artifact}" if artifact else ""
        if artifact:
            self.app_log.remark(f"Downloading {artifact}...")
        self.logger.info("fetch-starting")
        try:
            async with self.transfers.fetch(source_of(self.action), self.logger) as fetched:
                self.logger.info("fetch-complete", {"size": fetched.size_bytes})
                self.logger.info("stream-in-starting")
                to, user = self.action.to, self.action.user
                await self.runtime.retry(
                    lambda: self.container.stream_in(fetched.path, to=to, user=user)
                )
                self.logger.info("stream-in-complete", {"size": fetched.tar_bytes})
        except TransferError as error:
            self.logger.error("fetch-failed", error)
            self.app_log.complain(f"Downloading{named} failed: {error}")
            raise EmittableError(f"Downloading{named} failed") from error
        except BackendError as error:
            self.logger.error("stream-in-failed", error, {"destination": self.action.to})
            if isinstance(error, ContainerNotFoundError):
                raise LostContainerError from error
            raise EmittableError(f"Copying{named} into the container failed: {error}") from error
        if artifact:
            self.app_log.remark(downloaded(artifact, fetched))


def source_of(wanted: DownloadAction | CachedDependency) -> Source:
    return Source(
        url=wanted.from_,
        cache_key=wanted.cache_key,
        checksum_algorithm=wanted.checksum_algorithm,
        checksum_value=wanted.checksum_value,
    )


def downloaded(name: str, fetched: Fetched) -> str:
    """The remark on a finished download. A cache hit has no size."""
    size = f" ({byte_size(fetched.size_bytes)})" if fetched.size_bytes else ""
    return f"Downloaded {name}{size}"
