"""Images: found locally, pulled or imported."""

import asyncio
import base64
import json
import re
from collections.abc import AsyncIterable
from contextlib import suppress
from dataclasses import dataclass, field

import docker.auth
import docker.errors
import docker.utils

from rep.backends.docker.engine import Engine, EngineError, Json
from rep.backends.docker.threads import Threads
from rep.backends.protocol import BackendError, BackendUnavailableError, Progress
from rep.base.clock import monotonic_s
from rep.base.shared import SharedWork
from rep.lager.logger import Logger

# Enough to keep a name inside its URL. The engine checks the rest.
_REFERENCE = re.compile(r"(?!.*(\.\.|//))[\w\[][\w.:/@\[\]-]{0,500}", re.ASCII)


@dataclass(frozen=True, slots=True)
class Login:
    username: str
    password: str = field(repr=False)


class Images:
    def __init__(self, engine: Engine, threads: Threads, logger: Logger) -> None:
        self._engine = engine
        self._threads = threads
        self._logger = logger
        self._pulls = SharedWork()
        self._watchers: list[tuple[str, Progress]] = []

    async def find(self, reference: str) -> Json | None:
        if not _REFERENCE.fullmatch(reference):
            raise BackendError(f"{json.dumps(reference)} is not a valid image name")
        try:
            image: Json = await self._engine.get(f"/images/{reference}/json")
        except EngineError as error:
            if error.status == 404:
                return None
            raise EngineError(error.status, f"image {reference}: {error}") from error
        return image

    async def get(self, reference: str) -> Json:
        if image := await self.find(reference):
            return image
        raise BackendError(f"image {reference} was removed as soon as it arrived")

    async def ensure(
        self,
        reference: str,
        login: Login | None = None,
        *,
        answer_s: float | None = None,
        progress: Progress | None = None,
    ) -> Json:
        """Pulls the image if it is absent. The registry has `answer_s` to show it is there."""
        if image := await self.find(reference):
            return image
        if progress:
            self._watchers.append((reference, progress))
        try:
            await self._pulls.join(
                (reference, login), lambda: self._pull(reference, login, answer_s)
            )
        finally:
            if progress:
                self._watchers.remove((reference, progress))
        return await self.get(reference)

    async def import_tar(self, tag: str, tar: AsyncIterable[bytes]) -> None:
        """Leaves the tag alone if another agent took it meanwhile, for the same content."""
        reply = await self._engine.upload("POST", "/images/create", {"fromSrc": "-"}, tar)
        reports = [_progress(line) for line in reply.splitlines()]
        if not reports:
            raise self._engine.unavailable("its answer was cut short")
        image_id = reports[-1]["status"]
        if (winner := await self.find(tag)) is None:
            repository, _, version = tag.rpartition(":")
            await self._engine.call(lambda sdk: sdk.tag(image_id, repository, version))
        elif winner["Id"] != image_id:
            await self.remove(image_id)

    async def remove(self, reference: str) -> None:
        with suppress(BackendError):
            await self._engine.call(lambda sdk: sdk.remove_image(reference))

    async def _pull(self, reference: str, login: Login | None, answer_s: float | None) -> None:
        self._logger.debug("pulling-image", {"image": reference})
        # With no tag, the engine would pull them all.
        tagged = (
            reference if docker.utils.parse_repository_tag(reference)[1] else f"{reference}:latest"
        )
        heard_s = monotonic_s()
        try:
            headers = await self._threads.run(lambda: _auth_headers(reference, login))
            async with (
                asyncio.timeout(answer_s) as deadline,
                self._engine.stream(
                    "POST", "/images/create", {"fromImage": tagged}, headers=headers
                ) as reply,
            ):
                layers = _Layers()
                async for line in reply.content:
                    if layers.update(_progress(line)):
                        for watched, progress in self._watchers:
                            if watched == reference:
                                progress(*layers.totals())
                    deadline.reschedule(None)
                    heard_s = monotonic_s()
        except TimeoutError:
            raise BackendError(f"cannot pull {reference}: the registry does not answer") from None
        except BackendError as error:
            # Taken for an outage, a registry that hangs would be waited for without end.
            if monotonic_s() - heard_s >= self._engine.stall_s and await self._engine.answers():
                raise BackendError(f"cannot pull {reference}: the registry has stalled") from None
            error.args = (f"cannot pull {reference}: {_redacted(str(error), login)}",)
            raise


class _Layers:
    """How much of each layer has been downloaded."""

    def __init__(self) -> None:
        self._bytes: dict[str, tuple[int, int]] = {}

    def update(self, report: Json) -> bool:
        """Whether the report told anything new."""
        layer, detail = report.get("id", ""), report.get("progressDetail") or {}
        before = done, total = self._bytes.get(layer, (0, 0))
        total = max(total, detail.get("total", 0))
        match report.get("status"):
            case "Downloading":
                done = max(done, detail.get("current", 0))
            case "Download complete" | "Extracting" | "Pull complete":
                done = max(done, total)
        self._bytes[layer] = done, max(done, total)
        return self._bytes[layer] != before

    def totals(self) -> tuple[int, int]:
        layers = self._bytes.values()
        return sum(done for done, _ in layers), sum(total for _, total in layers)


def _progress(line: bytes) -> Json:
    """Once a pull or an import has begun, its failure arrives with status 200."""
    try:
        message: Json = json.loads(line.strip() or b"{}")
    except ValueError:
        raise BackendUnavailableError("the engine's report of progress was cut short") from None
    if failure := (message.get("errorDetail") or {}).get("message") or message.get("error"):
        raise BackendError(failure)
    return message


def _auth_headers(reference: str, login: Login | None) -> dict[str, str]:
    """Without a login, what `docker login` stored. Reads files, and may run a helper."""
    registry, _ = docker.auth.split_repo_name(reference)
    found: Json | None = None
    if login:
        found = {"username": login.username, "password": login.password}
    else:
        # A broken credential helper must not stand in the way of a public image.
        with suppress(docker.errors.DockerException, RuntimeError, OSError, ValueError):
            found = docker.auth.load_config().resolve_authconfig(registry)
    if not found:
        return {}
    return {"X-Registry-Auth": base64.urlsafe_b64encode(json.dumps(found).encode()).decode()}


def _redacted(text: str, login: Login | None) -> str:
    """A registry's error may quote the request."""
    if login and login.password:
        basic = base64.b64encode(f"{login.username}:{login.password}".encode(errors="replace"))
        for secret in (basic.decode(), json.dumps(login.password)[1:-1], login.password):
            text = text.replace(secret, "[REDACTED]")
    return text
