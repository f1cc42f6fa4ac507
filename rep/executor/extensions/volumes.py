"""Mounts a definition's `volume_mounts`: named volumes, host paths, and those of drivers."""

from pathlib import Path

from rep.backends import protocol as backends
from rep.backends.protocol import Capability, Mount, NamedVolume
from rep.base.errors import RepError
from rep.executor.app_log import AppLog
from rep.executor.container import Container, RunRequest
from rep.executor.errors import CreateError, FinalCreateError
from rep.executor.extensions.extension import Extension, Plan
from rep.executor.steps.forbidden import ForbiddenStep
from rep.executor.steps.step import Step
from rep.executor.volumes.claims import Claim, VolumeClaims
from rep.executor.volumes.host_paths import HostPathError, allowed_path, require_inside
from rep.executor.volumes.mounts import NOTE, DriverMounts
from rep.executor.volumes.protocol import DriverError
from rep.lager.logger import Logger
from rep.model import volumes
from rep.model.actions import Action, ActionList, RunAction, WrapperAction
from rep.model.attachments import VolumeMount
from rep.model.config import Config
from rep.model.volumes import HOST, NAMED, Access

_FAILED = "failed to mount volume"
_HOST_PATHS = "host-paths"
"""The note that lists a container's host paths, with their links resolved."""


class Volumes(Extension):
    """Mounts each container's volumes before it is created, and lets them go with it."""

    def __init__(
        self, config: Config, drivers: DriverMounts, claims: VolumeClaims | None, *, on_disk: bool
    ) -> None:
        """Only a cluster's cell has `claims`, and only a simulated one is not `on_disk`."""
        self.drivers = drivers
        self.in_cluster = claims is not None
        self._config = config
        self._claims = claims
        self._on_disk = on_disk

    @property
    def built_in(self) -> tuple[str, ...]:
        """The built-in drivers on offer. A cluster's cell offers both, as it explains a refusal."""
        if self.in_cluster:
            return HOST, NAMED
        return (HOST,) if self._config.allowed_host_paths else ()

    async def wait_turn(self, record: Container, request: RunRequest, app_log: AppLog) -> None:
        if request.volume_mounts and self._claims and (claim := self._claim(record, request)):
            await self._claims.wait_and_take(claim, app_log.remark)

    async def prepare(self, plan: Plan) -> None:
        record, request = plan.record, plan.request
        if not (request.volume_mounts or request.has_volume_mounts):
            return
        plan.needs.add(Capability.VOLUMES)
        # What an earlier run had mounted may have gone with a reboot.
        await self.drivers.unmount_all(record, plan.logger)
        try:
            if not request.volume_mounts:
                raise RepError("the stored request does not say which")
            if self._claims and (claim := self._claim(record, request)):
                self._claims.take(claim)
            for mount in request.volume_mounts:
                plan.mounts.append(made := await self._mount(mount, record, request))
                if mount.driver == HOST:
                    plan.notes[_HOST_PATHS] = (*plan.notes.get(_HOST_PATHS, ()), str(made.source))
        except RepError as error:
            plan.logger.error("failed-to-mount-volume", error)
            if isinstance(error, DriverError):
                reason = f"{_FAILED}, errors: {error.safe}" if error.safe else _FAILED
                raise CreateError(reason) from error
            # A cluster's cells share their volumes and their settings.
            kind = FinalCreateError if self.in_cluster else CreateError
            raise kind(f"{_FAILED}, errors: {error}") from error
        if NOTE in record.notes:
            plan.notes[NOTE] = record.notes[NOTE]

    def around(
        self, tree: Step, record: Container, container: backends.Container, logger: Logger
    ) -> Step:
        """Stops an adopted container whose host path is no longer allowed."""
        try:
            for path in record.notes.get(_HOST_PATHS, ()):
                require_inside(Path(path), path, self._config.allowed_host_paths)
        except HostPathError as error:
            return ForbiddenStep(tree, str(error))
        return tree

    async def restore(self, record: Container) -> None:
        self.drivers.restore(record)
        # One that was never created has run nothing, and will wait its turn again.
        request = record.network and record.request
        if self._claims and request and (claim := self._claim(record, request)):
            self._claims.restore(claim)

    async def release(self, record: Container, logger: Logger) -> None:
        if self._claims:
            self._claims.release(self._config.cell_id, record.guid)
        await self.drivers.unmount_all(record, logger)

    def _claim(self, record: Container, request: RunRequest) -> Claim | None:
        if any(mount.driver == NAMED for mount in request.volume_mounts):
            return Claim.of(self._config.cell_id, record, request.volume_mounts)
        return None

    async def _mount(self, mount: VolumeMount, record: Container, request: RunRequest) -> Mount:
        source, target = volumes.source_of(mount), volumes.target_of(mount)
        writable = mount.mode == "rw"
        if why := _why_unusable(mount):
            raise RepError(why)
        if mount.driver == NAMED:
            if not self.in_cluster:
                raise RepError("named volumes belong to a cluster, and need `rep up`")
            shared = volumes.access_of(mount) is Access.WRITE_SHARED
            named = NamedVolume(source, user=_user(request.action), shared=shared)
            return Mount(Path(), target, writable=writable, volume=named)
        if mount.driver == HOST:
            allowed = self._config.allowed_host_paths
            path = await allowed_path(source, allowed, on_disk=self._on_disk)
        else:
            path = await self.drivers.mount(record, mount.driver, source, volumes.options_of(mount))
        return Mount(path, target, writable=writable, exact=True)


def _why_unusable(mount: VolumeMount) -> str:
    """What is wrong with a mount. A real BBS lets some of this through."""
    if mount.mode not in ("r", "rw"):
        return "unrecognized volume mount mode"
    if not volumes.source_of(mount):
        return "dedicated devices are not supported" if mount.dedicated else "it names no volume"
    try:
        volumes.options_of(mount)
    except ValueError as error:
        return str(error)
    return volumes.why_invalid(mount)


def _user(action: Action | None) -> str:
    """The user of the first process that an action runs."""
    for member in action.members().values() if action else ():
        if isinstance(member, RunAction):
            return member.user
        if isinstance(member, WrapperAction):
            return _user(member.action)
        if isinstance(member, ActionList):
            return next(filter(None, map(_user, member.actions)), "")
    return ""
