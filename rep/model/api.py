"""The bodies of `/api`'s requests and replies that are not Diego's. Times are Unix nanoseconds."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from rep.model.auction import AuctionAttempt, CellState
from rep.model.cause import Cause
from rep.model.definitions import DesiredLRP
from rep.model.dependencies import Awaited
from rep.model.gojson import OmitEmpty
from rep.model.presence import CellCapacity, CellPresence
from rep.model.records import ActualLRP, Task
from rep.model.status import Fate, Status

BLOB_URL = "http://blobs.rep.internal/"
"""The start of a blob's URL in definitions. It stays the same when the cluster's port changes."""

CellStatus = Literal["ready", "unhealthy", "evacuating", "stopping", "away"]
_TerminalSize = Annotated[int, Meta(ge=0, le=65535)]


class Info(Struct, frozen=True, kw_only=True):
    """The cluster at a glance. The counts are by status or state, and leave out zeros."""

    version: str
    backend: str
    auctioneer: str
    """`built-in`, `none` or a URL."""
    url: str
    state_dir: str
    pid: int
    started_at: int
    default_rootfs: str
    stacks: list[str]
    providers: list[str]
    capacity: CellCapacity
    available: CellCapacity
    """Like `capacity`, a sum over the cells that take work."""
    cells: dict[str, int]
    tasks: dict[str, int]
    lrps: int
    instances: dict[str, int]
    stopping: bool = False
    """Whether the cluster is shutting down."""
    engine: str = ""
    """The URL of the Docker engine, as `DOCKER_HOST` takes it. Empty on other backends."""
    builtin_stacks: tuple[str, ...] = ()
    """Those of `stacks` that are only rep's toolbox."""
    has_names: bool = False
    """Whether its containers can reach LRPs by name."""


class CellView(CellPresence, frozen=True, kw_only=True):
    """A cell: what it advertises to the BBS (its presence), and how it is doing now."""

    status: CellStatus
    available: CellCapacity
    instance_count: int
    task_count: int
    log_level: str
    log_file: str
    problem: str = ""
    """Why it is unhealthy, or what else is wrong with it."""
    faults: tuple[str, ...] = ()
    """The kinds of the injected faults that are in force."""
    takes_work: bool = True
    """Whether an auction can count on what is `available`."""
    fate: Fate = ""
    """The status of all its instances, if it has died or is stopping them."""
    evacuation_deadline: int = 0
    """While it evacuates, when what is left on it is stopped."""
    evacuation_timed_out: bool = False
    state: CellState | UnsetType | None = UNSET
    """Null while the cell is away. Left out of the brief form."""


class Stranded(Struct, frozen=True):
    """An LRP with instances on a cell that no other cell would take."""

    guid: str
    instances: int
    reason: str


class Evacuation(Struct, frozen=True, kw_only=True):
    """What a cell's evacuation would meet if it began now, or what one under way still faces."""

    cell_id: str
    timeout_s: float
    deadline: int
    """When what is left on the cell is stopped. 0 if the evacuation has not begun."""
    instances: int
    tasks: int
    stranded: tuple[Stranded, ...]


class LogLevel(Struct, frozen=True):
    log_level: Literal["debug", "info", "error", "fatal"]


class FaultView(Struct, frozen=True, kw_only=True):
    """A fault that is in force on a simulated cell."""

    cell_id: str
    kind: str
    since: int
    until: int | None
    """Null if it lasts until it is cleared, or until some time after an evacuation."""
    lasts: OmitEmpty[str] = field(name="for", default="")
    delay: OmitEmpty[str] = ""
    crashed: OmitEmpty[int] = 0
    count: OmitEmpty[int | None] = None
    """How many requests it strikes before it ends."""
    share: OmitEmpty[float | None] = None
    seed: OmitEmpty[int | None] = None
    struck: OmitEmpty[int | None] = None
    """How many requests it has struck. Only for a fault of `/state` or `/work`."""


class LRPView(Struct, frozen=True, kw_only=True):
    """An LRP and its instances by index, including those that are being replaced."""

    desired: DesiredLRP
    actual: list[ActualLRP]
    statuses: OmitEmpty[dict[str, Fate]] = {}
    """By guid, each instance whose cell has died or is stopping it, whatever its record says."""
    outdated: OmitEmpty[tuple[int, ...]] = ()
    """The indexes that still have an instance of an older definition."""
    stopping: OmitEmpty[int] = 0
    """How many instances are to stop, and have yet to. A replaced one has no record by then."""
    urls: OmitEmpty[tuple[str, ...]] = ()
    addresses: OmitEmpty[tuple[str, ...]] = ()
    names: OmitEmpty[tuple[str, ...]] = ()
    reason: OmitEmpty[str] = ""
    """In one line, why an instance has no cell or has crashed."""


class Workload(Struct, frozen=True, kw_only=True):
    """A task or an LRP in one row. A task counts as one instance until it has finished."""

    kind: Literal["task", "lrp"]
    guid: str
    domain: str
    rootfs: str
    memory_mb: int
    status: Status
    instances: int
    running: int = 0
    starting: int = 0
    pending: int = 0
    unplaced: int = 0
    crashed: int = 0
    outdated: int = 0
    cell_id: str = ""
    """The cell that a task was placed on. Empty for an LRP."""
    reason: str = ""
    """In one line, why it has no cell, has crashed or has failed."""
    cause: OmitEmpty[Cause | None] = None
    urls: tuple[str, ...] = ()
    addresses: OmitEmpty[tuple[str, ...]] = ()
    """In place of `urls` if it does not speak HTTP: published ports, each as `host:port`."""
    names: OmitEmpty[tuple[str, ...]] = ()
    """The host names by which the cluster's containers reach it."""
    since: int = 0
    deadline: int = 0
    """When an evacuation stops the task, or those instances that have not moved by then."""
    last_auction: OmitEmpty[AuctionAttempt | None] = None
    """While some of it waits for an outside auctioneer, the latest request to that."""
    waits_for: OmitEmpty[tuple[Awaited, ...]] = ()
    """Those in its `depends_on` that keep it from starting."""
    fallback: OmitEmpty[int] = 0
    """The number of the last good version, while that stands in for the newest."""
    failure: OmitEmpty[str] = ""
    """With a `fallback`, why the newest version has failed, if it has."""
    halted: OmitEmpty[bool] = False
    """Whether the failed version is tried no more, because it cannot run beside the good one."""
    app: OmitEmpty[str] = ""
    """The app of `rep push` that it belongs to."""


class Change(Struct, frozen=True):
    """A field of a definition that changed, as in `action.run.args[1]`. Null stands for absent."""

    field: str
    before: Any
    after: Any


class Applied(Struct, frozen=True):
    """What applying a definition did, or in a dry run would do.

    `updated` restarts nothing. `replaced` rolls an LRP's instances, or runs a task again.
    """

    outcome: Literal["created", "unchanged", "updated", "replaced"]
    changes: tuple[Change, ...] = ()
    version: OmitEmpty[int] = 0
    """The workload's version afterwards. A `PUT` gives it only if asked, with `numbered`."""
    rollback_of: OmitEmpty[int] = 0


class Happening(Struct, frozen=True, kw_only=True):
    """An event of a workload or a cell. `type` is Diego's name for it, `cell_changed` or `gap`."""

    id: int
    at: int
    type: str
    guid: str = ""
    """The guid of the task or the LRP. Empty for a cell's event."""
    index: int | None = None
    instance_guid: str = ""
    cell_id: str = ""
    state: str = ""
    """Diego's state of the task or the instance, or the cell's status."""
    status: str = ""
    """One word for what it has become, such as `unplaced`, `crashed` or `scaled`."""
    message: str = ""
    """What happened, in a few words."""
    detail: OmitEmpty[str] = ""
    """What `message` says beyond `status`, for a reader that shows the two side by side."""
    reason: OmitEmpty[str] = ""
    """Why an instance crashed. Only a crash's event has it, or `cause`."""
    cause: OmitEmpty[Cause | None] = None
    outdated: OmitEmpty[bool] = False
    """Whether the instance that crashed ran an older definition than its LRP had by then."""
    data: Any = UNSET
    """The event in cfdot's JSON. Left out of the brief form, and of timelines."""


class Frame(Struct, frozen=True, kw_only=True):
    """A piece of output. The stream `cell` has the cell's remarks and health checks' output."""

    guid: str
    """The guid of the task or the instance."""
    index: int | None
    stream: Literal["stdout", "stderr", "cell"]
    data: bytes
    origin: Literal["workload", "check", "cell"] = "workload"
    source_type: str = ""
    at: int = 0
    """When the cell got it, to within a second. 0 if that is not known."""
    routine: bool = False
    """Whether this is a remark of the cell's on normal progress, and not on a problem."""
    gap: bool = False
    """Output is missing here, and `data` is a line that says so."""


class LogFrame(Frame, frozen=True, kw_only=True):
    """Whole lines of one container's output. `at` is good to the millisecond."""

    name: str
    """The guid of the task or the LRP. Empty in a gap that stands for whole containers."""
    app: str = ""
    """The pushed app that the workload is a part of, if any."""


class ContainerUsage(Struct, frozen=True, kw_only=True):
    """What one container uses. A figure is null until it is measured, and a limit of 0 is none."""

    name: str
    """The guid of the task or the LRP."""
    index: int | None
    guid: str
    """The guid of the task or the instance."""
    cell_id: str
    cpu_percent: float | None
    """Of one core, since the reading before."""
    memory_bytes: int | None
    memory_limit_bytes: int
    disk_bytes: int | None
    disk_limit_bytes: int


class AttachRequest(Struct, frozen=True, kw_only=True):
    """The first message of a client that attaches to a task. The rest are an exec session's."""

    tty: bool = False
    rows: _TerminalSize = 0
    cols: _TerminalSize = 0


class ExecRequest(Struct, frozen=True, kw_only=True):
    """The first message of an exec session: the command to run.

    The user, directory and environment default to those of the container's run action.
    """

    path: str
    args: tuple[str, ...] = ()
    user: str = ""
    dir: str = ""
    env: dict[str, str] = {}
    tty: bool = False
    rows: _TerminalSize = 0
    cols: _TerminalSize = 0


class ExecControl(Struct, frozen=True, kw_only=True):
    """A later text message of an exec session: the end of stdin, or the terminal's new size."""

    eof: bool = False
    rows: _TerminalSize = 0
    cols: _TerminalSize = 0


class ExecEnd(Struct, frozen=True, kw_only=True):
    """The last message of an exec session. It has an exit status or an error."""

    exit_status: OmitEmpty[int | None] = None
    error: OmitEmpty[str] = ""
    cause: OmitEmpty[Cause | None] = None
    """The error as a value, if it is of a known kind."""


class Blob(Struct, frozen=True, kw_only=True):
    """A file that the cluster stores, for definitions to download or upload."""

    name: str
    size: int
    etag: str
    modified_at: int
    url: str


class ImageRequest(Struct, frozen=True, kw_only=True):
    """Names an image to look up, and to pull if it is not there."""

    rootfs: str
    image_username: str = ""
    image_password: str = ""
    refresh: OmitEmpty[bool] = False
    """Ask the registry even if the image is there."""


class Image(Struct, frozen=True, kw_only=True):
    """What an image says about running it."""

    id: str = ""
    entrypoint: tuple[str, ...] = ()
    cmd: tuple[str, ...] = ()
    user: str = ""
    workdir: str = ""
    ports: tuple[int, ...] = ()
    stop_signal: OmitEmpty[str] = ""


class ImageLine(Struct, frozen=True, kw_only=True):
    """A line of a pull's progress, in bytes. The last line has the image or an error instead."""

    done: int = 0
    total: int = 0
    image: OmitEmpty[Image | None] = None
    error: OmitEmpty[str] = ""
    cause: OmitEmpty[Cause | None] = None


class PlanRequest(Struct, frozen=True, kw_only=True):
    """Work to place in a dry run, which reserves nothing."""

    lrps: tuple[DesiredLRP, ...] = ()
    tasks: tuple[Task, ...] = ()


class Verdict(Struct, frozen=True, kw_only=True):
    """Whether a cell accepted one item that was posted to its `/work`, and why."""

    kind: str
    guid: str
    index: OmitEmpty[int | None] = None
    instance_guid: OmitEmpty[str] = ""
    accepted: bool
    reason: str
    received_at: int
    cell_id: OmitEmpty[str] = ""
