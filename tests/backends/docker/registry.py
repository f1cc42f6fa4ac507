"""A loopback registry that serves one image under every name."""

import asyncio
import base64
import gzip
import hashlib
import json
import os
import uuid

from aiohttp import web

from tests.support.engine import engine_architecture


class Registry:
    def __init__(self, rootfs):
        self.login = None
        """A user and a password to insist on."""
        self.has_layer = True
        self.answering = asyncio.Event()
        self.answering.set()
        self.requests = 0
        self._blobs = {}
        self.publish(rootfs, "FROM_IMAGE=pulled")

    def publish(self, rootfs, variable, architecture=None, *, beside=False):
        """Moves every tag to a new image, or adds it `beside` those of other platforms."""
        platform = {"architecture": architecture or engine_architecture(), "os": "linux"}
        config = {
            **platform,
            "config": {"Env": [variable, f"UNIQUE={uuid.uuid4()}"]},
            "rootfs": {"type": "layers", "diff_ids": [_digest(rootfs)]},
        }
        self._layer = self._blob("image.rootfs.diff.tar.gzip", gzip.compress(rootfs, 0))
        manifest = self._manifest(
            "distribution.manifest.v2+json",
            config=self._blob("container.image.v1+json", json.dumps(config).encode()),
            layers=[self._layer],
        )
        others = json.loads(self._blobs[self.digest])["manifests"] if beside else []
        manifests = [*others, manifest | {"platform": platform}]
        index = self._manifest("distribution.manifest.list.v2+json", manifests=manifests)
        self.digest = index["digest"]

    async def __aenter__(self):
        app = web.Application()
        app.router.add_get("/v2/{rest:.*}", self._serve)
        # The engine tries TLS first, which is no error.
        self._runner = web.AppRunner(app, logger=_Quiet(), access_log=None)
        await self._runner.setup()
        # A guest reaches only one of this machine's ports.
        port = int(os.environ.get("GUEST_REGISTRY_PORT", 0))
        await web.TCPSite(self._runner, "127.0.0.1", port).start()
        self.host = f"127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        self.answering.set()
        await self._runner.cleanup()

    def _blob(self, kind, data):
        self._blobs[_digest(data)] = data
        media_type = f"application/vnd.docker.{kind}"
        return {"mediaType": media_type, "size": len(data), "digest": _digest(data)}

    def _manifest(self, kind, **fields):
        manifest = {"schemaVersion": 2, "mediaType": f"application/vnd.docker.{kind}", **fields}
        return self._blob(kind, json.dumps(manifest).encode())

    async def _serve(self, request):
        self.requests += 1
        await self.answering.wait()
        given = base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic "))
        if self.login and given.decode() != ":".join(self.login):
            # Quotes the credentials, as a careless registry might.
            return _error(401, "UNAUTHORIZED", f"who is {given.decode()}?")
        if "/manifests/" in request.path:
            name = request.path.rpartition("/")[2]
            manifest = self._blobs[name if name in self._blobs else self.digest]
            return web.Response(
                body=manifest,
                content_type=json.loads(manifest)["mediaType"],
                headers={"Docker-Content-Digest": _digest(manifest)},
            )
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
