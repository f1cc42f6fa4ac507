"""How Diego's log differs from year to year, and what a logger must do to write one year's.

The cell's code logs the lines of all years, each under the first name that it had. `CHANGES` says
which came, went or changed in which year. The logger applies that, so the code never asks for the
year. A line is named by its session and its action, as in `run-step.process-exit`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from functools import cache

from rep.model.years import Year


class Trait(IntEnum):
    """A difference in where lines stand, which no table of names can express."""

    PARTS_START_IN_TURN = auto()
    """Each part of the cell says that it has started before the next one does."""
    DRIVER_PATHS_AS_DATA = auto()
    """The directories of volume drivers are a line's data, and not a part of its message."""
    TRACED_REQUESTS = auto()
    """A request's lines have its `trace-id` and a `span-id`."""
    ALLOCATION_BY_KIND = auto()
    """Every `/work` has a session for LRPs and one for tasks, each with its reservations."""
    LISTING_AFTER_METRICS = auto()
    """A round of metrics lists the containers after it has their usage, and not before."""
    USAGE_WITH_CAPACITY = auto()
    """The report of free resources also adds up the containers' usage."""
    WHOLE_NET_INFO = auto()
    """`net_info` has every field of the report, and not just the address and the ports."""
    TIMED_SETUP = auto()
    """A container's setup ends in a line with its duration."""
    LISTING_AFTER_CLEANUP = auto()
    """A shutdown signals the containers, and lists them again once they are deleted."""
    LOCK_IN_FIELD_ORDER = auto()
    """The keys of a presence's `lock` are in the order of Locket's message, and not sorted."""
    QUIET_WITHOUT_RESULT = auto()
    """A task whose result cannot be fetched is completed with no line, unless that fails too."""
    RESULT_AFTER_FAILURE = auto()
    """The fetching of a failed task's result is logged too."""
    CHECK_MOUNTS_FOR_ALL = auto()
    """Every container is prepared for health checks, and not only one that has some."""
    HEALTH_STARTS_UNCHECKED = auto()
    """The runtime's health check says `started` before its first check."""


@dataclass(frozen=True, kw_only=True)
class Changes:
    """What a year changed. Keys are listed under their session, or under their line."""

    new_sessions: tuple[str, ...] = ()
    gone_sessions: tuple[str, ...] = ()
    renamed_sessions: Mapping[str, str] = field(default_factory=dict)
    session_numbers: Mapping[str, int] = field(default_factory=dict)
    """Sessions that come after ones which never log, with the numbers that this gives them."""
    new_session_keys: Mapping[str, str] = field(default_factory=dict)
    new_lines: tuple[str, ...] = ()
    gone_lines: tuple[str, ...] = ()
    renamed_lines: Mapping[str, str] = field(default_factory=dict)
    new_line_keys: Mapping[str, str] = field(default_factory=dict)
    became_errors: tuple[str, ...] = ()
    """Lines that were at info level until then, with no `error` key."""
    traits: tuple[Trait, ...] = ()


CHANGES: Mapping[Year, Changes] = {
    "2016": Changes(),
    # Recorded from diego-release of 2024-10.
    "2024": Changes(
        new_sessions=(
            "close-hub",
            "container-metrics-handler",
            "cred-manager-runner",
            "downloader",
            "envoy-startup-check",
            "file-cache.close-directory",
            "graceful-shutdown-timeout-exceeded",
            "healthcheck",
            "liveness-check",
            "post-setup",
            "proxy",
            "purge-mounts",
            "readiness-check",
            "reap-extra-garden-containers",
            "reap-missing-garden-containers",
            "request-metrics-notifier",
            "startup-check",
            "stranded-instances",
        ),
        gone_sessions=("maintainer",),
        renamed_sessions={
            "container-metrics-reporter": "container-metrics-reporterRunner",
            "monitor-step": "health-check-step",
            "sync-drivers": "sync-plugin",
        },
        session_numbers={
            "garden-healthcheck": 4,
            "locket-lock": 11,
            "evacuation-cleanup": 12,
            "lrp-allocate-instances": 2,
        },
        new_session_keys={"auction-work": "cell-id"},
        new_lines=(
            "instance-identity-disabled",
            "instance-identity-enabled",
            "auction-fetch-state.cell-not-healthy",
            "auction-work.cell-id-mismatch",
            "container-metrics-reporter.signalled",
            "container-reaper.signalled",
            "evacuation-cleanup.finished-evacuating",
            "garden-health.signalled-complete",
            "garden-health.timed-out",
            "garden-health.initial-healthcheck-timed-out",
            "metrics-reporter.signalled",
            "node-create.adding-container-proxy-bindmounts",
            "node-create.adding-healthcheck-bindmounts",
            "node-create.cached-dependency-rate-limiter",
            "node-create.container-setup-failed",
            "node-destroy.container-not-found-in-garden",
            "node-destroy.destroyed-container-in-garden",
            "node-destroy.removing-container-proxy-config-dir",
            "registry-pruner.signalled",
            "run-step.run-step-failed-with-nonzero-status-code",
            "sync-drivers.running-discovery",
            "sync-drivers.running-re-discovery",
            "sync-drivers.signalled",
            "sync-drivers.end-after-signal",
        ),
        gone_lines=(
            "executor-destroying-container",
            "container-reaper.starting",
            "container-reaper.complete",
            "evacuating.awaiting",
            "garden-health.check-starting",
            "garden-health.check-complete",
            "garden-health.complete",
            "garden-health.passed-health-check",
            "garden-health.passed-initial-healthcheck",
            "run-container.running-container-in-garden",
            "run-container.succeeded-creating-container-in-garden",
            "sync-drivers.end",
            "task-allocate-instances.succeeded-requesting-container-allocation",
        ),
        renamed_lines={
            "batch-operations.failed-to-retrieve-lrp-groups": "failed-to-retrieve-lrps",
            "evacuation-cleanup.stopping-all-containers": "deleting-all-containers",
            "evacuation-cleanup.stopped-containers-successfully": "deleted-containers-successfully",
            "evacuation-cleanup.waiting-for-containers-to-stop": "waiting-for-containers-to-delete",
            "executing-residual-task-operation.failed-to-fail-task": "failed-to-complete-task",
            "garden-health.initial-healthcheck-timed-out": "timed-out",
            "registry-pruner.expired-container": "container-expired",
            "sync-drivers.end-after-signal": "end",
        },
        new_line_keys={
            "download-step.stream-in-complete": "size",
            "process-running-container.bbs-start-actual-lrp": "routable",
            "run-step.failed-creating-process": "duration",
            "task-processor.failed-fetching-container-result-too-large": "error",
        },
        became_errors=("upload-step.failed-to-stream-out", "upload-step.failed-to-upload"),
        traits=(
            Trait.PARTS_START_IN_TURN,
            Trait.DRIVER_PATHS_AS_DATA,
            Trait.TRACED_REQUESTS,
            Trait.ALLOCATION_BY_KIND,
            Trait.LISTING_AFTER_METRICS,
            Trait.USAGE_WITH_CAPACITY,
            Trait.WHOLE_NET_INFO,
            Trait.TIMED_SETUP,
            Trait.LISTING_AFTER_CLEANUP,
            Trait.LOCK_IN_FIELD_ORDER,
            Trait.QUIET_WITHOUT_RESULT,
        ),
    ),
    # Read in Diego's source of mid-2026, and never recorded.
    "2026": Changes(
        new_sessions=("envoy-liveness-check",),
        new_lines=(
            "garden-healthcheck-rootfs",
            "garden-health.initial-healthcheck-failed-retrying",
            "node-create.container-created",
            "task-processor.no result file tag found",
        ),
        gone_lines=("garden-health.timed-out",),
        renamed_lines={
            "garden-health.initial-healthcheck-timed-out": "initial-healthcheck-timed-out"
        },
        traits=(
            Trait.RESULT_AFTER_FAILURE,
            Trait.CHECK_MOUNTS_FOR_ALL,
            Trait.HEALTH_STARTS_UNCHECKED,
        ),
    ),
}


@dataclass(frozen=True, slots=True)
class Rule:
    """How one year writes a session or a line."""

    name: str
    written: bool = True
    hidden_key: str = ""
    number: int = 0
    """A session's number, or 0 for the next."""
    as_info: bool = False


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """One year's rules. A session or a line that has none is written as the code names it."""

    sessions: Mapping[str, Rule]
    lines: Mapping[tuple[str, str], Rule]
    """By the session's name, which is empty for the root, and the action."""
    traits: frozenset[Trait]


@cache
def vocabulary_of(year: Year) -> Vocabulary:
    """Applies the changes up to a year, and undoes those that came after it."""
    sessions: dict[str, Rule] = {}
    lines: dict[tuple[str, str], Rule] = {}
    traits: set[Trait] = set()

    def session(task: str, **change: object) -> None:
        sessions[task] = replace(sessions.get(task, Rule(task)), **change)  # type: ignore[arg-type]

    def line(text: str, **change: object) -> None:
        task, _, action = text.rpartition(".")
        rule = lines.get((task, action), Rule(action))
        lines[task, action] = replace(rule, **change)  # type: ignore[arg-type]

    for since, changes in CHANGES.items():
        past = since <= year
        for task in changes.gone_sessions if past else changes.new_sessions:
            session(task, written=False)
        for text in changes.gone_lines if past else changes.new_lines:
            line(text, written=False)
        if past:
            traits.update(changes.traits)
            for task, name in changes.renamed_sessions.items():
                session(task, name=name)
            for task, number in changes.session_numbers.items():
                session(task, number=number)
            for text, name in changes.renamed_lines.items():
                line(text, name=name)
        else:
            for task, key in changes.new_session_keys.items():
                session(task, hidden_key=key)
            for text, key in changes.new_line_keys.items():
                line(text, hidden_key=key)
            for text in changes.became_errors:
                line(text, as_info=True, hidden_key="error")
    return Vocabulary(sessions, lines, frozenset(traits))
