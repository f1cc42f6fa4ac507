"""The ActualLRP state machine. Each rule gives the next record, or raises the BBS's refusal."""

from typing import Any

from msgspec.structs import replace

from rep.bbs.errors import ActualLRPTransitionError
from rep.bbs.reasons import stored_reason
from rep.model.cause import Cause
from rep.model.definitions import ModificationTag
from rep.model.records import ActualLRP, ActualLRPInstanceKey, ActualLRPStart, Routable
from rep.model.records import ActualLRPState as State

CRASH_RESET_NS = 5 * 60 * 10**9
"""An instance that ran this long starts counting its crashes afresh."""

IMMEDIATE_RESTARTS = 2
MAX_CRASHES = 200
_FIRST_BACKOFF_NS = 30 * 10**9
_MAX_BACKOFF_NS = 16 * 60 * 10**9

_ROUTABLE, _UNROUTABLE = Routable(True), Routable(False)
# As in Diego, `routable` keeps its last value. It means something only while RUNNING.
_NO_NET_INFO = {
    "address": "",
    "ports": None,
    "instance_address": "",
    "instance_ipv6_address": "",
    "preferred_address": "UNKNOWN",
    "placement_error": "",
}
_NOWHERE = {"instance_guid": "", "cell_id": "", **_NO_NET_INFO}


def unclaim(actual: ActualLRP, now_ns: int, **changes: Any) -> ActualLRP:
    return changed(actual, now_ns, state=State.UNCLAIMED, **_NOWHERE, **changes)


def claim(actual: ActualLRP, instance: ActualLRPInstanceKey, now_ns: int) -> ActualLRP:
    if actual.state is not State.UNCLAIMED and not _is(actual, instance):
        raise ActualLRPTransitionError("claim")
    return changed(
        actual,
        now_ns,
        state=State.CLAIMED,
        instance_guid=instance.instance_guid,
        cell_id=instance.cell_id,
        **_NO_NET_INFO,
    )


def start(
    actual: ActualLRP, instance: ActualLRPInstanceKey, report: ActualLRPStart, now_ns: int
) -> ActualLRP:
    if not _is(actual, instance) and actual.state not in (State.UNCLAIMED, State.CLAIMED):
        raise ActualLRPTransitionError("start")
    net_info = report.net_info
    after = replace(
        actual,
        state=State.RUNNING,
        instance_guid=instance.instance_guid,
        cell_id=instance.cell_id,
        address=net_info.address,
        ports=net_info.ports,
        instance_address=net_info.instance_address,
        instance_ipv6_address=net_info.instance_ipv6_address,
        preferred_address=net_info.preferred_address,
        placement_error="",
        actual_lrp_internal_routes=report.internal_routes,
        metric_tags=report.metric_tags,
        routable=_ROUTABLE if report.routable else _UNROUTABLE,
        availability_zone=report.availability_zone,
    )
    return _stamped(actual, after, now_ns)


def crash(
    actual: ActualLRP, instance: ActualLRPInstanceKey, reason: str, cause: Cause | None, now_ns: int
) -> ActualLRP:
    if not actual.placed or not _is(actual, instance):
        raise ActualLRPTransitionError("crash")
    was_stable = actual.state is State.RUNNING and now_ns - actual.since > CRASH_RESET_NS
    return changed(
        actual,
        now_ns,
        state=State.CRASHED,
        crash_count=1 if was_stable else actual.crash_count + 1,
        crash_reason=stored_reason(reason),
        crash_cause=cause,
        **_NOWHERE,
    )


def fail(actual: ActualLRP, error: str, now_ns: int) -> ActualLRP:
    """Records why the instance could not be placed."""
    if actual.state is not State.UNCLAIMED:
        raise ActualLRPTransitionError("fail")
    return changed(actual, now_ns, placement_error=stored_reason(error))


def unroute(actual: ActualLRP, now_ns: int) -> ActualLRP:
    return changed(actual, now_ns, routable=_UNROUTABLE)


def restart_due_ns(crashed: ActualLRP) -> int | None:
    """Returns when a crashed instance is to be restarted, or None for never."""
    if crashed.crash_count >= MAX_CRASHES:
        return None
    if crashed.crash_count <= IMMEDIATE_RESTARTS:
        return crashed.since
    doublings = crashed.crash_count - IMMEDIATE_RESTARTS - 1
    return crashed.since + min(_FIRST_BACKOFF_NS << doublings, _MAX_BACKOFF_NS)


def changed(actual: ActualLRP, now_ns: int, **changes: Any) -> ActualLRP:
    """Returns the record with those changes, and with a new time and tag if it differs."""
    return _stamped(actual, replace(actual, **changes), now_ns)


def _stamped(before: ActualLRP, after: ActualLRP, now_ns: int) -> ActualLRP:
    """Gives `after` a new time and tag. If nothing has changed, returns `before` itself."""
    if after == before:
        return before
    tag = before.modification_tag
    return replace(after, since=now_ns, modification_tag=ModificationTag(tag.epoch, tag.index + 1))


def _is(actual: ActualLRP, instance: ActualLRPInstanceKey) -> bool:
    return actual.instance_guid == instance.instance_guid and actual.cell_id == instance.cell_id
