"""Sends one of the container's files to a URL."""

from dataclasses import dataclass

from rep.backends.protocol import BackendError, Container, ContainerNotFoundError
from rep.executor.app_log import AppLog, byte_size
from rep.executor.runtime import Runtime
from rep.executor.steps.errors import EmittableError, LostContainerError, StepError
from rep.executor.steps.journal import Entry
from rep.executor.steps.step import Ready
from rep.executor.steps.stop import Stop
from rep.executor.transfers.protocol import TransferError, Transfers
from rep.lager.logger import Logger
from rep.model.actions import UploadAction
from rep.model.cause import Cause, CauseKind


@dataclass(frozen=True, slots=True, kw_only=True)
class UploadStep:
    action: UploadAction
    container: Container
    runtime: Runtime
    entry: Entry
    transfers: Transfers
    app_log: AppLog
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        ready()
        self.logger.info("upload-starting")
        await self.entry.begin(stop)
        artifact, path, user = self.action.artifact, self.action.from_, self.action.user
        if artifact:
            self.app_log.remark(f"Uploading {artifact}...")
        try:
            async with stop.interrupts(), self.transfers.spool() as spool:
                await self.runtime.retry(
                    lambda: self.container.stream_out(path, user=user, into=spool)
                )
                size_bytes = await self.transfers.upload(spool, self.action.to)
        except BackendError as error:
            self.logger.error("failed-to-stream-out", error)
            if isinstance(error, ContainerNotFoundError):
                raise LostContainerError from error
            text = "Failed to establish stream from container"
            text += f" for {artifact}" if artifact else ""
            self.app_log.complain(f"{text}: {error}")
            raise EmittableError(text, Cause(CauseKind.NOTHING_TO_UPLOAD)) from error
        except TransferError as error:
            self.logger.error("failed-to-upload", error)
            raise StepError(str(error)) from error
        if artifact:
            self.app_log.remark(f"Uploaded {artifact} ({byte_size(size_bytes)})")
        self.logger.info("upload-successful")
