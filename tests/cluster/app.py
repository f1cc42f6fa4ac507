"""An app for the router's tests. TERM ends it at once, whatever it is serving."""

import asyncio
import gzip
import os

from aiohttp import WSMsgType, web

INDEX, VERSION = os.environ["INSTANCE_INDEX"], os.environ.get("VERSION", "")


async def echo(request):
    body = await request.read()
    said = {"path": request.raw_path, "headers": dict(request.headers), "size": len(body)}
    return web.json_response({**said, "index": INDEX, "version": VERSION})


async def duplex(request):
    """Says a word, and then sends back each piece of the request as it comes."""
    response = web.StreamResponse()
    await response.prepare(request)
    await response.write(b"begun\n")
    async for chunk in request.content.iter_any():
        await response.write(chunk)
    return response


async def odd(request):
    headers = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Content-Encoding", "gzip")]
    return web.Response(status=302, headers=[*headers, ("Location", "/")], body=gzip.compress(b"z"))


async def login(request):
    return web.Response(text=INDEX, headers={"Set-Cookie": "JSESSIONID=1; Path=/; Max-Age=60"})


async def cut(request):
    if request.method == "GET":
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"half")
    print("heard", request.method, flush=True)
    request.transport.close()
    await asyncio.Future()


async def socket(request):
    ws = web.WebSocketResponse(protocols=["chat"], max_msg_size=0)
    ws.set_cookie("seat", "7")
    await ws.prepare(request)
    async for message in ws:
        if message.type is WSMsgType.BINARY:
            await ws.send_bytes(message.data)
        else:
            await ws.close(code=4000, message=message.data.encode())
    return ws


app = web.Application(client_max_size=2**30)
app.add_routes(
    web.route("*", f"/{each.__name__}", each) for each in (duplex, odd, login, cut, socket)
)
app.add_routes([web.route("*", "/{path:.*}", echo)])
web.run_app(app, host="127.0.0.1", port=int(os.environ["PORT"]), handle_signals=False, print=None)
