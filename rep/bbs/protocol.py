"""The calls that a cell makes to the BBS. Every failure is a `BBSError`."""

from typing import Protocol

from rep.lager.logger import Logger
from rep.model.cause import Cause
from rep.model.definitions import DesiredLRP
from rep.model.records import ActualLRP, ActualLRPInstanceKey, ActualLRPKey, ActualLRPStart, Task


class BBS(Protocol):
    @property
    def errors(self) -> int:
        """How many calls have gone unanswered so far."""

    def caller(self, logger: Logger, trace_id: str = "") -> "BBS":
        """The same BBS, for a call that logs its failed attempts there and carries that id."""

    async def tasks_on(self, cell_id: str) -> list[Task]: ...

    async def task(self, guid: str) -> Task: ...

    async def start_task(self, guid: str, cell_id: str) -> bool:
        """False if the task is already running on this cell."""

    async def complete_task(
        self,
        guid: str,
        cell_id: str,
        *,
        failure_reason: str = "",
        result: str = "",
        cause: Cause | None = None,
    ) -> None:
        """The task has failed if there is a reason. Only the embedded BBS keeps a `cause`."""

    async def reject_task(self, guid: str, reason: str) -> None: ...

    async def desired_lrp(self, process_guid: str) -> DesiredLRP: ...

    async def actual_lrps_on(self, cell_id: str) -> list[ActualLRP]: ...

    async def claim_actual_lrp(self, key: ActualLRPKey, instance: ActualLRPInstanceKey) -> None: ...

    async def start_actual_lrp(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey, start: ActualLRPStart
    ) -> None: ...

    async def crash_actual_lrp(
        self,
        key: ActualLRPKey,
        instance: ActualLRPInstanceKey,
        reason: str,
        cause: Cause | None = None,
    ) -> None: ...

    async def remove_actual_lrp(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey
    ) -> None: ...

    async def evacuate_claimed_actual_lrp(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey
    ) -> None: ...

    async def evacuate_running_actual_lrp(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey, start: ActualLRPStart
    ) -> bool:
        """Whether to keep the container. A "no" that comes with an error is still a "no"."""

    async def evacuate_stopped_actual_lrp(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey
    ) -> None: ...

    async def evacuate_crashed_actual_lrp(
        self,
        key: ActualLRPKey,
        instance: ActualLRPInstanceKey,
        reason: str,
        cause: Cause | None = None,
    ) -> None: ...

    async def remove_evacuating_actual_lrp(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey
    ) -> None: ...
