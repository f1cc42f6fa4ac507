"""What a cell does for each request of an auctioneer or a BBS, however that request arrives.

Each function takes the request's log session, which `request_session` opens.
"""

from collections.abc import Callable

from rep.base.errors import RepError
from rep.cell.cell import Cell
from rep.executor.errors import UnknownContainerError
from rep.lager.logger import Logger
from rep.lager.vocabulary import Trait
from rep.model.auction import CellState, LRPUpdate, Work
from rep.model.validation import InvalidDefinitionError


class WrongCellError(RepError):
    """The work names another cell."""


def request_session(cell: Cell, method: str, url: str, trace_id: str = "") -> Logger:
    cell.requests.total += 1
    data = {"method": method, "request": url}
    if trace_id and cell.logger.has(Trait.TRACED_REQUESTS):
        data |= cell.requests.trace_keys(trace_id)
    return cell.logger.session("request", data)


def fetch_state(cell: Cell, logger: Logger) -> tuple[CellState, bool]:
    """The cell's state, and whether it is healthy."""
    handler = logger.session("auction-fetch-state")
    logger = handler.session("auction-state")
    if not (healthy := cell.health.healthy):
        logger.error("failed-garden-health-check")
    state = cell.state(logger)
    if not healthy:
        handler.info("cell-not-healthy")
    return state, healthy


def work_session(logger: Logger) -> Logger:
    return logger.session("auction-perform-work")


async def perform_work(cell: Cell, work: Work, logger: Logger, trace_id: str) -> Work:
    """Reserves what fits, and gives the rest. `logger` is from `work_session`."""
    own = cell.config.cell_id
    counts = {"lrp-starts": len(work.lrps or ()), "tasks": len(work.tasks or ())}
    session = logger.session("auction-work", {**counts, "cell-id": work.cell_id or own})
    try:
        if work.cell_id not in ("", own):
            mismatch = WrongCellError(f'the work is for cell "{work.cell_id}", not "{own}"')
            session.error("cell-id-mismatch", mismatch)
            raise mismatch
        return await cell.perform(work, session, trace_id=trace_id)
    except (WrongCellError, InvalidDefinitionError) as error:
        logger.error("failed-to-perform-work", error)
        raise


def instance_session(logger: Logger, verb: str, process_guid: str, instance_guid: str) -> Logger:
    data = {"process-guid": process_guid, "instance-guid": instance_guid}
    return logger.session(f"handling-{verb}-lrp-instance", data)


async def stop_instance(cell: Cell, guid: str, logger: Logger, trace_id: str = "") -> None:
    """Stops an instance, or raises `UnknownContainerError`. Log with an `instance_session`."""
    await _change(cell, "stop", logger, lambda: cell.executor.stop(guid, logger, trace_id=trace_id))


async def update_instance(cell: Cell, guid: str, update: LRPUpdate, logger: Logger) -> None:
    """Changes an instance's routes or tags. Otherwise like `stop_instance`."""
    await _change(cell, "update", logger, lambda: cell.executor.update(guid, update, logger))


async def cancel_task(cell: Cell, guid: str, logger: Logger) -> None:
    cell.cancel_task(guid, logger.session("cancel-task", {"instance-guid": guid}))
    await cell.commit()


async def _change(cell: Cell, verb: str, logger: Logger, change: Callable[[], None]) -> None:
    """Makes a change to an instance, and returns once it is durable."""
    try:
        change()
    except UnknownContainerError as error:
        logger.error(f"failed-to-{verb}-container", error)
        raise
    await cell.commit()
