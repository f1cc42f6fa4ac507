"""How a simulated cell behaves, as data: how long things take, and what goes wrong."""

import random
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct, field

from rep.model.duration import format_duration, parse_duration

MAX_S = 3660 * 86400

Chance = Annotated[float, Meta(ge=0, le=1)]
Weights = dict[str, Annotated[float, Meta(ge=0, le=10**9)]]
"""The relative chance of each exit status."""

FaultKind = Literal[
    "vanish",
    "evacuate",
    "crash",
    "slow-state",
    "fail-state",
    "fail-downloads",
    "fail-creates",
    "engine-outage",
    "slow-work",
    "fail-work",
    "lose-work-reply",
    "refuse-work",
    "stale-state",
    "wrong-cell-id",
    "garbage-state",
]
STATE_FAULTS = ("slow-state", "fail-state", "stale-state", "wrong-cell-id", "garbage-state")
WORK_FAULTS = ("slow-work", "fail-work", "lose-work-reply", "refuse-work")
REQUEST_FAULTS = (*STATE_FAULTS, *WORK_FAULTS)
"""The kinds that strike single requests, and so can be limited to a count or a share."""


class Spread:
    """A duration with jitter, written `"1s..3s"`, or without, `"2s"`."""

    __slots__ = ("high_s", "low_s")

    def __init__(self, low_s: float, high_s: float | None = None) -> None:
        self.low_s = low_s
        self.high_s = low_s if high_s is None else high_s

    @classmethod
    def parse(cls, value: object) -> Self:
        if not isinstance(value, str):
            raise ValueError('must be a duration or a range in quotes, such as "2s" or "1s..3s"')
        low, dots, high = value.partition("..")
        spread = cls(parse_duration(low.strip()), parse_duration(high.strip()) if dots else None)
        if spread.low_s < 0:
            raise ValueError("must not be negative")
        if spread.high_s < spread.low_s:
            raise ValueError("must have the shorter duration first")
        if spread.high_s > MAX_S:
            raise ValueError("must be at most ten years")
        return spread

    def draw(self, rng: random.Random) -> float:
        """Picks a number of seconds. With no jitter, `rng` is left as it was."""
        return self.low_s if self.low_s == self.high_s else rng.uniform(self.low_s, self.high_s)

    def __str__(self) -> str:
        return "..".join(dict.fromkeys(map(format_duration, (self.low_s, self.high_s))))

    def __repr__(self) -> str:
        return f"Spread({self})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spread) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


class Rate(float):
    """The mean seconds between events that come at random, each regardless of the last."""

    @classmethod
    def parse(cls, value: object) -> Self:
        if not isinstance(value, str):
            raise ValueError('must be a duration in quotes, such as "10m"')
        if not 0.001 <= (seconds := parse_duration(value)) <= MAX_S:
            raise ValueError("must be from 1ms to ten years")
        return cls(seconds)

    def draw(self, rng: random.Random) -> float:
        return rng.expovariate(1 / self)


class Durations(Struct, frozen=True, kw_only=True):
    """How long each thing takes on a simulated cell."""

    create: Spread = Spread(0.010)
    download: Spread = Spread(0.010)
    unpack: Spread = Spread(0)
    action: Spread = Spread(0.050)
    """An action that ends by itself, as a task's does."""
    process: Spread = Spread(0.050)
    """Any other process that ends: a setup, a hook, a monitor."""
    startup: Spread = Spread(0)
    """From the start of an LRP's action until its health checks pass."""
    upload: Spread = Spread(0.010)
    stop: Spread = Spread(0)
    """From TERM to the exit."""
    destroy: Spread = Spread(0.005)
    state: Spread = Spread(0)
    """An answer to `/state`."""


class Failures(Struct, frozen=True, kw_only=True):
    """The chance that each kind of call fails, from 0 to 1."""

    create: Chance = 0
    download: Chance = 0
    upload: Chance = 0
    state: Chance = 0


class Crashes(Struct, frozen=True, kw_only=True):
    """How often running instances crash, and with which exit statuses."""

    every: Rate
    """The mean time between the crashes of one instance."""
    exit_statuses: Weights = field(default_factory=lambda: {"1": 1})

    def __post_init__(self) -> None:
        _check_weights(self.exit_statuses)


class Fault(Struct, frozen=True, kw_only=True):
    """Something that is made to go wrong on a cell."""

    kind: FaultKind
    lasts: Spread | None = field(name="for", default=None)
    """How long the fault lasts. None means until it is cleared."""
    delay: Spread | None = None
    count: Annotated[int, Meta(gt=0, le=10**6)] | None = None
    """How many instances crash, or how many requests are struck before the fault ends."""
    share: Annotated[float, Meta(gt=0, le=1)] | None = None
    """The chance that each request is struck. None means all."""
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    """Decides which requests a share strikes, and how a state is garbled."""

    @property
    def is_seeded(self) -> bool:
        """Whether it draws from a generator of its own, and not from its machine's."""
        plain = self.kind in ("slow-state", "fail-state") and not self.share and self.seed is None
        return self.kind in REQUEST_FAULTS and not plain

    @property
    def ends_by_itself(self) -> bool:
        return self.kind == "crash" or bool(self.lasts or self.count)

    def __post_init__(self) -> None:
        slow = self.kind in ("slow-state", "slow-work")
        if self.delay and not slow:
            raise ValueError('"delay" is only for slow-state and slow-work')
        if slow and not self.delay:
            raise ValueError(f'{self.kind} needs a "delay"')
        if self.kind not in REQUEST_FAULTS:
            if self.count and self.kind != "crash":
                raise ValueError('"count" is only for crash, and for faults of /state and /work')
            if self.share or self.seed is not None:
                raise ValueError('"share" and "seed" are only for faults of /state and /work')
        if self.lasts and self.kind == "crash":
            raise ValueError('a crash is over at once, and takes no "for"')


class AimedFault(Fault, frozen=True, kw_only=True):
    """A fault to inject into the cells that match `cells`, a shell pattern, and `zone`."""

    cells: str
    """A cell id, or a shell pattern."""
    zone: str = ""


class RandomFault(Fault, frozen=True, kw_only=True):
    """A fault that strikes each cell at random times."""

    every: Rate
    """The mean time from the end of one such fault on a cell to the start of the next."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind == "evacuate":
            raise ValueError("evacuate is for scenarios and `rep fault`, not for profiles")
        if not self.ends_by_itself:
            raise ValueError(f'{self.kind} needs a "for", or the cell would never recover')


class Profile(Struct, frozen=True, kw_only=True):
    """The timings, failures and faults of a simulated cell."""

    durations: Durations = Durations()
    failures: Failures = Failures()
    exit_statuses: Weights = field(default_factory=lambda: {"0": 1})
    """How an action that ends by itself exits."""
    crashes: Crashes | None = None
    faults: Annotated[tuple[RandomFault, ...], Meta(max_length=100)] = ()

    def __post_init__(self) -> None:
        _check_weights(self.exit_statuses)


def draw_status(weights: Weights, rng: random.Random) -> int:
    if len(weights) == 1:
        return int(next(iter(weights)))
    statuses = sorted(weights)  # So that the order of a file's keys changes nothing.
    return int(rng.choices(statuses, [weights[status] for status in statuses])[0])


def _check_weights(weights: Weights) -> None:
    for status in weights:
        if not (status.isascii() and status.isdigit() and len(status) <= 3 and int(status) <= 255):
            raise ValueError(f'exit_statuses: "{status[:100]}" is not a status from 0 to 255')
    if not any(weights.values()):
        raise ValueError("exit_statuses: needs a status with a weight above 0")
