"""The jobs that need an image of the operator's: the proxy's libraries, and egress rules."""

from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv4Network
from pathlib import Path

from rep.backends.docker import iptables
from rep.backends.docker.engine import Engine
from rep.backends.docker.firewall import Firewall
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.libraries import find_libraries
from rep.backends.docker.script import put_files
from rep.backends.docker.stacks import Stacks
from rep.backends.docker.threads import Threads
from rep.backends.protocol import BackendError, Egress, Libraries


class Helpers:
    """Runs each job in its image. What it learns at the start, it keeps for the other cells."""

    def __init__(
        self, engine: Engine, threads: Threads, inventory: Inventory, stacks: Stacks
    ) -> None:
        self._engine = engine
        self._threads = threads
        self._inventory = inventory
        self._stacks = stacks
        self._firewall = Firewall(engine, threads, inventory)
        self._libraries: dict[tuple[Path, str], Libraries] = {}

    async def libraries(self, program: Path, image: str) -> Libraries:
        if (program, image) not in self._libraries:
            self._libraries[program, image] = await find_libraries(
                self._engine,
                self._threads,
                self._inventory,
                program=program,
                image_id=await self._id_of(image),
            )
        return self._libraries[program, image]

    async def put_libraries(self, container: str, libraries: Libraries) -> None:
        await put_files(self._engine, container, libraries.tar)

    async def check_firewall(self, image: str) -> None:
        with _blaming(image):
            await self._firewall.check(await self._id_of(image))

    async def confine(
        self, container: str, handle: str, egress: Egress, cluster: IPv4Network | None
    ) -> None:
        """Sets a started container's rules. `cluster` is the subnet of its peers, if it has any."""
        peers = [iptables.containers_of(cluster)] if cluster else []
        with _blaming(egress.helper_image):
            image_id = await self._id_of(egress.helper_image)
            await self._firewall.confine(
                container, egress.rules, peers, handle=handle, image_id=image_id
            )

    async def _id_of(self, image: str) -> str:
        return str((await self._stacks.from_source(image))["Id"])


@contextmanager
def _blaming(image: str) -> Iterator[None]:
    try:
        yield
    except BackendError as error:
        error.args = (f"cannot set egress rules with egress_helper_image ({image}): {error}",)
        raise
