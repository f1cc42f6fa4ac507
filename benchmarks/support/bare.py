"""A bare aiohttp server that returns a cell's bytes and does nothing else."""

import ssl
import sys
from pathlib import Path

from aiohttp import web


def serve(directory: Path, port: int) -> None:
    state = (directory / "state.json").read_bytes()

    async def answer(request: web.Request) -> web.Response:
        posted = await request.read()
        return web.Response(body=b'{"LRPs":null,"Tasks":null}\n' if posted else state)

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=directory / "ca")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(directory / "cert", directory / "key")
    app = web.Application()
    app.add_routes([web.get("/state", answer), web.post("/work", answer)])
    web.run_app(app, host="127.0.0.1", port=port, ssl_context=tls, access_log=None)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]))
