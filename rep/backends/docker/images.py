"""Images: found locally, pulled or imported."""

import asyncio
import base64
import hashlib
import json
import re
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from rep.backends.docker.endpoint import settings_file
from rep.backends.docker.engine import Engine, EngineError, Json
from rep.backends.docker.threads import Threads
from rep.backends.protocol import BackendError, BackendUnavailableError, Progress
from rep.base.clock import monotonic_s
from rep.base.shared import SharedWork
from rep.lager.logger import Logger
from rep.model.cause import Cause, CauseKind
from rep.model.rootfs import BUILT_IMAGES, DockerImage

# Enough to keep a name inside its URL. The engine checks the rest.
_REFERENCE = re.compile(r"(?!.*(\.\.|//))[\w\[][\w.:/@\[\]-]{0,500}", re.ASCII)
_TAG = re.compile(r"[:@][^:/]+$")  # Or a digest. A registry's port has a slash after it.
_NO_SUCH_PLATFORM = re.compile("no matching manifest|no match for platform|no image found in")
_ECR = re.compile(r"[\w-]+\.dkr\.ecr(-fips)?\.[\w-]+\.amazonaws\.com(\.cn)?[:/]")
_INSPECTS_BY_PLATFORM = (1, 49)
_FOREIGN = "rep-platform"


@dataclass(frozen=True, slots=True)
class Login:
    """Credentials for a registry. Empty ones are anonymous."""

    username: str
    password: str = field(repr=False)


class Images:
    """The engine's images. Callers who want the same one share its pull."""

    def __init__(self, engine: Engine, threads: Threads, logger: Logger) -> None:
        self._engine = engine
        self._threads = threads
        self._logger = logger
        self._pulls = SharedWork()
        self._watchers: list[tuple[DockerImage, Progress | None]] = []

    async def find(self, reference: str, platform: str = "") -> Json | None:
        """The engine's description of an image, unless it lacks it or has another platform's."""
        image = await self._inspect(reference, platform)
        return image if image and _is_for(image, platform) else None

    async def get(self, reference: str, platform: str = "") -> Json:
        """Describes an image that has just arrived, whatever its platform."""
        if image := await self._inspect(reference, platform) or await self._inspect(reference, ""):
            return image
        raise BackendError(f"image {reference} was removed as soon as it arrived")

    async def ensure(
        self,
        image: DockerImage,
        login: Login | None = None,
        *,
        answer_s: float | None = None,
        progress: Progress | None = None,
    ) -> Json:
        """Pulls the image if it is absent. The registry has `answer_s` to show it is there.

        Without a login, what `docker login` stored is used.
        """
        if found := await self._present(image):
            return found
        with self._watching(image, progress):
            await self._pulls.join((image, login), lambda: self._pull(image, login, answer_s))
        return await self.get(image.reference, image.platform)

    async def refresh(
        self, image: DockerImage, login: Login | None, progress: Progress | None
    ) -> Json:
        """Asks the registry even if the engine has the image.

        Only a login of None stands for what `docker login` stored.
        It joins no pull that is under way, which may have read the tag before it moved.
        """
        if login and "@" in image.reference and not self._engine.is_podman:
            await self._check_access(image.reference, login)
        with self._watching(image, progress):
            await self._pull(image, login, None)
        return await self.get(image.reference, image.platform)

    async def import_tar(self, tag: str, tar: AsyncIterable[bytes]) -> None:
        """Makes an image of a tar, unless another agent has just given this tag the same."""
        reply = await self._engine.upload("POST", "/images/create", {"fromSrc": "-"}, tar)
        reports = [_progress(line) for line in reply.splitlines()]
        if not reports:
            raise self._engine.unavailable("its answer was cut short")
        image_id = reports[-1]["status"]
        if (winner := await self.find(tag)) is None:
            await self._tag(image_id, tag)
        elif winner["Id"] != image_id:
            await self.remove(image_id)

    async def remove(self, reference: str) -> None:
        with suppress(BackendError):
            await self._engine.command("DELETE", f"/images/{reference}")

    async def _present(self, image: DockerImage) -> Json | None:
        """Like `find`, but a pull for one platform never changes what another's work gets.

        Most engines keep one platform under a name. So an image that was pulled for a foreign
        platform also has a tag of ours, which tells it from one that the user put there.
        """
        named = await self.find(image.reference)
        if named is None:
            return None
        if image.platform:
            found = await self.find(image.reference, image.platform)
            return found or await self.find(_foreign_tag(image), image.platform)
        if any(f"{_FOREIGN}:" in tag for tag in named.get("RepoTags") or ()):
            return await self.find(image.reference, self._engine.platform)
        return named

    async def _check_access(self, reference: str, login: Login) -> None:
        """Makes Docker ask the registry. A pull of a digest that it has seen would not."""
        path, headers = f"/distribution/{_exact(reference)}/json", _auth_headers(reference, login)
        try:
            async with self._engine.stream("GET", path, headers=headers):
                pass
        except BackendError as error:
            if isinstance(error, BackendUnavailableError) and not await self._engine.answers():
                raise
            raise _pull_error(reference, str(error), login) from None

    async def _inspect(self, reference: str, platform: str) -> Json | None:
        path = f"/images/{_exact(reference)}/json"
        try:
            image: Json = await self._engine.get(path)
            # The containerd image store keeps several platforms under one name. It gives each
            # an id of its own, but creates containers only from the id of the whole.
            if platform and self._engine.api_version >= _INSPECTS_BY_PLATFORM:
                keys = ("os", "architecture", "variant")
                wanted = json.dumps(dict(zip(keys, platform.split("/"), strict=False)))
                image = {**await self._engine.get(path, {"platform": wanted}), "Id": image["Id"]}
        except EngineError as error:
            if error.status == 404:
                return None
            raise EngineError(error.status, f"image {reference}: {error}") from error
        return image

    @contextmanager
    def _watching(self, image: DockerImage, progress: Progress | None) -> Iterator[None]:
        watcher = (image, progress)
        self._watchers.append(watcher)
        try:
            yield
        finally:
            self._watchers.remove(watcher)

    async def _pull(self, image: DockerImage, login: Login | None, answer_s: float | None) -> None:
        reference = image.reference
        if reference.startswith(f"{BUILT_IMAGES}:"):
            raise BackendError(
                f"{reference} is in no registry: `rep apply` builds it, "
                "for a cluster whose image_pull_policy is not always"
            )
        self._logger.debug("pulling-image", {"image": reference})
        exact = _exact(reference)
        # With no tag, the engine would pull them all.
        params = {"fromImage": exact if _TAG.search(exact) else f"{exact}:latest"}
        if image.platform:
            params["platform"] = image.platform
        heard_s = monotonic_s()
        try:
            headers = await self._threads.run(lambda: _auth_headers(reference, login))
            async with (
                asyncio.timeout(answer_s) as deadline,
                self._engine.stream("POST", "/images/create", params, headers=headers) as reply,
            ):
                layers = _Layers()
                async for line in reply.content:
                    if layers.update(_progress(line)):
                        for watched, progress in self._watchers:
                            if progress and watched == image:
                                progress(*layers.totals())
                    deadline.reschedule(None)
                    heard_s = monotonic_s()
        except TimeoutError:
            raise _pull_error(reference, "the registry does not answer") from None
        except BackendError as error:
            # Taken for an outage, a registry that hangs would be waited for without end.
            if monotonic_s() - heard_s >= self._engine.stall_s and await self._engine.answers():
                raise _pull_error(reference, "the registry has stalled") from None
            named = _pull_error(reference, str(error), login)
            error.args, error.cause = named.args, named.cause  # An outage stays one.
            raise
        if image.platform.split("/")[1:2] not in ([], [self._engine.architecture]):
            await self._tag(exact, _foreign_tag(image))

    async def _tag(self, image: str, tag: str) -> None:
        repository, _, version = tag.rpartition(":")
        await self._engine.command(
            "POST", f"/images/{image}/tag", {"repo": repository, "tag": version}
        )


class _Layers:
    """How much of each layer has been downloaded."""

    def __init__(self) -> None:
        self._bytes: dict[str, tuple[int, int]] = {}

    def update(self, report: Json) -> bool:
        """Takes one report of progress, and gives whether it told anything new."""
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


def _exact(reference: str) -> str:
    """The name to give the engine. Beside a digest a tag means nothing, and not all take both."""
    if not _REFERENCE.fullmatch(reference):
        raise BackendError(f"{json.dumps(reference)} is not a valid image name")
    if "@" not in reference:
        return reference
    name, _, digest = reference.rpartition("@")
    return f"{_TAG.sub('', name)}@{digest}"


def _pull_error(reference: str, why: str, login: Login | None = None) -> BackendError:
    kind, why = CauseKind.PULL_FAILED, _redacted(why, login)
    if _NO_SUCH_PLATFORM.search(why):
        kind = CauseKind.NO_SUCH_PLATFORM
        why += "; set platform, or --platform, to one that it has, such as linux/amd64"
    elif login and login.username not in ("", "AWS") and _ECR.match(reference):
        why += (
            "; rep does not exchange AWS keys for an ECR token: give AWS as image_username, "
            "and the output of `aws ecr get-login-password` as image_password"
        )
    return BackendError(f"cannot pull {reference}: {why}", Cause(kind))


def _foreign_tag(image: DockerImage) -> str:
    digest = hashlib.sha256(f"{image.reference} {image.platform}".encode()).hexdigest()
    return f"{_FOREIGN}:{digest[:16]}"


def _is_for(image: Json, platform: str) -> bool:
    """Whether an image is for a platform. A part that either leaves out matches any."""
    has = (image.get(key) for key in ("Os", "Architecture", "Variant"))
    pairs = zip(has, platform.split("/"), strict=False)
    return all(ours == wanted for ours, wanted in pairs if ours and wanted)


def _progress(line: bytes) -> Json:
    """Reads one report of a pull or an import, and raises if it tells of a failure."""
    try:
        message: Json = json.loads(line.strip() or b"{}")
    except ValueError:
        raise BackendUnavailableError("the engine's report of progress was cut short") from None
    if failure := (message.get("errorDetail") or {}).get("message") or message.get("error"):
        raise BackendError(failure)
    return message


def _auth_headers(reference: str, login: Login | None) -> dict[str, str]:
    """A pull's credentials: `login`, or else what `docker login` stored. That one blocks."""
    if login is None:
        found = _stored_login(reference)
    elif login.username or login.password:
        found = {"username": login.username, "password": login.password}
    else:
        found = {}  # With no header at all, Podman would use its own user's login.
    if found is None:
        return {}
    return {"X-Registry-Auth": base64.urlsafe_b64encode(json.dumps(found).encode()).decode()}


def _stored_login(reference: str) -> dict[str, Any] | None:
    """What `docker login` stored for an image's registry. Blocks."""
    if not settings_file():
        return None
    # The SDK takes 6 MiB, which a machine with no logins is spared.
    import docker.auth
    import docker.errors

    try:
        registry, _ = docker.auth.resolve_repository_name(reference)
        found: dict[str, Any] | None = docker.auth.load_config().resolve_authconfig(registry)
    except (docker.errors.DockerException, RuntimeError, OSError, ValueError):
        return None  # A broken credential helper must not stand in the way of a public image.
    return found


def _redacted(text: str, login: Login | None) -> str:
    """Removes the password from a registry's error, which may quote the request."""
    if login and login.password:
        basic = base64.b64encode(f"{login.username}:{login.password}".encode(errors="replace"))
        for secret in (basic.decode(), json.dumps(login.password)[1:-1], login.password):
            text = text.replace(secret, "[REDACTED]")
    return text
