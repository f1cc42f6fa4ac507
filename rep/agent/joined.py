"""One cell of a real Diego: it talks to a real BBS, and keeps its presence in Locket.

A presence is the record by which Diego knows that a cell is alive. Locket is its lock service.
"""

import asyncio
import random
import signal
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import urlsplit

from rep.agent.assembly import ControlPlane, open_cell, presence_of
from rep.agent.worlds import World
from rep.base.errors import RepError
from rep.base.nursery import Nursery
from rep.bbs.protocol import BBS
from rep.bbs.remote.client import open_bbs
from rep.bbs.remote.locket import Locket, open_locket
from rep.bbs.remote.presence import Presence
from rep.cell.admission import Admission
from rep.cell.cell import Cell
from rep.config import tls
from rep.config.stacks import stack_versions
from rep.lager.logger import Logger
from rep.model.config import Config
from rep.model.guids import new_guid
from rep.output.envelope import NoSink


@asynccontextmanager
async def open_joined(
    config: Config, world: World, *, owner: str, rep_address: str, rep_url: str, logger: Logger
) -> AsyncIterator[Cell]:
    """Gives a started cell that holds its presence.

    `owner` outlives the process, so a restart never waits for its own old presence to expire.
    """
    timeout_s = config.communication_timeout
    bbs_tls = await asyncio.to_thread(tls.bbs_context, config)
    locket_tls = await asyncio.to_thread(tls.locket_context, config)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        # A logger of its own, so that it takes none of the root's session numbers.
        client_log = logger.with_data({})
        bbs = await enter(
            open_bbs(config.bbs_address, ssl=bbs_tls, timeout_s=timeout_s, logger=client_log)
        )
        locket = await enter(
            open_locket(config.locket_address, ssl=locket_tls, timeout_s=timeout_s)
        )
        plane = joined_plane(
            bbs,
            locket,
            owner=owner,
            rep_address=rep_address,
            rep_url=rep_url,
            rng=world.rng,
            versions=await asyncio.to_thread(stack_versions, config),
        )
        yield await enter(open_cell(config, world, plane, rep_url=rep_url, logger=logger))


def joined_plane(
    bbs: BBS,
    locket: Locket,
    *,
    owner: str,
    rep_address: str,
    rep_url: str,
    rng: random.Random,
    versions: Mapping[str, str] | None = None,
) -> ControlPlane:
    """The control plane of a real Diego, in which a cell is known by its presence."""

    @asynccontextmanager
    async def hold_presence(cell: Cell) -> AsyncIterator[bool]:
        presence = Presence(
            locket,
            presence_of(cell.config, cell.executor.ledger.total, rep_address, rep_url, versions),
            owner=owner,
            ttl_s=cell.config.lock_ttl,
            retry_s=cell.config.lock_retry_interval,
            logger=cell.logger,
            new_request_id=lambda: new_guid(rng),
        )
        await presence.acquire()
        # Not one of the cell's loops: the presence must outlast the stopping of its containers.
        renewal = Nursery(on_error=cell.abort)
        renewal.spawn(presence.maintain())
        try:
            yield True  # The BBS may still list what an earlier run had.
        finally:
            await renewal.close()
            # Left in place, it keeps the BBS from giving up on the containers that stay.
            if not cell.keeps_containers:
                await presence.release(cell.signalled or signal.SIGTERM)

    # In a real Diego, output goes to Loggregator or nowhere.
    return ControlPlane(bbs=bbs, admission=Admission(), output=NoSink(), register=hold_presence)


def advertised_address(config: Config) -> str:
    """The cell's address for others: by default, the one that reaches the BBS. Blocks."""
    if config.advertise_address:
        return config.advertise_address
    host = urlsplit(config.bbs_address).hostname
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((host, 1))
            return str(probe.getsockname()[0])
    except OSError as error:
        raise RepError(
            f"cannot find this machine's address on the way to {host}: {error.strerror}. "
            "Check bbs_address, or set advertise_address"
        ) from error
