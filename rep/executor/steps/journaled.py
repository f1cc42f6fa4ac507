"""Records how a step ended, and after a restart gives that ending without running it again."""

from functools import partial

from msgspec import Struct

from rep.executor.steps.errors import EmittableError, LostContainerError, StepError, StoppedError
from rep.executor.steps.journal import Ending, Entry
from rep.executor.steps.step import Ready, Step
from rep.executor.steps.stop import Stop

# Subclasses come before their bases.
_ERRORS: dict[Ending, type[StepError]] = {
    "stopped": StoppedError,
    "lost": LostContainerError,
    "failed-aloud": EmittableError,
    "failed": StepError,
}


class JournaledStep(Struct, frozen=True):
    step: Step
    entry: Entry

    async def perform(self, stop: Stop, ready: Ready) -> None:
        if self.entry.mark.ending:
            self._replay(stop, ready)
            return
        try:
            await self.step.perform(stop, partial(self._note_ready, ready))
        except StepError as error:
            self.entry.note(ending=_ending_of(error), error=str(error), cause=error.cause)
            raise
        self.entry.note(ending="succeeded")

    def _note_ready(self, ready: Ready) -> None:
        self.entry.note(ready=True)
        ready()

    def _replay(self, stop: Stop, ready: Ready) -> None:
        mark = self.entry.mark
        if mark.ready:
            ready()
        if mark.ending == "stopped":
            stop.obey()
        if kind := _ERRORS.get(mark.ending):
            raise kind(mark.error, mark.cause)


def _ending_of(error: StepError) -> Ending:
    return next(name for name, kind in _ERRORS.items() if isinstance(error, kind))
