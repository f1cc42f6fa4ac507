"""`/api/volumes` lists and removes the cluster's named volumes."""

from aiohttp import web
from msgspec.structs import replace

from rep.api.records import UNFINISHED
from rep.api.replies import APIError, list_reply, not_found
from rep.backends.protocol import Backend, BackendError, BackendUnavailableError, Capability
from rep.cluster.core import Cluster
from rep.executor.volumes.host_paths import HostPathError, allowed_path
from rep.model.definitions import Definition
from rep.model.volumes import HOST, NAMED, Volume, own_mounts, source_of

_LEAVING_S = 5
"""How long a removal waits for the containers of work that has gone or finished."""
_USERS_NAMED = 5


class VolumeRoutes:
    def __init__(self, cluster: Cluster, backend: Backend) -> None:
        self._cluster = cluster
        self._backend = backend

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/volumes", self._list),
            web.delete("/api/volumes/{name}", self._remove),
        ]

    async def _list(self, request: web.Request) -> web.StreamResponse:
        found = {volume.name: volume for _, volume in await self._stored()}
        wanted = self._wanted()
        rows = [replace(found[name], used_by=self._users(name, wanted)) for name in sorted(found)]
        return await list_reply(request, rows)

    async def _remove(self, request: web.Request) -> web.Response:
        name, stored = request.match_info["name"], await self._stored()
        if not (backends := [backend for backend, volume in stored if volume.name == name]):
            raise not_found("volume", name, (volume.name for _, volume in stored))
        if name not in self._wanted():
            await self._cluster.volume_claims.wait_until_free(name, timeout_s=_LEAVING_S)
        if users := self._users(name, self._wanted()):
            names = ", ".join(users[:_USERS_NAMED]) + (" and more" if users[_USERS_NAMED:] else "")
            raise APIError(409, f'volume "{name}" is in use by {names}; `rep rm` that first')
        try:
            for backend in backends:
                await backend.remove_volume(name)
        except BackendError as error:  # Such as a container of the user's own that has it.
            status = 503 if isinstance(error, BackendUnavailableError) else 409
            raise APIError(status, f'cannot remove volume "{name}": {error}') from error
        return web.Response(status=204)

    async def _stored(self) -> list[tuple[Backend, Volume]]:
        backends = [self._backend]
        if self._cluster.config.backend == "sim":  # Each of its cells is a machine of its own.
            backends = [member.world.backend for member in self._cluster.members.values()]
        try:
            return [(backend, volume) for backend in backends for volume in await backend.volumes()]
        except BackendError as error:
            raise APIError(503, f"cannot list the volumes: {error}") from error

    def _wanted(self) -> dict[str, set[str]]:
        """The LRPs, with their stand-ins, and the unfinished tasks that name each volume."""
        bbs = self._cluster.bbs
        work: list[tuple[str, Definition]] = [
            *((guid, lrp) for guid, lrp in bbs.desired.items() if lrp.volume_mounts),
            *((guid, each.standby.lrp) for guid, each in bbs.desires.items() if each.standby),
            *((g, t) for g, t in bbs.tasks.items() if t.volume_mounts and t.state in UNFINISHED),
        ]
        wanted: dict[str, set[str]] = {}
        for guid, definition in work:
            for mount in own_mounts(definition):
                if mount.driver == NAMED:
                    wanted.setdefault(source_of(mount), set()).add(guid)
        return wanted

    def _users(self, name: str, wanted: dict[str, set[str]]) -> tuple[str, ...]:
        """The work that names a volume, and that which still has a container on it."""
        holders = {claim.workload for claim in self._cluster.volume_claims.holders(name)}
        return tuple(sorted(holders.union(wanted.get(name, ()))))


async def require_mountable(cluster: Cluster, definition: Definition) -> None:
    """Refuses at once the volumes that every cell would, before any instance is stopped for it."""
    config, backend = cluster.config, next(iter(cluster.members.values())).world.backend
    for mount in own_mounts(definition):
        if Capability.VOLUMES not in backend.capabilities:
            why = (
                f"the {config.backend} backend has no volumes; they need `rep up --backend docker`"
            )
            raise APIError(400, why)
        if mount.driver == HOST:
            on_disk = config.backend != "sim"
            await allowed_path(source_of(mount), config.allowed_host_paths, on_disk=on_disk)


async def unmountable(cluster: Cluster) -> dict[str, str]:
    """Says why, for each stored LRP whose volumes the cells would now refuse."""
    reasons = {}
    for lrp in [each for each in cluster.bbs.desired.values() if each.volume_mounts]:
        try:
            await require_mountable(cluster, lrp)
        except (APIError, HostPathError) as error:
            reasons[lrp.process_guid] = str(error)
    return reasons
