"""Joins a task's process to a client, which gives it stdin and perhaps a terminal.

The process runs as a backend's `Session`, whose streams lead straight to the client. So unlike
any other process, it ends when the client leaves or the cell restarts.
"""

import asyncio
from dataclasses import dataclass

from rep.backends.protocol import Session, SessionOutput


@dataclass(frozen=True, slots=True, kw_only=True)
class Client:
    """What a client brings to the process."""

    output: SessionOutput
    tty: bool
    terminal_size: tuple[int, int]


class Attachment:
    """Where a step and a client meet. The step makes it, and waits for `attach`."""

    def __init__(self) -> None:
        self.client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.session: Session | None = None
        self.settled = asyncio.Event()
        """Set once the process has started, or it is clear that it never will."""

    @property
    def is_free(self) -> bool:
        return not self.client.done()

    async def attach(self, client: Client) -> Session | None:
        """Has the process started. Returns None if that failed: the task's outcome says why."""
        self.client.set_result(client)
        await self.settled.wait()
        return self.session
