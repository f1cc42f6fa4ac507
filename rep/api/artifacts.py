"""`/api/blobs` stores the files that work downloads and uploads. `/api/images` pulls images."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator
from contextlib import suppress

from aiohttp import web

from rep.api.replies import APIError, json_reply, list_reply, not_found, read_body, stream
from rep.backends.protocol import Backend, BackendError
from rep.cluster.blobs import BlobStore, BlobTooLargeError
from rep.model import gojson
from rep.model.api import Image, ImageLine, ImageRequest
from rep.model.rootfs import parse_rootfs

_STALL_S = 60
_PROGRESS_INTERVAL_S = 0.1
# So that no browser ever runs a blob with the API's origin.
_AS_DOWNLOAD = {"Content-Disposition": "attachment"}
_BLOCK_BYTES = 2**19


class ArtifactRoutes:
    def __init__(self, blobs: BlobStore, images: Backend, *, default_stack: str) -> None:
        self._blobs = blobs
        self._images = images
        self._default_stack = default_stack

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/blobs", self._list),
            web.get("/api/blobs/{name}", self._get),
            web.put("/api/blobs/{name}", self._put),
            web.post("/api/blobs/{name}", self._put),
            web.delete("/api/blobs/{name}", self._delete),
            web.post("/api/images", self._image),
        ]

    async def _list(self, request: web.Request) -> web.StreamResponse:
        return await list_reply(request, [blob for _, blob in sorted(self._blobs.blobs.items())])

    async def _get(self, request: web.Request) -> web.StreamResponse:
        if (blob := self._blobs.find(name := request.match_info["name"])) is None:
            raise not_found("blob", name)
        etag = {"ETag": f'"{blob.etag}"'}
        if any(each.value == blob.etag for each in request.if_none_match or ()):
            return web.Response(status=304, headers=etag)
        try:
            file = await asyncio.to_thread(self._blobs.path(blob).open, "rb")
        except OSError as error:
            raise APIError(503, f"cannot read the blob: {error.strerror}") from error
        response = stream("application/octet-stream", etag | _AS_DOWNLOAD)
        response.content_length = blob.size
        with file, suppress(ConnectionError):
            await response.prepare(request)
            while request.method == "GET" and (
                data := await asyncio.to_thread(file.read, _BLOCK_BYTES)
            ):
                await response.write(data)
        return response

    async def _put(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        try:
            blob = await self._blobs.put(name, _body(request), size_bytes=request.content_length)
        except BlobTooLargeError as error:
            raise APIError(413, str(error)) from None
        return json_reply(blob, 201)

    async def _delete(self, request: web.Request) -> web.Response:
        if (name := request.match_info["name"]) not in self._blobs.blobs:
            raise not_found("blob", name)
        await self._blobs.delete(name)
        return web.Response(status=204)

    async def _image(self, request: web.Request) -> web.StreamResponse:
        """Pulls an image if need be. Streams lines of progress, then its defaults or an error."""
        wanted = await read_body(request, ImageRequest)
        rootfs = parse_rootfs(wanted.rootfs, default_stack=self._default_stack)
        latest = sent = ImageLine()

        def progress(done: int, total: int) -> None:
            nonlocal latest
            latest = ImageLine(done=done, total=total)

        async def pull() -> ImageLine:
            try:
                found = await self._images.image_defaults(
                    rootfs,
                    username=wanted.image_username,
                    password=wanted.image_password,
                    progress=progress,
                    refresh=wanted.refresh,
                )
            except BackendError as error:
                return ImageLine(error=str(error), cause=error.cause)
            return ImageLine(image=Image(**dataclasses.asdict(found)))

        response = stream("application/x-ndjson")
        pulling = asyncio.create_task(pull())
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                while not (await asyncio.wait([pulling], timeout=_PROGRESS_INTERVAL_S))[0]:
                    if latest != sent:
                        await response.write(gojson.encode(sent := latest) + b"\n")
                await response.write(gojson.encode(pulling.result()) + b"\n")
        finally:
            pulling.cancel()
            await asyncio.wait([pulling])
        return response


async def _body(request: web.Request) -> AsyncIterator[bytes]:
    """Yields a request's body as it arrives. One that stalls or is cut short gets a 400."""
    while True:
        try:
            async with asyncio.timeout(_STALL_S):
                chunk = await request.content.readany()
        except (web.RequestPayloadError, OSError):
            raise APIError(400, "the body did not arrive whole") from None
        if not chunk:
            return
        yield chunk
