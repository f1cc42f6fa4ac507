"""How faults reach a cluster's cells."""

import asyncio
import random

from rep.agent.faults import Faults
from rep.backends.sim import SimBackend, SimWorld
from rep.cluster.core import Cluster


def machines_of(cluster: Cluster) -> dict[str, SimWorld]:
    """Each cell's simulated machine, by its id. Empty unless the cells are simulated."""
    backends = {cell_id: member.world.backend for cell_id, member in cluster.members.items()}
    return {cell_id: b.world for cell_id, b in backends.items() if isinstance(b, SimBackend)}


def zones_of(cluster: Cluster) -> dict[str, str]:
    return {cell_id: member.config.zone for cell_id, member in cluster.members.items()}


def start_faults(cluster: Cluster, rng: random.Random) -> Faults:
    cluster.cells.machines = machines = machines_of(cluster)
    cluster.faults = faults = Faults(machines, _Hosts(cluster), clock=cluster.clock, rng=rng)
    faults.on_change = lambda cell_id: cluster.note_change(cluster.members[cell_id])
    cluster.spawn_loop(faults.run())
    return faults


class _Hosts:
    """The `Hosts` of a cluster: takes its members away, and brings them back."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._expiries: dict[str, asyncio.Task[None]] = {}

    def is_leaving(self, cell_id: str) -> bool:
        return self._cluster.members[cell_id].status in ("away", "evacuating")

    async def cut_off(self, cell_id: str) -> None:
        cluster = self._cluster
        if cell := cluster.members[cell_id].cell:
            await cluster.take_away(cell_id)
            if earlier := self._expiries.get(cell_id):
                earlier.cancel()
            self._expiries[cell_id] = cluster.spawn_loop(
                self._expire(cell_id, cell.config.lock_ttl)
            )

    async def drain(self, cell_id: str) -> None:
        member = self._cluster.members[cell_id]
        if member.cell:
            away = asyncio.Event()
            member.stack.callback(away.set)
            member.cell.evacuate()
            await away.wait()

    async def restart(self, cell_id: str) -> None:
        await self._cluster.bring_back(cell_id)

    async def _expire(self, cell_id: str, ttl_s: float) -> None:
        """Drops a vanished cell's presence after its time to live, as Locket would."""
        await asyncio.sleep(ttl_s)
        self._cluster.drop_presence(cell_id)
