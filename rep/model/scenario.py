"""A scenario file of `rep simulate`: the work that arrives, and the faults that occur."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from rep.model.config import Count, Pause, Seconds
from rep.model.guids import is_guid
from rep.model.profile import AimedFault, Rate, Spread

MAX_DURATION_S = 366 * 86400
MAX_CONTAINERS = 1_000_000
_MAX_NAME_LENGTH = 200

_Many = Annotated[int, Meta(gt=0, le=MAX_CONTAINERS)]


class Arrivals(Struct, frozen=True, kw_only=True):
    """A scenario's entry for a group of apps or tasks that are alike.

    `count` of them arrive at `at`. With `every`, that many arrive at random times from then on.
    """

    name: str
    count: _Many = 1
    at: Pause = Pause(0)
    every: Rate | None = None
    until: Seconds | None = None
    memory_mb: Count = 256
    disk_mb: Count = 1024
    placement_tags: tuple[str, ...] = ()
    rules: dict[str, str | bool] = {}
    """Placement rules, without their prefix."""
    definition: dict[str, Any] = {}
    """Keys that replace those of the default DesiredLRP or TaskDefinition."""

    def __post_init__(self) -> None:
        if not is_guid(self.name) or len(self.name) > _MAX_NAME_LENGTH:
            raise ValueError(f'name: must be 1 to {_MAX_NAME_LENGTH} letters, digits, "-" or "_"')
        if self.until and not self.every:
            raise ValueError('"until" needs "every"')
        if self.until and self.until <= self.at:
            raise ValueError('"until" must be later than "at"')

    @property
    def numbered(self) -> bool:
        """Whether their guids are `NAME-1`, `NAME-2` and so on, and not just the name."""
        return self.count > 1 or self.every is not None

    def expected(self, duration_s: float) -> float:
        """Returns how many arrive, on average, in a run of that length."""
        span_s = min(self.until or duration_s, duration_s) - self.at
        return self.count * (span_s / self.every if self.every else 1)


class Change(Struct, frozen=True, kw_only=True):
    """Scales or restarts an entry's apps at a set time."""

    at: Pause
    instances: Count | None = None
    restart: bool = False

    def __post_init__(self) -> None:
        if self.instances is None and not self.restart:
            raise ValueError('needs "instances" or "restart"')


class Apps(Arrivals, frozen=True, kw_only=True):
    instances: Count = 1
    lives: Spread | None = None
    """How long each app stays before it is removed. None is for ever."""
    changes: tuple[Change, ...] = ()

    @property
    def most_instances(self) -> int:
        return max([self.instances, *(change.instances or 0 for change in self.changes)])


class Tasks(Arrivals, frozen=True, kw_only=True):
    takes: Spread | None = None
    """How long each task runs. None leaves it to the simulator's profile."""

    @property
    def numbered(self) -> bool:
        return True


class PlannedFault(AimedFault, frozen=True, kw_only=True):
    """A fault that hits the chosen cells at a set time: all at once, or `at_a_time` in turn."""

    at: Pause
    cells: str = "*"
    at_a_time: _Many | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.at_a_time and not self.ends_by_itself:
            raise ValueError('"at_a_time" needs a "for", or the next cell\'s turn would never come')


class Scenario(Struct, frozen=True, kw_only=True):
    description: str = ""
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    duration: Seconds
    apps: tuple[Apps, ...] = ()
    tasks: tuple[Tasks, ...] = ()
    faults: tuple[PlannedFault, ...] = ()

    def __post_init__(self) -> None:
        if self.duration > MAX_DURATION_S:
            raise ValueError("duration: must be at most 366 days, which is 8784h")
        for key in ("apps", "tasks", "faults"):
            for i, each in enumerate(getattr(self, key)):
                if any(e.at >= self.duration for e in (each, *getattr(each, "changes", ()))):
                    raise ValueError(f'{key}[{i}]: "at" must be before the end of "duration"')
        self._check_names()
        instances = (a.expected(self.duration) * max(1, a.most_instances) for a in self.apps)
        total = sum(instances) + sum(each.expected(self.duration) for each in self.tasks)
        if total > MAX_CONTAINERS:
            raise ValueError(
                f"about {total:,.0f} instances and tasks would arrive; "
                f"the limit is {MAX_CONTAINERS:,}"
            )

    def _check_names(self) -> None:
        named: dict[str, Arrivals] = {}
        for each in (*self.apps, *self.tasks):
            if named.setdefault(each.name, each) is not each:
                raise ValueError(f'the name "{each.name}" is used twice')
        for name, each in named.items():
            stem, _, number = name.rpartition("-")
            if number.isdigit() and not each.numbered and stem in named and named[stem].numbered:
                raise ValueError(f'the name "{name}" may be taken by one of "{stem}"')
