"""Inside a monitor, makes a check's output its error."""

from dataclasses import dataclass

from rep.backends.protocol import Stream
from rep.executor.container import MAX_REASON_BYTES
from rep.executor.steps.errors import EmittableError, StepError, StoppedError
from rep.executor.steps.step import Ready, Step
from rep.executor.steps.stop import Stop


class Capture(bytearray):
    """Collects the start of a check's output."""

    def write(self, _source_type: str, _stream: Stream, data: bytes) -> None:
        self.extend(data[: max(0, MAX_REASON_BYTES - len(self))])


@dataclass(frozen=True, slots=True)
class CapturedStep:
    step: Step
    capture: Capture

    async def perform(self, stop: Stop, ready: Ready) -> None:
        try:
            await self.step.perform(stop, ready)
        except StoppedError:
            raise
        except StepError as error:
            output = self.capture.decode(errors="replace").strip()
            raise EmittableError(
                output or f"Failed to invoke process: {error}", error.cause
            ) from error
