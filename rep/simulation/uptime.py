"""Measures each app's downtime by which instances really serve, which the BBS may learn late."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from rep.base.clock import monotonic_s
from rep.bbs.embedded import events
from rep.model.records import ActualLRP
from rep.simulation.balance import ZoneSpread
from rep.simulation.report import App

_INSTANT_S = 1e-6


@dataclass(slots=True)
class _App:
    """The running totals of one app."""

    name: str
    arrived_s: float
    changed_s: float
    desired: int = 0
    most: int = 0
    """The highest that `desired` has been."""
    serving: Counter[int] = field(default_factory=Counter)
    """How many instances serve at each index, whether the index is desired or not."""
    up: int = 0
    """How many desired indexes are served."""
    started: set[int] = field(default_factory=set)
    """The desired indexes that have served."""
    first_start_s: float | None = None
    outages_s: list[float] = field(default_factory=list)
    is_down: bool = False
    degraded_s: float = 0
    crashes: int = 0

    def account(self) -> None:
        """Counts the time since the last change as an outage or as degraded, if it was."""
        now_s = monotonic_s()
        span_s, self.changed_s = now_s - self.changed_s, now_s
        if self.first_start_s is None or span_s < _INSTANT_S:
            return
        was_down, self.is_down = self.is_down, self.desired > 0 and not self.up
        if self.is_down:
            self.outages_s.append((self.outages_s.pop() if was_down else 0) + span_s)
        elif self.up < len(self.started):
            self.degraded_s += span_s


class Uptime:
    """Follows the instances that serve, from the BBS's events and from their processes' exits.

    `wants` tells whether an app's index is desired: a global service's indexes may have gaps.
    """

    def __init__(self, wants: Callable[[str, int], bool]) -> None:
        self.desired = 0
        self.missing = 0
        self.spread = ZoneSpread()
        self._wants = wants
        self._apps: dict[str, _App] = {}
        self._serving: dict[str, ActualLRP] = {}
        self._alive: dict[str, bool] = {}
        """By instance guid, whether each instance that the BBS has on a cell has yet to exit."""

    def note(self, event: events.Event) -> None:
        match event:
            case events.DesiredLRPCreated(lrp) | events.DesiredLRPChanged(_, lrp):
                self._desire(lrp.process_guid, lrp.instances)
            case events.DesiredLRPRemoved(lrp):
                self._desire(lrp.process_guid, 0)
            case events.ActualLRPInstanceCreated(actual):
                self._record(actual)
            case events.ActualLRPInstanceChanged(before, after):
                if before.instance_guid != after.instance_guid:
                    self._forget(before)
                self._record(after)
            case events.ActualLRPInstanceRemoved(actual):
                self._forget(actual)
            case events.ActualLRPCrashed(key):
                self._apps[key.process_guid].crashes += 1

    def exited(self, instance_guid: str) -> None:
        if instance_guid in self._alive:
            self._alive[instance_guid] = False
            self._stop_serving(instance_guid)

    def apps(self) -> list[App]:
        for app in self._apps.values():
            app.account()
        return [
            App(
                name=app.name,
                instances=app.most,
                first_start_s=app.first_start_s,
                downtime_s=round(sum(app.outages_s, 0.0), 3),
                outages=len(app.outages_s),
                longest_outage_s=round(max(app.outages_s, default=0.0), 3),
                degraded_s=round(app.degraded_s, 3),
                crashes=app.crashes,
            )
            for app in self._apps.values()
        ]

    def _desire(self, name: str, instances: int) -> None:
        app = self._apps.setdefault(name, _App(name, monotonic_s(), monotonic_s()))
        app.most = max(app.most, instances)
        self._set(app, desired=instances, up=sum(self._wants(name, index) for index in app.serving))
        app.started = {index for index in (*app.started, *app.serving) if self._wants(name, index)}

    def _record(self, actual: ActualLRP) -> None:
        if not (guid := actual.instance_guid):
            return
        if not (self._alive.setdefault(guid, True) and actual.serving):
            self._stop_serving(guid)
        elif guid not in self._serving:
            self._serving[guid] = actual
            self._count(actual, 1)

    def _forget(self, actual: ActualLRP) -> None:
        self._alive.pop(actual.instance_guid, None)
        self._stop_serving(actual.instance_guid)

    def _stop_serving(self, guid: str) -> None:
        if actual := self._serving.pop(guid, None):
            self._count(actual, -1)

    def _count(self, actual: ActualLRP, change: int) -> None:
        app, index = self._apps[actual.process_guid], actual.index
        self.spread.count(actual, change)
        indexes_before = len(app.serving)
        app.serving[index] += change
        if not app.serving[index]:
            del app.serving[index]
        if self._wants(app.name, index):
            self._set(app, desired=app.desired, up=app.up + len(app.serving) - indexes_before)
            app.started.add(index)

    def _set(self, app: _App, *, desired: int, up: int) -> None:
        app.account()
        self.desired += desired - app.desired
        self.missing += (desired - up) - (app.desired - app.up)
        app.desired, app.up = desired, up
        if up and app.first_start_s is None:
            app.first_start_s = round(monotonic_s() - app.arrived_s, 3)
