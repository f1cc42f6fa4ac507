"""Stand-ins for a real BBS and Locket, on loopback sockets with mutual TLS.

async with open_diego(tmp_path) as diego:
    diego.bbs.address, diego.locket.address, diego.certificates.cell.cert_file
    diego.bbs.records.desire_task(...)
"""

import asyncio
import random
import ssl
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import grpclib.const
import grpclib.server
import trustme
from aiohttp import web
from grpclib import GRPCError, Status

from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.errors import InvalidRequestError, RefusedError
from rep.bbs.wire import bridge, routes
from rep.bbs.wire.refusals import REFUSALS
from rep.bbs.wire.schema import message_class
from rep.model import gojson
from rep.model.presence import CellPresence
from rep.model.records import ActualLRPInstanceKey, ActualLRPKey, ActualLRPStart

HOST = "127.0.0.1"
ROUTES = {each.path: each for each in vars(routes).values() if isinstance(each, routes.Route)}


class Identity(NamedTuple):
    cert_file: Path
    key_file: Path


class Certificates:
    """Each is for 127.0.0.1 and localhost, as server and as client. `foreign` has another CA."""

    def __init__(self, directory):
        directory.mkdir(parents=True, exist_ok=True)
        ours, theirs = trustme.CA(), trustme.CA()
        self.ca_file = directory / "ca.crt"
        self.foreign_ca_file = directory / "foreign-ca.crt"
        ours.cert_pem.write_to_path(self.ca_file)
        theirs.cert_pem.write_to_path(self.foreign_ca_file)
        self.cell = self._issue(ours, directory / "cell")
        self.server = self._issue(ours, directory / "server")
        self.foreign = self._issue(theirs, directory / "foreign")

    def client_context(self, identity=None):
        context = ssl.create_default_context(cafile=self.ca_file)
        context.load_cert_chain(*(identity or self.cell))
        return context

    def server_context(self):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.ca_file)
        context.load_cert_chain(*self.server)
        context.verify_mode = ssl.CERT_REQUIRED
        return context

    @staticmethod
    def _issue(ca, stem):
        identity = Identity(stem.with_suffix(".crt"), stem.with_suffix(".key"))
        issued = ca.issue_cert(HOST, "localhost")
        issued.cert_chain_pems[0].write_to_path(identity.cert_file)
        issued.private_key_pem.write_to_path(identity.key_file)
        return identity


class Front:
    """Relays a port to a server. It keeps the port while down, so no other test can take it."""

    def __init__(self):
        self._down = False
        self._transports = set()
        self._relays = set()

    def go_down(self):
        """Drops every connection, and each new one."""
        self._down = True
        for transport in self._transports:
            transport.abort()

    def come_back(self):
        self._down = False

    def hang(self):
        """Present connections stay open but carry nothing more. New ones work."""
        for transport in self._transports:
            transport.pause_reading()

    @asynccontextmanager
    async def relaying(self, target_port):
        server = await asyncio.start_server(partial(self._relay, target_port), HOST, 0)
        self.port = server.sockets[0].getsockname()[1]
        try:
            yield
        finally:
            server.close()
            self.go_down()
            await asyncio.gather(*self._relays)

    async def _relay(self, target_port, reader, writer):
        self._relays.add(asyncio.current_task())
        inner_reader, inner_writer = await asyncio.open_connection(HOST, target_port)
        ends = {writer.transport, inner_writer.transport}
        self._transports |= ends
        if self._down:
            self.go_down()
        await asyncio.gather(self._copy(reader, inner_writer), self._copy(inner_reader, writer))
        self._transports -= ends

    @staticmethod
    async def _copy(reader, writer):
        try:
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
        except OSError:
            pass
        writer.close()


class GRPCFront(Front):
    """A `Front` for a gRPC service, which is the subclass itself."""

    @asynccontextmanager
    async def serving(self, context):
        context.set_alpn_protocols(["h2"])
        server = grpclib.server.Server([self])
        await server.start(HOST, 0, ssl=context)
        try:
            async with self.relaying(server._server.sockets[0].getsockname()[1]):
                yield self
        finally:
            server.close()
            await server.wait_closed()


class Call(NamedTuple):
    name: str
    """The BBS's path, or Locket's method."""
    request: dict
    headers: dict


def protobuf_reply(body):
    return web.Response(body=body, content_type=routes.CONTENT_TYPE)


class FakeBBS(Front):
    """Serves `records`. Set `keep_container` to script the answer to `evacuate_running`.

    `intercept` is awaited with each `Call`. A response that it returns is sent instead.
    """

    def __init__(self, locket):
        super().__init__()
        self.records = EmbeddedBBS(clock=time.time_ns, rng=random.Random(0))
        self.calls = []
        self.keep_container = True
        self.intercept = None
        self._locket = locket

    @property
    def address(self):
        return f"https://{HOST}:{self.port}"

    def calls_to(self, route):
        return [call for call in self.calls if call.name == route.path]

    @asynccontextmanager
    async def serving(self, context):
        runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, HOST, 0, ssl_context=context).start()
            async with self.relaying(runner.addresses[0][1]):
                yield self
        finally:
            await runner.cleanup()

    async def _handle(self, request):
        route = ROUTES.get(request.path) or ROUTES[f"{request.path}.r1"]
        body = bridge.decode(route.request, await request.read())
        self.calls.append(call := Call(request.path, body, dict(request.headers)))
        if self.intercept and (response := await self.intercept(call)) is not None:
            return response
        try:
            reply = await self._answer(route, body) or {}
        except RefusedError as error:
            kind = next(name for name, cls in REFUSALS.items() if cls is type(error))
            reply = {"error": {"type": kind, "message": str(error)}}
        return protobuf_reply(bridge.encode(route.response, reply))

    async def _answer(self, route, body):
        bbs, guid, cell_id = self.records, body.get("task_guid"), body.get("cell_id")
        match route:
            case routes.PING:
                return {"available": True}
            case routes.CELLS:
                return {"cells": list(self._locket.cells.values())}
            case routes.TASKS:
                return {"tasks": await bbs.tasks_on(cell_id)}
            case routes.TASK:
                return {"task": await bbs.task(guid)}
            case routes.START_TASK:
                return {"should_start": await bbs.start_task(guid, cell_id)}
            case routes.COMPLETE_TASK:
                outcome = {key: body[key] for key in ("failure_reason", "result")}
                return await bbs.complete_task(guid, cell_id, **outcome)
            case routes.REJECT_TASK:
                return await bbs.reject_task(guid, _required(body, "rejection_reason"))
            case routes.DESIRED_LRP:
                return {"desired_lrp": await bbs.desired_lrp(body["process_guid"])}
            case routes.ACTUAL_LRPS:
                return {"actual_lrps": await bbs.actual_lrps_on(cell_id)}
        return await self._answer_for_instance(route, body)

    async def _answer_for_instance(self, route, body):
        bbs, keys = self.records, instance_keys(body)
        match route:
            case routes.CLAIM_LRP:
                await bbs.claim_actual_lrp(*keys)
            case routes.START_LRP:
                await bbs.start_actual_lrp(*keys, start_report(body))
            case routes.CRASH_LRP:
                await bbs.crash_actual_lrp(*keys, body["error_message"])
            case routes.REMOVE_LRP:
                await bbs.remove_actual_lrp(*keys)
            case routes.EVACUATE_CLAIMED:
                await bbs.evacuate_claimed_actual_lrp(*keys)
            case routes.EVACUATE_RUNNING:
                if self.keep_container:
                    keep = await bbs.evacuate_running_actual_lrp(*keys, start_report(body))
                    return {"keep_container": keep}
                await bbs.remove_evacuating_actual_lrp(*keys)
            case routes.EVACUATE_STOPPED:
                await bbs.evacuate_stopped_actual_lrp(*keys)
            case routes.EVACUATE_CRASHED:
                await bbs.evacuate_crashed_actual_lrp(*keys, _required(body, "error_message"))
            case routes.REMOVE_EVACUATING:
                await bbs.remove_evacuating_actual_lrp(*keys)
        return None


def _required(body, key):
    if not body[key]:
        raise InvalidRequestError(f"Invalid field: {key}")
    return body[key]


def instance_keys(body):
    """Claim and remove leave the domain out."""
    key = gojson.convert(body.get("actual_lrp_key") or {**body, "domain": ""}, ActualLRPKey)
    return key, gojson.convert(body["actual_lrp_instance_key"], ActualLRPInstanceKey)


def start_report(body):
    report = {
        **body,
        "routable": body["OptionalRoutable"] != {},  # Absent means true, and Go omits a false.
        "net_info": body["actual_lrp_net_info"],
        "internal_routes": body.get("actual_lrp_internal_routes"),
    }
    return gojson.convert(report, ActualLRPStart)


class FakeLocket(GRPCFront):
    def __init__(self):
        super().__init__()
        self.calls = []
        self._leases = {}

    @property
    def address(self):
        return f"{HOST}:{self.port}"

    @property
    def resources(self):
        """Those that have not expired, by key."""
        now_s = time.monotonic()
        return {key: each for key, (each, until_s) in self._leases.items() if until_s > now_s}

    @property
    def cells(self):
        return {
            key: gojson.decode(each["value"].encode(), CellPresence)
            for key, each in self.resources.items()
            if each.get("type") == "presence"
        }

    def hold(self, resource, ttl_s):
        self._leases[resource["key"]] = (resource, time.monotonic() + ttl_s)

    def expire(self, key):
        self._leases.pop(key, None)

    def __mapping__(self):
        return {
            f"/models.Locket/{method}": grpclib.const.Handler(
                partial(self._handle, method),
                grpclib.const.Cardinality.UNARY_UNARY,
                message_class(f"{method}Request"),
                message_class(f"{method}Response"),
            )
            for method in ("Lock", "Release", "Fetch")
        }

    async def _handle(self, method, stream):
        if stream.peer._transport.get_extra_info("ssl_object").selected_alpn_protocol() != "h2":
            raise GRPCError(Status.UNAVAILABLE, "the client did not offer h2")
        body = bridge.to_json(await stream.recv_message())
        self.calls.append(Call(method, body, dict(stream.metadata)))
        await stream.send_message(bridge.from_json(f"{method}Response", self._answer(method, body)))

    def _answer(self, method, body):
        held = self.resources
        if method == "Fetch":
            if body["key"] not in held:
                raise GRPCError(Status.NOT_FOUND, "resource-not-found")
            return {"resource": held[body["key"]]}
        resource = body["resource"]
        if held.get(resource["key"], resource)["owner"] != resource["owner"]:
            raise GRPCError(Status.ALREADY_EXISTS, "lock-collision")
        if method == "Release":
            self.expire(resource["key"])
        elif body.get("ttl_in_seconds", 0) > 0:
            self.hold(resource, body["ttl_in_seconds"])
        else:
            raise GRPCError(Status.INVALID_ARGUMENT, "invalid-ttl")
        return {}


@dataclass
class FakeDiego:
    certificates: Certificates
    bbs: FakeBBS
    locket: FakeLocket


@asynccontextmanager
async def open_diego(directory):
    certificates = Certificates(directory / "certificates")
    async with (
        FakeLocket().serving(certificates.server_context()) as locket,
        FakeBBS(locket).serving(certificates.server_context()) as bbs,
    ):
        yield FakeDiego(certificates, bbs, locket)
