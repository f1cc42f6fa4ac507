"""`/api/exec`: runs a command inside a running container, over a WebSocket."""

import asyncio
import secrets
from contextlib import AsyncExitStack

from aiohttp import web
from msgspec.structs import replace

from rep.api.actions import run_actions
from rep.api.attach import AttachRoutes
from rep.api.records import missing
from rep.api.replies import APIError, number
from rep.api.session_socket import SessionSocket, SessionSockets
from rep.backends.protocol import ProcessSpec
from rep.base.errors import RepError
from rep.cell.cell import Cell
from rep.cluster.core import Cluster
from rep.executor.container import Container, State
from rep.executor.environment import Environment
from rep.model.actions import RunAction
from rep.model.api import ExecRequest
from rep.model.apps import LAUNCHER

MAX_SESSIONS = 64
_OPENING_S = 30


class SessionRoutes:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._sockets = SessionSockets(MAX_SESSIONS)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/exec/{guid}", self._exec, allow_head=False),
            *AttachRoutes(self._cluster, self._sockets).routes(),
        ]

    async def _exec(self, request: web.Request) -> web.StreamResponse:
        cell, container = self._find(request.match_info["guid"], number(request, "index"))
        if problem := cell.executor.runtime.problem:
            raise APIError(503, problem)
        return await self._sockets.serve(
            request, lambda socket: _run_command(socket, cell, container)
        )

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


async def _run_command(socket: SessionSocket, cell: Cell, container: Container) -> int:
    """Reads the command from the client, relays its streams, and returns its exit status."""
    wanted = await socket.first_message(ExecRequest)
    async with AsyncExitStack() as stack:
        try:
            # Without a deadline, a backend would wait for as long as its engine is away.
            async with asyncio.timeout(_OPENING_S):
                runtime = await cell.executor.backend_container(container)
                spec = replace(_spec(wanted, container), terminal_size=(wanted.rows, wanted.cols))
                opening = runtime.exec(spec, socket.send_output, tty=wanted.tty)
                session = await stack.enter_async_context(opening)
        except TimeoutError:
            why = cell.health.problem or f"the container has not answered in {_OPENING_S}s"
            raise RepError(why) from None
        return await socket.relay(session)


def _spec(wanted: ExecRequest, container: Container) -> ProcessSpec:
    """Describes the command. The container's first run action gives the defaults."""
    request, network = container.request, container.network
    if not (request and network):
        raise RepError("the container has not started yet")
    run = next(run_actions(request.action), RunAction())
    path, args, directory = wanted.path, wanted.args, wanted.dir
    if run.path == LAUNCHER:  # An app's environment is complete only after its profile scripts.
        place = ("--dir", directory) if directory else ()
        path, args, directory = LAUNCHER, (*place, path, *args), ""
    return ProcessSpec(
        id=f"exec-{secrets.token_hex(8)}",
        path=path,
        args=args,
        user=wanted.user or run.user or "root",
        dir=directory or run.dir,
        env={**Environment(container, network, run), **wanted.env},
    )
