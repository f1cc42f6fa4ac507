"""Keeps the images that a cluster's versions pin, by giving each a tag of the cluster's own.

An image loses its name when that is built or pulled again, and `docker image prune` then takes it.
"""

import hashlib
import json

from rep.backends.docker.engine import Engine, EngineError
from rep.backends.docker.images import Images

_REPOSITORY = "rep-version"


class KeptImages:
    """The images that have this owner's tag."""

    def __init__(self, engine: Engine, images: Images, owner_uuid: str) -> None:
        self._engine = engine
        self._images = images
        self._prefix = hashlib.sha256(owner_uuid.encode()).hexdigest()[:12]

    async def keep(self, image_id: str) -> bool:
        """Tags the image. False if the engine does not have it."""
        params = {"repo": _REPOSITORY, "tag": self._tag(image_id)}
        try:
            await self._engine.command("POST", f"/images/{image_id}/tag", params)
        except EngineError as error:
            if error.status != 404:
                raise
            return False
        return True

    async def release(self, image_id: str) -> None:
        """Removes the tag, and with it an image that has no other name and no container."""
        await self._images.remove(f"{_REPOSITORY}:{self._tag(image_id)}")

    async def ids(self) -> set[str]:
        filters = json.dumps({"reference": [f"{_REPOSITORY}:{self._prefix}-*"]})
        return {each["Id"] for each in await self._engine.get("/images/json", {"filters": filters})}

    def _tag(self, image_id: str) -> str:
        return f"{self._prefix}-{image_id.removeprefix('sha256:')[:24]}"
