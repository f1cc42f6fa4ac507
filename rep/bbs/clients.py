"""The interfaces through which cells and an auctioneer are called. `cluster` supplies each."""

from collections.abc import Sequence
from typing import Protocol

from rep.base.errors import RepError
from rep.model.auction import CellState, LRPStartRequest, LRPUpdate, TaskItem, Work
from rep.model.records import ActualLRPInstanceKey, ActualLRPKey


class CellUnreachableError(RepError):
    """The cell did not answer in time, or answered with an error."""


class AuctioneerClient(Protocol):
    """Asks an auctioneer to place work.

    A call only queues the request, and never fails: convergence asks again for whatever is lost.
    """

    def request_lrp_auctions(
        self, starts: Sequence[LRPStartRequest], trace_id: str = ""
    ) -> None: ...

    def request_task_auctions(self, tasks: Sequence[TaskItem], trace_id: str = "") -> None: ...


class CellClient(Protocol):
    """Calls any cell's routes. Each call has a time-out, and raises `CellUnreachableError`."""

    async def state(self, cell_id: str) -> CellState: ...

    async def perform(self, cell_id: str, work: Work, trace_id: str = "") -> Work:
        """Offers work to the cell, and returns the part that it refused."""

    async def stop_lrp_instance(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey
    ) -> None: ...

    async def update_lrp_instance(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey, update: LRPUpdate
    ) -> None: ...

    async def cancel_task(self, cell_id: str, guid: str) -> None: ...
