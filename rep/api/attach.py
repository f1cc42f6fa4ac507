"""`/api/attach`: gives a task's command a client's stdin and terminal, over a WebSocket."""

import asyncio
from contextlib import suppress

from aiohttp import web

from rep.api.records import UNFINISHED, find_task
from rep.api.replies import APIError
from rep.api.session_socket import SessionSocket, SessionSockets
from rep.backends.protocol import BackendError, Signal, Stream
from rep.base.errors import RepError
from rep.cell.cell import Cell
from rep.cluster.core import Cluster
from rep.executor.attachment import Attachment, Client
from rep.executor.container import Container, State
from rep.model.api import AttachRequest
from rep.model.attaching import ATTACH_PROPERTY, wants_client

CLIENT_LEFT = "its client went away"

_POLL_S = 0.02
_HANG_UP_S = 5


class AttachRoutes:
    def __init__(self, cluster: Cluster, sockets: SessionSockets) -> None:
        self._cluster = cluster
        self._sockets = sockets
        self._taken: set[str] = set()

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/api/attach/{guid}", self._attach, allow_head=False)]

    async def _attach(self, request: web.Request) -> web.StreamResponse:
        task = find_task(self._cluster.bbs, request)
        guid = task.task_guid
        if not wants_client(task):
            raise APIError(
                409, f'"{guid}" takes no client: it lacks the property {ATTACH_PROPERTY}'
            )
        if guid in self._taken:
            raise APIError(409, f'"{guid}" has a client already')
        self._taken.add(guid)
        try:
            return await self._sockets.serve(request, lambda socket: self._join(socket, guid))
        finally:
            self._taken.remove(guid)

    async def _join(self, socket: SessionSocket, guid: str) -> int:
        """Starts the task's command, relays its streams, and returns its exit status."""
        wanted = await socket.first_message(AttachRequest)
        cell, record, attachment = await self._waiting_step(guid)
        size = wanted.rows, wanted.cols
        client = Client(output=socket.send_output, tty=wanted.tty, terminal_size=size)
        try:
            if (session := await attachment.attach(client)) is None:
                raise RepError("the command did not start; the task says why")
            await socket.send_output(Stream.STDOUT, b"")
            return await socket.relay(session)
        except BackendError:
            raise  # The step has it too.
        except BaseException:
            # The command must not take input that was cut short for all of it.
            started = attachment.session or not attachment.settled.is_set()
            if started and _is_running(cell, record):
                cell.executor.fail(record, CLIENT_LEFT)
                if wanted.tty and attachment.session:  # A shell ignores the usual stop signal.
                    with suppress(BackendError, TimeoutError):
                        async with asyncio.timeout(_HANG_UP_S):
                            await attachment.session.signal(Signal.HUP)
            raise

    async def _waiting_step(self, guid: str) -> tuple[Cell, Container, Attachment]:
        """Waits until the task has got as far as its command."""
        while (task := self._cluster.bbs.tasks.get(guid)) and task.state in UNFINISHED:
            member = self._cluster.members.get(task.cell_id)
            cell = member.cell if member else None
            record = cell.executor.find(guid) if cell else None
            if cell and record and record.attachment:
                if not record.attachment.is_free:
                    raise RepError(f'"{guid}" has had its client')
                return cell, record, record.attachment
            await asyncio.sleep(_POLL_S)
        raise RepError(f'"{guid}" has finished')


def _is_running(cell: Cell, record: Container) -> bool:
    is_there = cell.executor.find(record.guid) is record
    return is_there and record.state is not State.COMPLETED and not record.stopped
