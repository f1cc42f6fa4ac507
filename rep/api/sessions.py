"""`/api/exec`: runs a command inside a running container, over a WebSocket."""

import asyncio
import secrets
from contextlib import AsyncExitStack, suppress

from aiohttp import WSMsgType, web

from rep.api.actions import run_actions
from rep.api.records import missing
from rep.api.replies import APIError, decode_strictly, number
from rep.backends.protocol import ProcessSpec, Session, Stream
from rep.base.errors import RepError
from rep.cell.cell import Cell
from rep.cluster.core import Cluster
from rep.executor.container import Container, State
from rep.executor.environment import network_env
from rep.model import gojson
from rep.model.actions import RunAction
from rep.model.api import ExecControl, ExecEnd, ExecRequest

MAX_SESSIONS = 64
_FIRST_MESSAGE_S = 30
_OPENING_S = 30
_TAGS = {Stream.STDOUT: b"\x01", Stream.STDERR: b"\x02"}


class SessionRoutes:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._open = 0

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/api/exec/{guid}", self._exec, allow_head=False)]

    async def _exec(self, request: web.Request) -> web.StreamResponse:
        cell, container = self._find(request.match_info["guid"], number(request, "index"))
        if problem := cell.executor.runtime.problem:
            raise APIError(503, problem)
        socket = web.WebSocketResponse(compress=False)
        if not socket.can_prepare(request):
            raise APIError(400, "this route takes a WebSocket")
        if self._open >= MAX_SESSIONS:
            raise APIError(429, f"{MAX_SESSIONS} sessions are open already")
        self._open += 1
        try:
            with suppress(ConnectionError):
                await socket.prepare(request)
                try:
                    end = ExecEnd(exit_status=await _run_command(socket, cell, container))
                except RepError as error:
                    end = ExecEnd(error=str(error), cause=getattr(error, "cause", None))
                await socket.send_str(gojson.encode(end).decode())
                await socket.close()
        finally:
            self._open -= 1
        return socket

    def _find(self, guid: str, index: int | None) -> tuple[Cell, Container]:
        """Finds the container of a task or an instance. For an LRP, prefers one that is serving."""
        bbs = self._cluster.bbs
        handles = [guid]
        if guid in bbs.desired:
            actuals = bbs.actual_lrps(process_guid=guid, index=index)
            actuals.sort(key=lambda actual: (not actual.serving, actual.index))
            handles = [actual.instance_guid for actual in actuals if actual.placed]
        known = guid in bbs.desired or guid in bbs.tasks
        for handle in handles:
            for cell in self._cluster.present():
                if container := cell.executor.find(handle):
                    known = True
                    if container.state in (State.CREATED, State.RUNNING):
                        return cell, container
        if not known:
            raise missing(bbs, "task, LRP or instance", guid)
        which = guid if index is None else f"{guid}/{index}"
        raise APIError(409, f'"{which}" has no running container')


async def _run_command(socket: web.WebSocketResponse, cell: Cell, container: Container) -> int:
    """Reads the command from the client, relays its streams, and returns its exit status."""
    try:
        first = await socket.receive(_FIRST_MESSAGE_S)
    except TimeoutError:
        raise RepError(f"no command came in {_FIRST_MESSAGE_S}s") from None
    if first.type is not WSMsgType.TEXT:
        raise RepError("the first message must be the command, as JSON text")
    wanted = decode_strictly(first.data.encode(), ExecRequest)
    sending = asyncio.Lock()

    async def output(stream: Stream, data: bytes) -> None:
        with suppress(ConnectionError):
            async with sending:
                await socket.send_bytes(_TAGS[stream] + data)

    async with AsyncExitStack() as stack:
        try:
            # Without a deadline, a backend would wait for as long as its engine is away.
            async with asyncio.timeout(_OPENING_S):
                runtime = await cell.executor.backend_container(container)
                opening = runtime.exec(_spec(wanted, container), output, tty=wanted.tty)
                session = await stack.enter_async_context(opening)
        except TimeoutError:
            why = cell.health.problem or f"the container has not answered in {_OPENING_S}s"
            raise RepError(why) from None
        if wanted.rows and wanted.cols:
            await session.resize(wanted.rows, wanted.cols)
        command = asyncio.create_task(session.wait())
        client = asyncio.create_task(_forward_input(socket, session))
        jobs = (command, client)
        try:
            done, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            return (command if command in done else client).result()
        finally:
            for job in jobs:
                job.cancel()
            await asyncio.gather(*jobs, return_exceptions=True)


async def _forward_input(socket: web.WebSocketResponse, session: Session) -> int:
    """Forwards the client's stdin and terminal size. Never returns: raises once the client goes."""
    async for message in socket:
        if message.type is WSMsgType.BINARY:
            await session.write(message.data)
        elif message.type is WSMsgType.TEXT:
            control = decode_strictly(message.data.encode(), ExecControl)
            if control.rows and control.cols:
                await session.resize(control.rows, control.cols)
            if control.eof:
                await session.close_stdin()
    raise ConnectionResetError


def _spec(wanted: ExecRequest, container: Container) -> ProcessSpec:
    """Describes the command. The container's first run action gives the defaults."""
    request, network = container.request, container.network
    if not (request and network):
        raise RepError("the container has not started yet")
    run = next(run_actions(request.action), RunAction())
    env = {**request.env, **{each.name: each.value for each in run.env}}
    return ProcessSpec(
        id=f"exec-{secrets.token_hex(8)}",
        path=wanted.path,
        args=wanted.args,
        user=wanted.user or run.user or "root",
        dir=wanted.dir or run.dir,
        env={**env, **network_env(network, request.ports), **wanted.env},
    )
