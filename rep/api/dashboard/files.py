"""Serves the dashboard's static files, and holds the security headers of all its replies."""

import asyncio
import base64
import hashlib
import re
from pathlib import Path

from aiohttp import web

_ROOT = Path(__file__).parent / "static"
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class Files:
    """Serves the files from memory, reading them all at the first request.

    A request's name is only a key among them, and never reaches the file system.
    """

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}

    async def serve(self, request: web.Request) -> web.Response:
        self._files = self._files or await asyncio.to_thread(_read)
        name = request.match_info.get("name", "index.html")
        if name not in self._files:
            raise web.HTTPNotFound(headers=HEADERS)
        kind = _TYPES[Path(name).suffix]
        body = self._files[name]
        headers = _page_headers(body) if kind == "text/html" else HEADERS
        return web.Response(body=body, content_type=kind, charset="utf-8", headers=headers)


def _page_headers(page: bytes) -> dict[str, str]:
    """Returns headers that let the page run our script files and, by hash, its inline script."""
    [script] = re.findall(rb"<script>(.*?)</script>", page, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(script.replace(b"\r\n", b"\n")).digest()).decode()
    policy = "; ".join((*_POLICY, f"script-src 'self' 'sha256-{digest}'"))
    return HEADERS | {"Content-Security-Policy": policy}


def _read() -> dict[str, bytes]:
    paths = (path for path in _ROOT.rglob("*") if path.suffix in _TYPES)
    return {path.relative_to(_ROOT).as_posix(): path.read_bytes() for path in paths}
