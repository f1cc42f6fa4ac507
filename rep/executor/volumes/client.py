"""Calls a volume driver, which speaks Docker's protocol for volume plug-ins: JSON over HTTP."""

import asyncio
import os
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
from msgspec import Struct

from rep.base.errors import describe
from rep.base.tls import system_context
from rep.executor.volumes.protocol import DriverError
from rep.model import gojson

ACTIVATE_TIMEOUT_S = 3
"""Short enough to try all three of a driver's files in one look."""
QUERY_TIMEOUT_S = 5
MOUNT_TIMEOUT_S = 300
"""Longer than the three minutes after which mounting an NFS share gives up."""
LOOK_TIMEOUT_S = 60
MAX_REPLY_BYTES = 8 * 2**20

_UNIX = "unix://"


class _Volume(Struct, frozen=True, rename="pascal"):
    name: str = ""
    mount_count: int | None = None
    """Diego's drivers have it, and Docker's do not."""


class _Reply(Struct, frozen=True, rename="pascal"):
    """The fields of every call's reply."""

    err: str = ""
    implements: tuple[str, ...] = ()
    mountpoint: str = ""
    volumes: tuple[_Volume, ...] = ()


class _SafeError(Struct, frozen=True, rename="pascal"):
    """An `Err` that is JSON itself, which is how a driver says that users may see it."""

    safe_description: str = ""


@dataclass(frozen=True, slots=True)
class HTTPDriver:
    """A `Driver` at an `http://`, `https://` or `unix://` address."""

    address: str
    tls: ssl.SSLContext | None = None
    unique_volume_ids: bool = False

    async def activate(self) -> None:
        """Raises `DriverError` unless a volume driver answers."""
        reply = await self._call("Plugin.Activate", {}, ACTIVATE_TIMEOUT_S)
        if "VolumeDriver" not in reply.implements:
            raise DriverError("it does not implement VolumeDriver")

    async def mount(self, name: str, options: Mapping[str, Any] | None) -> Path:
        await self._call("VolumeDriver.Create", {"Name": name, "Opts": options}, MOUNT_TIMEOUT_S)
        reply = await self._call("VolumeDriver.Mount", {"Name": name}, MOUNT_TIMEOUT_S)
        try:
            return await _resolved(reply.mountpoint)
        except DriverError:
            await self.unmount(name)
            raise

    async def unmount(self, name: str) -> None:
        await self._call("VolumeDriver.Unmount", {"Name": name}, MOUNT_TIMEOUT_S)

    async def mounted(self) -> list[str]:
        reply = await self._call("VolumeDriver.List", {}, QUERY_TIMEOUT_S)
        return [volume.name for volume in reply.volumes if volume.mount_count != 0]

    async def _call(self, path: str, body: Mapping[str, Any], timeout_s: float) -> _Reply:
        try:
            async with asyncio.timeout(timeout_s):
                reply = gojson.decode(await self._post(path, body), _Reply)
        except TimeoutError:
            raise DriverError(f"{path}: no answer in {timeout_s:g}s") from None
        except (aiohttp.ClientError, OSError, ValueError, gojson.DecodeError) as error:
            raise DriverError(f"{path}: {describe(error)}") from error
        if reply.err:
            safe = ""
            with suppress(gojson.DecodeError):
                safe = gojson.decode(reply.err.encode(), _SafeError).safe_description
            raise DriverError(safe or reply.err, safe=safe)
        return reply

    async def _post(self, path: str, body: Mapping[str, Any]) -> bytes:
        """The reply's body. As in Diego, its status does not count."""
        connector: aiohttp.BaseConnector
        if self.address.startswith(_UNIX):
            url, connector = "http://localhost", aiohttp.UnixConnector(self.address[len(_UNIX) :])
        else:
            tls = self.tls or await asyncio.to_thread(system_context)
            url, connector = self.address.rstrip("/"), aiohttp.TCPConnector(ssl=tls)
        timeout = aiohttp.ClientTimeout(connect=QUERY_TIMEOUT_S)
        data = bytearray()
        async with (
            aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
            session.post(f"{url}/{path}", json=body, allow_redirects=False) as reply,
        ):
            async for chunk in reply.content.iter_any():
                data += chunk
                if len(data) > MAX_REPLY_BYTES:
                    raise ValueError(f"the reply is over {MAX_REPLY_BYTES // 2**20} MiB")
        return bytes(data)


async def _resolved(mountpoint: str) -> Path:
    """A mount point's path without links. Looking at a share hangs if its server has gone."""
    if not mountpoint.startswith("/") or "\0" in mountpoint:
        why = "the driver gave no path for the mount"
        raise DriverError(why, safe=why)
    try:
        async with asyncio.timeout(LOOK_TIMEOUT_S):
            return Path(await asyncio.to_thread(os.path.realpath, mountpoint))
    except TimeoutError:
        why = "the volume was mounted, but does not answer"
        raise DriverError(why, safe=why) from None
