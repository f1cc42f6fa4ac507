"""The program that a rescuer runs: it finishes the change of names in which an agent was killed."""

import asyncio
import json
import sys

from rep.backends.docker.engine import Engine
from rep.backends.docker.names import Names
from rep.backends.docker.rescuers import RESCUE_S
from rep.backends.docker.threads import Threads


async def rescue(uuid: str, container: str, change: str) -> None:
    """`change` is JSON: the container's new names, and its former place on the network."""
    engine = Engine(None, Threads())  # The agent's environment leads to the same one.
    async with asyncio.timeout(RESCUE_S):
        await engine.ping()
        await Names(engine, uuid).finish_swap(container, *json.loads(change))


if __name__ == "__main__":
    asyncio.run(rescue(*sys.argv[1:]))
