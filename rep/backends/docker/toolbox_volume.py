"""The volume that holds the toolbox, read-only, for the containers whose image lacks it."""

import asyncio
import json
import secrets
from contextlib import suppress

from rep.backends.docker import toolbox
from rep.backends.docker.builtin import BuiltinStack
from rep.backends.docker.engine import Engine, EngineError, Json
from rep.backends.docker.inventory import Inventory
from rep.backends.protocol import BackendError
from rep.base.shared import SharedWork

_PREFIX = "rep-toolbox-"
_LABEL = "rep.toolbox"
_CLOSE_S = 5.0


class ToolboxVolume:
    """Fills a volume when it is first needed. It trusts none that an earlier run has filled."""

    def __init__(self, engine: Engine, inventory: Inventory, builtin: BuiltinStack) -> None:
        self._engine = engine
        self._inventory = inventory
        self._builtin = builtin
        self._work = SharedWork()
        self._name = ""
        self._may_exist = True
        """Whether the engine may have such a volume, of this run or of an earlier one."""

    async def declare(self) -> Json:
        """The engine's form of the mount."""
        name = self._name
        if not (name and await self._is_filled(name)) and name == self._name:
            await self._work.join("fill", self._fill)
        # If it is pruned just now, the engine makes an empty one, which the label gives away.
        return self._mount(self._name, filling=False)

    async def sweep(self) -> None:
        """Removes the owner's toolbox volumes, but for those that a container has."""
        filters = json.dumps({"label": [f"rep.owner={self._inventory.owner.uuid}", _LABEL]})
        found = (await self._engine.get("/volumes", {"filters": filters}))["Volumes"] or ()
        self._may_exist = bool(found)
        for volume in found:
            with suppress(EngineError):
                await self._engine.command("DELETE", f"/volumes/{volume['Name']}")

    async def close(self) -> None:
        if self._may_exist and self._engine.architecture:  # Else it has never answered.
            with suppress(TimeoutError, BackendError):
                async with asyncio.timeout(_CLOSE_S):
                    await self.sweep()

    async def _fill(self) -> None:
        """Has the engine copy the builtin stack's toolbox. Podman does so only at a start."""
        name, self._may_exist = _PREFIX + secrets.token_hex(6), True
        image = await self._builtin.image()
        # Made by itself, because Podman ignores the labels in a mount.
        body = {"Name": name, "Labels": self._labels("filled")}
        await self._engine.call("POST", "/volumes/create", body=body)
        await self._inventory.output_of(image["Id"], "true", [self._mount(name, filling=True)])
        self._name = name

    async def _is_filled(self, name: str) -> bool:
        try:
            volume = await self._engine.get(f"/volumes/{name}")
        except EngineError as error:
            if error.status != 404:
                raise
            return False
        return bool((volume["Labels"] or {}).get(_LABEL) == "filled")

    def _labels(self, state: str) -> Json:
        return {"rep.owner": self._inventory.owner.uuid, _LABEL: state}

    def _mount(self, name: str, *, filling: bool) -> Json:
        labels = self._labels("filled" if filling else "empty")
        return {
            "Type": "volume",
            "Source": name,
            "Target": toolbox.DIRECTORY,
            "ReadOnly": not filling,
            "VolumeOptions": {"NoCopy": not filling, "Labels": labels},
        }
