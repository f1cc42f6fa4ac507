"""The cell's record of one container."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from types import MappingProxyType

from rep.backends.protocol import FixedPort, Network
from rep.executor.attachment import Attachment
from rep.executor.log_rate import UNLIMITED
from rep.model.actions import Action, File
from rep.model.attachments import CertificateProperties, EgressRule, VolumeMount
from rep.model.auction import Item, TaskItem
from rep.model.cause import Cause
from rep.model.config import Config
from rep.model.definitions import CachedDependency, CheckDefinition
from rep.model.records import InternalRoute
from rep.model.signals import TERM

NO_NOTES: Mapping[str, tuple[str, ...]] = MappingProxyType({})
CACHED_DIRECTORIES = "cached-directories"
"""The key of the note that lists a container's cached dependencies."""
MAX_REASON_BYTES = 10_000
_CUT = b"\n... (truncated)\n"


class State(StrEnum):
    """A container's states, in order. Any of them can lead straight to `COMPLETED`."""

    RESERVED = "reserved"
    """It holds resources, and has no definition yet."""
    INITIALIZING = "initializing"
    """The backend is creating it."""
    CREATED = "created"
    """It exists. An instance stays in this state until it is healthy."""
    RUNNING = "running"
    COMPLETED = "completed"
    """Its steps have ended. It holds its resources until it is deleted."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RunRequest:
    """A task's or an LRP's definition, in the executor's terms. It is stored."""

    rootfs: str
    action: Action
    long_running: bool = False
    setup: Action | None = None
    post_setup_hook: str = ""
    post_setup_user: str = ""
    """Copied from the configuration with the hook, so that a restart runs the same steps."""
    monitor: Action | None = None
    checks: CheckDefinition | None = None
    """Takes the monitor's place, even when it is empty."""
    sidecars: tuple[Action, ...] = ()
    start_timeout_s: float = 0
    eager_checks: bool = False
    """Whether a check that has yet to pass runs more often at first, since somebody waits."""
    stop_signal: int = TERM
    """What asks the action's processes to stop. All others get TERM."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cached_dependencies: tuple[CachedDependency, ...] = ()
    mounted_files: Mapping[str, tuple[File, ...]] = field(default_factory=dict, repr=False)
    """Secret files, by the directory in which the container is to have them."""
    certificates_path: str = ""
    """Where the container is to have the cell's trusted system certificates."""
    certificate_properties: CertificateProperties | None = None
    egress_rules: tuple[EgressRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = field(default=(), repr=False)
    has_volume_mounts: bool = False
    """Set only in a request that was stored before `volume_mounts` existed."""
    ports: tuple[int, ...] = ()
    fixed_ports: tuple[FixedPort, ...] = ()
    cpu_weight: int = 0
    privileged: bool = False
    image_id: str = ""
    """The image that `rootfs` named when this version was applied, if that is known."""
    image_username: str = ""
    image_password: str = field(default="", repr=False)
    log_source: str = "LOG"
    log_bytes_per_second: int = UNLIMITED
    metrics_guid: str = ""
    log_guid: str | None = None
    """None only in a request that was stored before this field existed."""
    result_file: str = ""
    attached: bool = False
    """Whether a task's command gets its streams from a client."""
    created_at_ns: int = 0
    """When a task was desired, which tells it from a later one with its guid."""
    unsupported: tuple[str, ...] = ()
    """Keys of the definition that ask for something which this cell does not do."""

    def under(self, config: Config) -> "RunRequest":
        """This request with the cell's post-setup hook, and without checks that it disables."""
        request = self
        if config.post_setup_hook:
            hook, user = config.post_setup_hook, config.post_setup_user
            request = replace(request, post_setup_hook=hook, post_setup_user=user)
        if config.instance_identity_cred_dir:
            others = tuple(key for key in self.unsupported if key != "certificate_properties")
            request = replace(request, unsupported=others)
        if self.checks and not config.enable_declarative_healthcheck:
            unsupported = (*request.unsupported, "check_definition")
            request = replace(request, checks=None, unsupported=unsupported)
        return request


@dataclass(slots=True, kw_only=True, eq=False)
class Container:
    """All that the cell knows of one container. Records are compared by identity."""

    item: Item
    """The reservation, as `/work` brought it. Limits come from here, not from the definition."""
    reserved_at_s: float
    state: State = State.RESERVED
    request: RunRequest | None = None
    network: Network | None = None
    notes: Mapping[str, tuple[str, ...]] = field(default_factory=lambda: NO_NOTES)
    """What extensions need to know after a restart, each under a key of its own."""
    internal_routes: tuple[InternalRoute, ...] = ()
    metric_tags: dict[str, str] = field(default_factory=dict)
    routable: bool = True
    trace_id: str = ""
    """The trace id of the request that brought it. The calls to the BBS about it carry that."""
    created_at_ns: int = 0
    """When the backend created it. 0 until then, or if an earlier release did not store that."""
    imposed_reason: str = ""
    """Why the cell itself is ending it. This wins over whatever the steps say."""
    failure_reason: str = ""
    failure_cause: Cause | None = None
    retryable: bool = False
    """Whether it failed to be created, so that another cell may try the task."""
    result: str | None = None
    """The content of a task's result file, once it has been fetched."""
    reported: bool = False
    """Set just before a task's outcome is first sent: the BBS may have it already."""
    stopped: bool = False
    """Whether it was asked to stop, so that its end is no crash."""
    deleting: bool = False
    """Whether its deletion has begun. The BBS is told nothing more of it."""
    unlisted: bool = False
    """Whether a sync found that the BBS does not list it on this cell."""
    listed: Item | None = None
    """Its entry in `/state`, which is kept until the record next changes."""
    told_of_replacement: bool = False
    """Whether its output says that an evacuation has asked for its replacement."""
    tentative: bool = False
    """True until its reservation is durable. Until then, nothing acts on it."""
    attachment: Attachment | None = None
    """Set once an attached task's command is ready for its client. It is not stored."""
    guid: str = field(init=False)

    def __post_init__(self) -> None:
        self.guid = self.item.guid

    @property
    def log_guid(self) -> str:
        """Whose log its output belongs in, or an empty string for nobody's."""
        if not self.request:
            return ""
        if self.request.log_guid is None:
            return self.metric_tags.get("source_id", self.request.metrics_guid)
        return self.request.log_guid

    @property
    def failed(self) -> bool:
        return bool(self.failure_reason)

    @property
    def owes_outcome(self) -> bool:
        """Whether it is a task that has ended, and whose outcome the BBS still lacks."""
        ended = self.state is State.COMPLETED and isinstance(self.item, TaskItem)
        return ended and not self.deleting


def shorten_reason(reason: str) -> str:
    """Cuts the middle out of a reason that is too long to store."""
    data = reason.encode()
    if len(data) <= MAX_REASON_BYTES:
        return reason
    half = (MAX_REASON_BYTES - len(_CUT)) // 2
    return (data[:half] + _CUT + data[-half:]).decode(errors="ignore")
