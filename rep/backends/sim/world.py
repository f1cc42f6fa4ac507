"""A simulated machine together with its containers."""

from dataclasses import dataclass, field

from rep.backends.protocol import Owner
from rep.backends.sim.container import SimContainer
from rep.backends.sim.machine import SimMachine


@dataclass(slots=True)
class SimWorld(SimMachine):
    """All the state of a `SimBackend`. It outlives the backend, as a real engine would."""

    containers: dict[Owner, dict[str, SimContainer]] = field(default_factory=dict)
    volumes: dict[str, int] = field(default_factory=dict)
    """When each named volume was made. They hold nothing."""

    def reboot(self) -> None:
        """Kills every container. Each keeps its result and the statuses that it had."""
        for containers in self.containers.values():
            for container in containers.values():
                container.die()

    def crash(self, count: int) -> int:
        """Crashes up to `count` running instances, picked at random, and returns how many."""
        running = [
            process
            for containers in self.containers.values()
            for container in containers.values()
            if (process := container.running_action())
        ]
        victims = self.rng.sample(running, min(count, len(running)))
        for process in victims:
            process.end(1)
        return len(victims)
