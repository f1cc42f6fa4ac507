"""A loopback registry that serves one image under every name."""

import asyncio
import base64
import gzip
import hashlib
import json
import platform
import uuid

from aiohttp import web

MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"


class Registry:
    def __init__(self, rootfs):
        self.login = None
        """A user and a password to insist on."""
        self.has_layer = True
        self.answering = asyncio.Event()
        self.answering.set()
        self.requests = 0
        self._blobs = {}
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Env": ["FROM_IMAGE=pulled", f"UNIQUE={uuid.uuid4()}"]},
            "rootfs": {"type": "layers", "diff_ids": [_digest(rootfs)]},
        }
        self._layer = self._blob("image.rootfs.diff.tar.gzip", gzip.compress(rootfs, 0))
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": self._blob("container.image.v1+json", json.dumps(config).encode()),
            "layers": [self._layer],
        }
        self._manifest = json.dumps(manifest).encode()

    async def __aenter__(self):
        app = web.Application()
        app.router.add_get("/v2/{rest:.*}", self._serve)
        # The engine tries TLS first, which is no error.
        self._runner = web.AppRunner(app, logger=_Quiet(), access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.host = f"127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        self.answering.set()
        await self._runner.cleanup()

    def _blob(self, kind, data):
        self._blobs[_digest(data)] = data
        media_type = f"application/vnd.docker.{kind}"
        return {"mediaType": media_type, "size": len(data), "digest": _digest(data)}

    async def _serve(self, request):
        self.requests += 1
        await self.answering.wait()
        given = base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic "))
        if self.login and given.decode() != ":".join(self.login):
            # Quotes the credentials, as a careless registry might.
            return _error(401, "UNAUTHORIZED", f"who is {given.decode()}?")
        if "/manifests/" in request.path:
            headers = {"Docker-Content-Digest": _digest(self._manifest)}
            return web.Response(body=self._manifest, content_type=MANIFEST_TYPE, headers=headers)
        if "/blobs/" in request.path:
            digest = request.path.rpartition("/")[2]
            if digest == self._layer["digest"] and not self.has_layer:
                return _error(404, "BLOB_UNKNOWN", "blob unknown to registry")
            return web.Response(body=self._blobs[digest])
        return web.json_response({}, status=200 if request.path == "/v2/" else 404)


class _Quiet:
    def __getattr__(self, _):
        return lambda *args, **kwargs: None


def _error(status, code, message):
    return web.json_response(
        {"errors": [{"code": code, "message": message}]},
        status=status,
        headers={"WWW-Authenticate": 'Basic realm="test"'},
    )


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"
