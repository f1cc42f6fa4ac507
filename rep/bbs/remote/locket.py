"""A gRPC client of Locket, Diego's service for locks and presences that expire unless renewed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from ssl import SSLContext

from grpclib import GRPCError, Status
from grpclib.client import Channel, UnaryUnaryMethod

from rep.base.errors import RepError, describe
from rep.bbs.remote.servers import Servers
from rep.bbs.wire import bridge
from rep.bbs.wire.bridge import Json
from rep.bbs.wire.schema import message_class
from rep.model import gojson
from rep.model.presence import Resource


class LocketError(RepError):
    """A call to Locket failed, perhaps because it could not be reached."""


class LockCollisionError(LocketError):
    """Another owner holds the key."""


class LockNotFoundError(LocketError):
    pass


class Locket:
    """Locks, releases and fetches keys. The server logs each call under its `request_id`."""

    def __init__(self, servers: Servers, *, timeout_s: float) -> None:
        self._servers = servers
        self._timeout_s = timeout_s

    async def lock(self, resource: Resource, ttl_s: int, *, request_id: str = "") -> None:
        """Takes the key, or renews it."""
        await self._call("Lock", {"resource": resource, "ttl_in_seconds": ttl_s}, request_id)

    async def release(self, resource: Resource) -> None:
        await self._call("Release", {"resource": resource})

    async def fetch(self, key: str, *, request_id: str = "") -> Resource:
        reply = await self._call("Fetch", {"key": key}, request_id)
        return gojson.convert(reply.get("resource"), Resource)

    async def _call(self, method: str, request: Json, request_id: str = "") -> Json:
        message = bridge.from_json(f"{method}Request", request)
        metadata = {"uuid": request_id} if request_id else {}

        async def send(channel: Channel) -> Json:
            call = UnaryUnaryMethod(
                channel,
                f"/models.Locket/{method}",
                message_class(f"{method}Request"),
                message_class(f"{method}Response"),
            )
            return bridge.to_json(await call(message, metadata=metadata))

        try:
            async with asyncio.timeout(self._timeout_s):
                return await self._servers.ask(send)
        except GRPCError as error:
            raise _error(error.status, error.message or "") from error
        except TimeoutError as error:
            raise _error(Status.DEADLINE_EXCEEDED, f"no answer in {self._timeout_s:g}s") from error
        except Exception as error:  # Those of sockets, TLS, h2 and grpclib share no root.
            raise _error(Status.UNAVAILABLE, describe(error)) from error


def _error(status: Status, text: str) -> LocketError:
    """Makes an error in the words of Go's gRPC, which operators search their logs for."""
    kinds = {Status.ALREADY_EXISTS: LockCollisionError, Status.NOT_FOUND: LockNotFoundError}
    code = status.name.title().replace("_", "")
    return kinds.get(status, LocketError)(f"rpc error: code = {code} desc = {text}")


@asynccontextmanager
async def open_locket(address: str, *, ssl: SSLContext, timeout_s: float) -> AsyncIterator[Locket]:
    """Gives a client that connects at its first call.

    It makes `ssl` offer only HTTP/2, so share that with nothing else.
    """
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal()):
        raise LocketError(f'Locket\'s address must be HOST:PORT, not "{address}"')
    ssl.set_alpn_protocols(["h2"])
    with closing(Servers(host.strip("[]"), int(port), ssl)) as servers:
        yield Locket(servers, timeout_s=timeout_s)
