"""Named volumes. They are the engine's own, so they work wherever the engine is."""

import json
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import PurePosixPath

from rep.backends.docker.engine import Engine, EngineError, Json
from rep.backends.docker.execs import execute
from rep.backends.docker.link import Link
from rep.backends.docker.users import find_user
from rep.backends.protocol import BackendError, Mount, NamedVolume
from rep.model.volumes import Volume

_NAME_LABEL = "rep.volume"
# In Unix nanoseconds. The `CreatedAt` of Docker 20.10 moves whenever the top directory changes.
_CREATED_LABEL = "rep.created"

# $1 is the directory, $2 runs an applet as the user, and $3 is the user's uid and gid.
_UNLESS_WRITABLE = """$2 sh -c '[ -w "$0" ] && [ -x "$0" ]' "$1" && exit; """
_GIVE_ALL = '$0 chown -Rh "$3" "$1/." || exit; '
_GIVE_TOP = '$0 chown "$3" "$1/." && $0 chmod u+rwx "$1/."'
_OPEN_TOP = '$0 chmod a+rwx "$1/."'


class NamedVolumes:
    """One cluster's volumes. They have no cell's label, so nothing that sweeps finds them."""

    def __init__(self, engine: Engine, uuid: str) -> None:
        self._engine = engine
        self._uuid = uuid
        self._unwritten: set[str] = set()
        """Those that were made here and have had no writer, so hold only an image's files."""

    async def declare(self, volume: NamedVolume, target: str, *, writable: bool) -> Json:
        """The engine's form of a mount. The engine fills an empty volume from the image."""
        name = self._engine_name(volume.name)
        labels = {"rep.owner": self._uuid, _NAME_LABEL: volume.name}
        try:
            await self._engine.get(f"/volumes/{name}")
        except EngineError as error:
            if error.status != 404:
                raise
            self._unwritten.add(volume.name)
            body = {"Name": name, "Labels": labels | {_CREATED_LABEL: str(time.time_ns())}}
            await self._engine.call("POST", "/volumes/create", body=body)
        return {
            "Type": "volume",
            "Source": name,
            "Target": target,
            "ReadOnly": not writable,
            "VolumeOptions": {"Labels": labels},
        }

    async def make_writable(self, container: str, link: Link, mounts: Sequence[Mount]) -> None:
        """Lets the workload's user write each writable volume of a container that has started."""
        for mount in mounts:
            if not (mount.writable and (volume := mount.volume)):
                continue
            if volume.user not in ("", "root", "0"):
                target = PurePosixPath(mount.target)
                nests = any(target in PurePosixPath(other.target).parents for other in mounts)
                whole = volume.name in self._unwritten and not nests
                await self._give(container, link, volume, mount.target, whole=whole)
            self._unwritten.discard(volume.name)

    async def list(self) -> list[Volume]:
        filters = json.dumps({"label": [f"rep.owner={self._uuid}"]})
        listed = (await self._engine.get("/volumes", {"filters": filters}))["Volumes"] or ()
        return [
            Volume(
                name=each["Labels"][_NAME_LABEL],
                created_at=_created_at(each),
                engine_name=each["Name"],
            )
            for each in listed
            if _NAME_LABEL in each["Labels"]
        ]

    async def remove(self, name: str) -> None:
        await self._engine.command("DELETE", f"/volumes/{self._engine_name(name)}")

    async def _give(
        self, container: str, link: Link, volume: NamedVolume, target: str, *, whole: bool
    ) -> None:
        lines = (await link.ask("show /etc/passwd /etc/group")).lines
        try:
            user = find_user(volume.user, lines)
        except BackendError:
            return  # Running a process as that user says so, unless a setup step has added it.
        script = _UNLESS_WRITABLE + (_GIVE_ALL if whole else "")
        script += _OPEN_TOP if volume.shared else _GIVE_TOP
        await execute(
            self._engine, container, script, [target, user.become, f"{user.uid}:{user.gid}"]
        )

    def _engine_name(self, name: str) -> str:
        return f"rep-{self._uuid.replace('-', '')[:12]}-{name}"


def _created_at(volume: Json) -> int:
    if (labelled := volume["Labels"].get(_CREATED_LABEL, "")).isdecimal():
        return int(labelled)
    return int(datetime.fromisoformat(volume["CreatedAt"]).timestamp()) * 10**9
