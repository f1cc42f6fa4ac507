"""Runs the example auctioneer of `config/`, or a subclass of it, in a thread."""

import asyncio
import runpy
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import aiohttp
from aiohttp import web

from tests.support.reference import ROOT

EXAMPLE = ROOT / "config/auctioneer.py"
example = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))
Example = example.Auctioneer


@contextmanager
def serving(kind=Example, api="", *, server_tls=None, client_tls=True):
    """Gives the `auctioneer` and its `url`."""
    started = Future()

    async def serve():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=client_tls)) as http:
            auctioneer, app = kind(api, http), web.Application()
            app.add_routes(web.post(path, auctioneer.handle) for path in ("/v1/lrps", "/v1/tasks"))
            runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=server_tls).start()
            url = f"http{'s' if server_tls else ''}://127.0.0.1:{runner.addresses[0][1]}"
            running = asyncio.create_task(auctioneer.run())
            started.set_result((SimpleNamespace(auctioneer=auctioneer, url=url), running))
            await asyncio.wait([running])
            await runner.cleanup()

    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(asyncio.run, serve())
        server, running = started.result(30)
        try:
            yield server
        finally:
            running.get_loop().call_soon_threadsafe(running.cancel)
            ended.result()
