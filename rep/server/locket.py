"""Serves Locket's gRPC API, in which Diego's auctioneer takes its lock."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import Any

from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server, Stream

from rep.bbs.embedded.locks import LockError, Locks
from rep.bbs.wire import bridge
from rep.bbs.wire.bridge import Json
from rep.bbs.wire.schema import message_class
from rep.model import gojson
from rep.model.presence import CellPresence, Resource
from rep.server.mutual_tls import MutualTLS


@asynccontextmanager
async def serving_locket(
    tls: MutualTLS, cells: Callable[[], Mapping[str, CellPresence]] = dict
) -> AsyncIterator[None]:
    """Serves Locket until the context ends. `cells` gives the presences of a cluster's cells."""
    server = Server([_Service(Locks(cells))])
    await server.start(sock=tls.sockets.locket, ssl=tls.locket_server)
    with closing(server):  # Without `wait_closed`, which would wait for every client to hang up.
        yield


class _Service:
    """`models.Locket`, in the form that grpclib serves."""

    def __init__(self, locks: Locks) -> None:
        self._locks = locks

    def __mapping__(self) -> dict[str, Handler]:
        return {
            f"/models.Locket/{method}": Handler(
                partial(self._answer, method),
                Cardinality.UNARY_UNARY,
                message_class(f"{method}Request"),
                message_class(f"{method}Response"),
            )
            for method in ("Lock", "Release", "Fetch", "FetchAll")
        }

    async def _answer(self, method: str, stream: Stream[Any, Any]) -> None:
        if (request := await stream.recv_message()) is None:
            raise GRPCError(Status.INVALID_ARGUMENT, "the call has no message")
        try:
            reply = self._perform(method, bridge.to_json(request))
        except LockError as error:
            raise GRPCError(Status[error.status], str(error)) from error
        await stream.send_message(bridge.from_json(f"{method}Response", reply))

    def _perform(self, method: str, request: Json) -> Json:
        if method == "Fetch":
            return {"resource": self._locks.fetch(request.get("key", ""))}
        if method == "FetchAll":
            return {"resources": self._locks.fetch_all(request.get("type_code", 0))}
        resource = gojson.convert(request.get("resource", {}), Resource)
        if method == "Lock":
            self._locks.lock(resource, request.get("ttl_in_seconds", 0))
        else:
            self._locks.release(resource)
        return {}
