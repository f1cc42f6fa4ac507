"""What happened: the BBS's records of tasks and LRP instances, in cfdot's JSON."""

from enum import StrEnum

from msgspec import Struct, field

from rep.model import gojson
from rep.model.cause import Cause
from rep.model.definitions import DesiredLRP, ModificationTag, TaskDefinition
from rep.model.gojson import Int32, Int64, OmitEmpty


class TaskState(StrEnum):
    """A task's stage. `Resolving` means that a client has taken its outcome, to delete it."""

    INVALID = "Invalid"
    PENDING = "Pending"
    RUNNING = "Running"
    COMPLETED = "Completed"
    RESOLVING = "Resolving"


class Task(TaskDefinition, frozen=True, kw_only=True):
    """A task, which runs once: its definition, its state and its outcome."""

    task_guid: str = ""
    domain: str = ""
    created_at: Int64 = 0
    updated_at: Int64 = 0
    first_completed_at: Int64 = 0
    state: TaskState = TaskState.INVALID
    cell_id: str = ""
    result: str = ""
    failed: bool = False
    failure_reason: str = ""
    failure_cause: OmitEmpty[Cause | None] = None
    """Why it failed, as a value. Diego's record has no such field."""
    rejection_count: Int32 = 0
    rejection_reason: str = ""


class ActualLRPState(StrEnum):
    """An instance's stage. `UNCLAIMED` has no cell yet, and `CLAIMED` is starting on one."""

    UNCLAIMED = "UNCLAIMED"
    CLAIMED = "CLAIMED"
    RUNNING = "RUNNING"
    CRASHED = "CRASHED"


ORDINARY, EVACUATING, SUSPECT = "ORDINARY", "EVACUATING", "SUSPECT"
"""An instance's *presence*. An index has at most one record of each.

An evacuating instance serves until its replacement does. A suspect one is on a cell that has gone
missing.
"""


class ActualLRPKey(Struct, frozen=True, gc=False):
    """Names one index of an LRP, whichever instance holds it."""

    process_guid: str
    index: int
    domain: str


class ActualLRPInstanceKey(Struct, frozen=True, gc=False):
    """Names one instance: a single run of an index, on one cell."""

    instance_guid: str
    cell_id: str


class PortMapping(Struct, frozen=True, gc=False):
    """A port of a container, and the host's port that leads to it."""

    container_port: int
    host_port: int
    container_tls_proxy_port: int = 0
    host_tls_proxy_port: int = 0


class ActualLRPNetInfo(Struct, frozen=True, kw_only=True):
    """Where a running instance can be reached."""

    address: str = ""
    ports: tuple[PortMapping, ...] | None = None
    instance_address: str = ""
    preferred_address: str = "UNKNOWN"
    instance_ipv6_address: OmitEmpty[str] = ""


class InternalRoute(Struct, frozen=True, gc=False):
    """A name by which other containers reach an instance."""

    hostname: str = ""


class Routable(Struct, frozen=True, gc=False):
    """Whether a running instance may be sent traffic."""

    routable: bool


class ActualLRPStart(Struct, frozen=True, kw_only=True):
    """What a cell reports to the BBS about a running instance."""

    net_info: ActualLRPNetInfo
    internal_routes: tuple[InternalRoute, ...] = ()
    metric_tags: dict[str, str] = {}
    routable: bool = True
    availability_zone: str = ""


class ActualLRP(Struct, frozen=True, kw_only=True, gc=False):
    """One instance of a long-running process: its state, its cell and its address."""

    process_guid: str
    index: int
    domain: str
    instance_guid: str = ""
    cell_id: str = ""
    address: str = ""
    ports: tuple[PortMapping, ...] | None = None
    instance_address: OmitEmpty[str] = ""
    preferred_address: str = "UNKNOWN"
    instance_ipv6_address: OmitEmpty[str] = ""
    crash_count: int = 0
    crash_reason: OmitEmpty[str] = ""
    crash_cause: OmitEmpty[Cause | None] = None
    """Why it last crashed, as a value. Diego's record has no such field."""
    state: ActualLRPState = ActualLRPState.UNCLAIMED
    placement_error: OmitEmpty[str] = ""
    since: int = 0
    modification_tag: ModificationTag = ModificationTag()
    presence: str = ORDINARY
    actual_lrp_internal_routes: OmitEmpty[tuple[InternalRoute, ...]] = ()
    metric_tags: OmitEmpty[dict[str, str]] = {}
    routable: Routable = field(name="OptionalRoutable", default=Routable(False))
    availability_zone: str = ""

    @property
    def key(self) -> ActualLRPKey:
        return ActualLRPKey(self.process_guid, self.index, self.domain)

    @property
    def instance_key(self) -> ActualLRPInstanceKey:
        return ActualLRPInstanceKey(self.instance_guid, self.cell_id)

    @property
    def placed(self) -> bool:
        """Whether a cell has it."""
        return self.state in (ActualLRPState.CLAIMED, ActualLRPState.RUNNING)

    @property
    def serving(self) -> bool:
        """Whether it is running and may be sent traffic."""
        return self.state is ActualLRPState.RUNNING and self.routable.routable


def internal_routes(desired: DesiredLRP) -> tuple[InternalRoute, ...]:
    """Reads an LRP's `internal-router` routes. Raises `DecodeError`."""
    listed = desired.routes.get("internal-router")
    return gojson.convert(listed, tuple[InternalRoute, ...]) if listed else ()
