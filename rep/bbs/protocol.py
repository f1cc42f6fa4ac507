"""The calls that a cell makes to the BBS. Every failure is a `BBSError`."""

from typing import Protocol

from rep.lager.logger import Logger
from rep.model.cause import Cause
from rep.model.definitions import DesiredLRP
from rep.model.records import ActualLRP, ActualLRPInstanceKey, ActualLRPKey, ActualLRPStart, Task
from rep.model.versions import Pins


class BBS(Protocol):
    """What a cell reads from the BBS and reports to it, whether it is embedded or remote.

    The `evacuate_` calls are the reports of a cell that is handing its instances to other cells.
    """

    @property
    def errors(self) -> int:
        """How many calls have gone unanswered so far."""

    def caller(self, logger: Logger, trace_id: str = "") -> "BBS":
        """Returns the same BBS, with calls that log failed attempts there and carry that id."""

    async def tasks_on(self, cell_id: str) -> list[Task]: ...

    async def task(self, guid: str) -> Task: ...

    async def start_task(self, guid: str, cell_id: str) -> bool:
        """Marks the task as running on the cell. False if it was running there already."""

    async def complete_task(
        self,
        guid: str,
        cell_id: str,
        *,
        failure_reason: str = "",
        result: str = "",
        cause: Cause | None = None,
    ) -> None:
        """Records the outcome: a failure, if it has a reason. A remote BBS drops `cause`."""

    async def reject_task(self, guid: str, reason: str) -> None:
        """Hands back a task that could not be started, to be placed again."""

    async def desired_lrp(self, process_guid: str) -> DesiredLRP: ...

    def fallback_lrp(self, process_guid: str, index: int) -> DesiredLRP | None:
        """The last good version, if the instance at that index is to run it and not the newest."""

    def pins(self, guid: str, index: int | None = None) -> Pins:
        """What is pinned for a task or an instance. Call it right after fetching the definition."""

    async def actual_lrps_on(self, cell_id: str) -> list[ActualLRP]: ...

    async def claim_actual_lrp(self, key: ActualLRPKey, instance: ActualLRPInstanceKey) -> None:
        """Takes the index for an instance that the cell is about to start."""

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
        """Asks for a replacement, and returns whether to keep the container meanwhile.

        A "no" that comes with an error is still a "no".
        """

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
