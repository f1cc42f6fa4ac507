"""A cluster's cell, which may be away, and the calls that reach it with no socket between."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from rep.agent.assembly import World
from rep.bbs.clients import CellUnreachableError
from rep.cell.cell import Cell
from rep.executor.errors import UnknownContainerError
from rep.executor.registry import Restored
from rep.lager.logger import Logger
from rep.model.api import CellStatus
from rep.model.auction import CellState, LRPUpdate, Work
from rep.model.config import Config
from rep.model.presence import CellPresence
from rep.model.records import ActualLRPInstanceKey, ActualLRPKey

STATE_TIMEOUT_S = 1


@dataclass(slots=True, kw_only=True, eq=False)
class Member:
    config: Config
    new_world: Callable[[], World]
    new_logger: Callable[[], Logger]
    rep_url: str
    cell: Cell | None = None
    """None while it is away."""
    left: list[Restored] | None = None
    """What its last life left in the store, which gives its records only to the first."""
    world: World = field(init=False)
    logger: Logger = field(init=False)
    presence: CellPresence = field(init=False)
    """Set at its first start."""
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while it comes or goes."""

    def __post_init__(self) -> None:
        self.world, self.logger = self.new_world(), self.new_logger()

    def renew(self) -> None:
        """For its next life: a real backend cannot be reopened, and sessions count from 1."""
        if self.config.backend != "sim":
            self.world = self.new_world()
        level, self.logger = self.logger.level, self.new_logger()
        self.logger.level = level

    @property
    def status(self) -> CellStatus:
        if self.cell is None:
            return "away"
        if self.cell.evacuating.is_set():
            return "evacuating"
        return "ready" if self.cell.health.healthy else "unhealthy"


class LocalCells:
    """A `CellClient`. Each cell logs a call just as it logs the request that it stands for."""

    def __init__(self, members: Mapping[str, Member]) -> None:
        self.before_state: Callable[[str], Awaitable[None]] | None = None
        """May delay a cell's state, or fail it with `CellUnreachableError`."""
        self._members = members

    async def state(self, cell_id: str) -> CellState:
        if self.before_state:
            try:
                async with asyncio.timeout(STATE_TIMEOUT_S):
                    await self.before_state(cell_id)
            except TimeoutError:
                raise CellUnreachableError(f"no answer in {STATE_TIMEOUT_S}s") from None
        cell, logger = self._request(cell_id, "GET", "/state")
        logger = logger.session("auction-fetch-state").session("auction-state")
        if not cell.health.healthy:
            logger.error("failed-garden-health-check")
            cell.state(logger)
            raise CellUnreachableError("its runtime is unhealthy")
        return cell.state(logger)

    async def perform(self, cell_id: str, work: Work, trace_id: str = "") -> Work:
        cell, logger = self._request(cell_id, "POST", "/work")
        counts = {"lrp-starts": len(work.lrps or ()), "tasks": len(work.tasks or ())}
        logger = logger.session("auction-perform-work").session("auction-work", counts)
        return await cell.perform(work, logger, trace_id=trace_id)

    async def stop_lrp_instance(self, key: ActualLRPKey, instance: ActualLRPInstanceKey) -> None:
        cell, logger = self._instance_request(key, instance, "POST", "/v1/{}/stop", "stop")
        try:
            cell.executor.stop(instance.instance_guid, logger)
        except UnknownContainerError as error:
            logger.error("failed-to-stop-container", error)
            raise CellUnreachableError(str(error)) from error
        await cell.commit()

    async def update_lrp_instance(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey, update: LRPUpdate
    ) -> None:
        cell, logger = self._instance_request(key, instance, "PUT", "/v2/{}", "update")
        try:
            cell.executor.update(instance.instance_guid, update, logger)
        except UnknownContainerError as error:
            logger.error("failed-to-update-container", error)
            raise CellUnreachableError(str(error)) from error
        await cell.commit()

    async def cancel_task(self, cell_id: str, guid: str) -> None:
        cell, logger = self._request(cell_id, "POST", f"/v1/tasks/{guid}/cancel")
        cell.cancel_task(guid, logger.session("cancel-task", {"instance-guid": guid}))
        await cell.commit()

    def _request(self, cell_id: str, method: str, path: str) -> tuple[Cell, Logger]:
        member = self._members.get(cell_id)
        if member is None or member.cell is None:
            raise CellUnreachableError("the cell is away")
        data = {"method": method, "request": path}
        return member.cell, member.cell.logger.session("request", data)

    def _instance_request(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey, method: str, form: str, verb: str
    ) -> tuple[Cell, Logger]:
        path = form.format(f"lrps/{key.process_guid}/instances/{instance.instance_guid}")
        cell, logger = self._request(instance.cell_id, method, path)
        data = {"process-guid": key.process_guid, "instance-guid": instance.instance_guid}
        return cell, logger.session(f"handling-{verb}-lrp-instance", data)
