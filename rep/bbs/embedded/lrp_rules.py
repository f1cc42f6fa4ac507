"""The ActualLRP state machine. Each rule gives the next record, or raises the BBS's refusal."""

from typing import Any

from msgspec.structs import asdict, replace

from rep.bbs.embedded.reasons import stored_reason
from rep.bbs.errors import ActualLRPTransitionError
from rep.model.definitions import ModificationTag
from rep.model.records import (
    ActualLRP,
    ActualLRPInstanceKey,
    ActualLRPNetInfo,
    ActualLRPStart,
    Routable,
)
from rep.model.records import ActualLRPState as State

CRASH_RESET_NS = 5 * 60 * 10**9
"""An instance that ran this long starts counting its crashes afresh."""

_NOWHERE = ActualLRPInstanceKey("", "")


def unclaim(actual: ActualLRP, now_ns: int) -> ActualLRP:
    return _moved(actual, State.UNCLAIMED, _NOWHERE, now_ns)


def claim(actual: ActualLRP, instance: ActualLRPInstanceKey, now_ns: int) -> ActualLRP:
    if actual.state is not State.UNCLAIMED and actual.instance_key != instance:
        raise ActualLRPTransitionError("claim")
    return _moved(actual, State.CLAIMED, instance, now_ns)


def start(
    actual: ActualLRP, instance: ActualLRPInstanceKey, report: ActualLRPStart, now_ns: int
) -> ActualLRP:
    if actual.state not in (State.UNCLAIMED, State.CLAIMED) and actual.instance_key != instance:
        raise ActualLRPTransitionError("start")
    return _moved(
        actual,
        State.RUNNING,
        instance,
        now_ns,
        **asdict(report.net_info),
        actual_lrp_internal_routes=report.internal_routes,
        metric_tags=report.metric_tags,
        routable=Routable(report.routable),
        availability_zone=report.availability_zone,
    )


def crash(actual: ActualLRP, instance: ActualLRPInstanceKey, reason: str, now_ns: int) -> ActualLRP:
    if not actual.placed or actual.instance_key != instance:
        raise ActualLRPTransitionError("crash")
    was_stable = actual.state is State.RUNNING and now_ns - actual.since > CRASH_RESET_NS
    count = 1 if was_stable else actual.crash_count + 1
    return _moved(
        actual,
        State.CRASHED,
        _NOWHERE,
        now_ns,
        crash_count=count,
        crash_reason=stored_reason(reason),
    )


def _moved(
    actual: ActualLRP, state: State, instance: ActualLRPInstanceKey, now_ns: int, **changes: Any
) -> ActualLRP:
    """Clears the net info unless `changes` has some. An identical repeat changes nothing."""
    fields = {**asdict(instance), **asdict(ActualLRPNetInfo()), **changes}
    moved = replace(actual, state=state, placement_error="", **fields)
    if moved == actual:
        return actual
    tag = actual.modification_tag
    return replace(moved, since=now_ns, modification_tag=ModificationTag(tag.epoch, tag.index + 1))
