"""Diego's protobuf API, `/v1`, in front of the embedded BBS.

Start at `routes`, below. The `*_calls` modules hold the handlers, `streams` the event streams, and
`wire` the HTTP and protobuf around both.
"""

import asyncio
import importlib
from functools import partial
from typing import TYPE_CHECKING

from aiohttp import web

from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.embedded.server.calls import Call
from rep.bbs.embedded.server.cluster_calls import ClusterCalls
from rep.bbs.embedded.server.desired_calls import DesiredCalls
from rep.bbs.embedded.server.instance_calls import InstanceCalls
from rep.bbs.embedded.server.streams import STREAMS, Stream
from rep.bbs.embedded.server.task_calls import TaskCalls
from rep.lager.logger import MUTED, Logger
from rep.store.protocol import Store

if TYPE_CHECKING:
    from rep.bbs.embedded.server.wire import Wire


def routes(bbs: EmbeddedBBS, store: Store, logger: Logger = MUTED) -> list[web.RouteDef]:
    """Returns the routes of `/v1`. Protobuf loads at the first request: most clusters get none."""
    wire: Wire | None = None

    async def loaded() -> "Wire":
        nonlocal wire
        if wire is None:
            module = await asyncio.to_thread(importlib.import_module, f"{__name__}.wire")
            wire = module.Wire(bbs, store, logger)
        return wire

    async def answer(call: Call, request: web.Request) -> web.StreamResponse:
        return await (await loaded()).answer(call, request)

    async def follow(stream: Stream, request: web.Request) -> web.StreamResponse:
        return await (await loaded()).follow(stream, request)

    groups = (
        ClusterCalls(bbs),
        TaskCalls(bbs, store),
        DesiredCalls(bbs, store),
        InstanceCalls(bbs),
    )
    calls = [call for group in groups for call in group.calls()]
    return [
        *(web.post(call.route.path, partial(answer, call)) for call in calls),
        *(web.route(each.method, each.path, partial(follow, each)) for each in STREAMS),
    ]
