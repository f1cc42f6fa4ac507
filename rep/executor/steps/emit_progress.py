"""Writes a line before a step, and another after it."""

from collections.abc import Callable
from dataclasses import dataclass

from rep.executor.steps.errors import EmittableError, StepError
from rep.executor.steps.journal import Entry
from rep.executor.steps.step import Ready, Step
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger
from rep.model.actions import EmitProgressAction


@dataclass(frozen=True, slots=True)
class EmitProgressStep:
    step: Step
    action: EmitProgressAction
    entry: Entry
    say: Callable[[str], None]
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        if self.action.start_message and not self.entry.mark.begun:
            self.entry.note(begun=True)
            self.say(self.action.start_message)
        try:
            await self.step.perform(stop, ready)
        except StepError as error:
            if self.action.failure_message_prefix:
                self._report(error)
            raise
        if self.action.success_message:
            self.say(self.action.success_message)

    def _report(self, error: StepError) -> None:
        line = self.action.failure_message_prefix
        if isinstance(error, EmittableError):
            line += f": {error}"
            data = {"message-emitted": str(error), "wrapped-error": str(error.__cause__ or "")}
            self.logger.info("errored", data)
        self.say(line)
