"""The demo's blob store: a dictionary behind GET and POST."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from rep.web.listeners import bind, browser_guard, listening, url_of


@asynccontextmanager
async def serving_blobs(blobs: dict[str, bytes]) -> AsyncIterator[str]:
    """Serves `blobs` on a free loopback port, and yields the URL."""

    async def get(request: web.Request) -> web.Response:
        data = blobs.get(request.match_info["name"])
        if data is None:
            return web.Response(status=404)
        return web.Response(body=data, headers={"ETag": f'"{hashlib.sha256(data).hexdigest()}"'})

    async def post(request: web.Request) -> web.Response:
        blobs[request.match_info["name"]] = await request.read()
        return web.Response(status=201)

    routes = [web.get("/{name}", get), web.post("/{name}", post)]
    with await asyncio.to_thread(bind, "blob store", "127.0.0.1:0", any_address=False) as sock:
        async with listening(sock, routes, guard=browser_guard((), any_address=False)):
            yield url_of(sock)
