"""A real blobstore on loopback, and archives to put in it."""

import hashlib
import io
import stat
import tarfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from gzip import compress
from pathlib import Path

from aiohttp import web

CHUNK_BYTES = 256 * 1024
KEPT_BODY_BYTES = 4 * 1024 * 1024


@dataclass
class Request:
    method: str
    path: str
    target: str
    """The path and query, exactly as they were sent."""
    headers: Mapping[str, str]
    status: int | None = None
    """None until it is answered."""


@dataclass
class Upload:
    path: str
    headers: Mapping[str, str]
    size: int
    sha256: str
    body: bytes | None
    """None if it was too large to keep."""


class Blobstore:
    """Serves what was `put`, records every `POST /upload...`, and answers 404 to the rest."""

    def __init__(self, *, ssl=None):
        self.requests = []
        self.uploads = []
        self._ssl = ssl
        self._blobs = {}
        self._faults = {}

    async def __aenter__(self):
        app = web.Application()
        app.router.add_route("*", "/{name:.*}", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._ssl).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def url(self, name=""):
        return f"{'https' if self._ssl else 'http'}://127.0.0.1:{self.port}/{name.lstrip('/')}"

    def put(self, name, data, *, etag=None, last_modified=None, headers=None):
        """Serves bytes or a file, and gives its URL. Only a blob with a validator is cacheable."""
        headers = dict(headers or {})
        if etag:
            headers["ETag"] = etag if etag.endswith('"') else f'"{etag}"'
        if last_modified:
            headers["Last-Modified"] = last_modified
        self._blobs[name.lstrip("/")] = (data, headers)
        return self.url(name)

    def intercept(self, name, *answers):
        """Answers the next requests for `name`, one each: a status, or an aiohttp handler."""
        self._faults.setdefault(name.lstrip("/"), []).extend(answers)
        return self.url(name)

    async def _handle(self, request):
        seen = Request(request.method, request.path, request.raw_path, request.headers)
        self.requests.append(seen)
        response = await self._answer(request, request.match_info["name"], seen)
        seen.status = response.status
        return response

    async def _answer(self, request, name, seen):
        if self._faults.get(name):
            answer = self._faults[name].pop(0)
            return web.Response(status=answer) if isinstance(answer, int) else await answer(request)
        if request.method == "POST" and name.startswith("upload"):
            return await self._receive(request)
        if request.method == "GET" and name in self._blobs:
            return await self._send(request, *self._blobs[name], seen)
        return web.Response(status=404)

    async def _receive(self, request):
        digest, size, body = hashlib.sha256(), 0, bytearray()
        async for chunk in request.content.iter_any():
            digest.update(chunk)
            size += len(chunk)
            if size <= KEPT_BODY_BYTES:
                body += chunk
        kept = bytes(body) if size <= KEPT_BODY_BYTES else None
        self.uploads.append(Upload(request.path, request.headers, size, digest.hexdigest(), kept))
        return web.Response()

    async def _send(self, request, data, headers, seen):
        if "If-None-Match" in request.headers:
            fresh = request.headers["If-None-Match"] == headers.get("ETag")
        else:
            fresh = request.headers.get("If-Modified-Since", "") == headers.get("Last-Modified")
        if fresh:
            return web.Response(status=304, headers=headers)
        if not isinstance(data, Path):
            return web.Response(body=data, headers=headers)
        response = web.StreamResponse(headers=headers)
        response.content_length = data.stat().st_size
        seen.status = response.status  # The client may have it all before this handler returns.
        await response.prepare(request)
        with data.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                await response.write(chunk)
        return response


def make_tar(files, *, mode=0o755):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size, info.mode = len(data), mode
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def make_tgz(files, *, mode=0o755):
    return compress(make_tar(files, mode=mode), mtime=0)


def make_zip(files, *, mode=0o755):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = (stat.S_IFREG | mode) << 16
            archive.writestr(info, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
