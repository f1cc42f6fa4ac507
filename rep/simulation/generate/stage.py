"""Sets a simulated cell with its own BBS up, so that its log depends on the seed alone."""

import asyncio
import dataclasses
import random
import signal
import socket
import tempfile
from pathlib import Path

import aiohttp
from msgspec.structs import replace

from rep.agent.logs import root_logger
from rep.agent.standalone import open_standalone
from rep.agent.worlds import simulated_world
from rep.api.replies import api_errors
from rep.api.single_cell import single_cell_routes
from rep.base.virtual import VirtualLoop
from rep.lager.logger import Sink
from rep.model.config import Config
from rep.model.profile import Durations, Profile, Spread
from rep.simulation.generate.auctioneer import Auctioneer
from rep.simulation.generate.clock import TickingClock
from rep.simulation.generate.scripts import SCENARIOS
from rep.simulation.generate.truth import Truth, Witness
from rep.web.listeners import browser_guard, listening

_URL = "http://localhost"


def play(scenario: str, config: Config, seed: int, sink: Sink) -> Truth:
    """Plays one of the `SCENARIOS`, and writes the cell's log to `sink`."""
    config = replace(config, post_setup_hook="/bin/true", post_setup_user="root")
    with (
        tempfile.TemporaryDirectory(prefix="rep-") as directory,
        socket.socket(socket.AF_UNIX) as sock,
        asyncio.Runner(loop_factory=VirtualLoop) as runner,
    ):
        sock.bind(str(Path(directory, "s")))
        return runner.run(_play(scenario, config, sock, rng=random.Random(seed), sink=sink))


async def _play(
    scenario: str, config: Config, sock: socket.socket, *, rng: random.Random, sink: Sink
) -> Truth:
    truth = Truth()
    clock = TickingClock(random.Random(rng.random()))
    logger = root_logger(config, sink, clock=clock)
    durations = Durations(
        create=Spread(rng.uniform(0.2, 1.5)), destroy=Spread(rng.uniform(0.1, 0.5))
    )
    config = replace(config, sim_profile=Profile(durations=durations))
    world = simulated_world(config, clock=clock, rng=rng)
    world = dataclasses.replace(world, output_clock=lambda: 0)
    async with (
        open_standalone(config, world, rep_url=_URL, logger=logger) as standalone,
        listening(
            sock,
            single_cell_routes(standalone),
            guard=browser_guard((), any_address=False),
            errors=api_errors,
        ),
        aiohttp.ClientSession(_URL, connector=aiohttp.UnixConnector(sock.getsockname())) as http,
    ):
        Witness(truth, standalone.plane.bbs, lambda _: standalone.cell, clock.peek)
        logger.info("started", {"cell-id": config.cell_id})
        await SCENARIOS[scenario](Auctioneer(http, rng))
        await standalone.cell.shut_down(signal.SIGTERM, hurry=asyncio.Event())
    logger.info("exited")
    return truth
