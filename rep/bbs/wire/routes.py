"""The BBS's routes that a cell calls, with the messages that each takes and gives."""

from typing import NamedTuple

CONTENT_TYPE = "application/x-protobuf"


class Route(NamedTuple):
    """A path of the BBS, with the names of its request and response messages."""

    path: str
    request: str
    response: str

    def before_r1(self) -> "Route":
        """Returns the route's older version, which reads only the first three fields."""
        return self._replace(path=self.path.removesuffix(".r1"))

    def before_r3(self) -> "Route":
        """Returns the route's older version, whose definitions have no `image_layers`."""
        return self._replace(path=f"{self.path.removesuffix('.r3')}.r2")


_TASK = "TaskLifecycleResponse"
_LRP = "ActualLRPLifecycleResponse"
_EVACUATION = "EvacuationResponse"

PING = Route("/v1/ping", "EmptyRequest", "PingResponse")
CELLS = Route("/v1/cells/list.r1", "EmptyRequest", "CellsResponse")

TASKS = Route("/v1/tasks/list.r3", "TasksRequest", "TasksResponse")
TASK = Route("/v1/tasks/get_by_task_guid.r3", "TaskByGuidRequest", "TaskResponse")
START_TASK = Route("/v1/tasks/start", "StartTaskRequest", "StartTaskResponse")
COMPLETE_TASK = Route("/v1/tasks/complete", "CompleteTaskRequest", _TASK)
REJECT_TASK = Route("/v1/tasks/reject", "RejectTaskRequest", _TASK)

DESIRED_LRP = Route(
    "/v1/desired_lrps/get_by_process_guid.r3",
    "DesiredLRPByProcessGuidRequest",
    "DesiredLRPResponse",
)
ACTUAL_LRPS = Route("/v1/actual_lrps/list", "ActualLRPsRequest", "ActualLRPsResponse")
CLAIM_LRP = Route("/v1/actual_lrps/claim", "ClaimActualLRPRequest", _LRP)
START_LRP = Route("/v1/actual_lrps/start.r1", "StartActualLRPRequest", _LRP)
CRASH_LRP = Route("/v1/actual_lrps/crash", "CrashActualLRPRequest", _LRP)
REMOVE_LRP = Route("/v1/actual_lrps/remove", "RemoveActualLRPRequest", _LRP)

EVACUATE_CLAIMED = Route(
    "/v1/actual_lrps/evacuate_claimed", "EvacuateClaimedActualLRPRequest", _EVACUATION
)
EVACUATE_RUNNING = Route(
    "/v1/actual_lrps/evacuate_running.r1", "EvacuateRunningActualLRPRequest", _EVACUATION
)
EVACUATE_STOPPED = Route(
    "/v1/actual_lrps/evacuate_stopped", "EvacuateStoppedActualLRPRequest", _EVACUATION
)
EVACUATE_CRASHED = Route(
    "/v1/actual_lrps/evacuate_crashed", "EvacuateCrashedActualLRPRequest", _EVACUATION
)
REMOVE_EVACUATING = Route(
    "/v1/actual_lrps/remove_evacuating",
    "RemoveEvacuatingActualLRPRequest",
    "RemoveEvacuatingActualLRPResponse",
)
