"""The `BBS` protocol, spoken to a real BBS."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ssl import SSLContext
from typing import TypeVar

from rep.bbs.errors import BBSError
from rep.bbs.reasons import NO_REASON, stored_reason
from rep.bbs.remote.transport import Transport, UnknownRouteError, open_transport
from rep.bbs.wire import bridge, routes
from rep.bbs.wire.bridge import Json
from rep.bbs.wire.refusals import exception_for
from rep.bbs.wire.routes import Route
from rep.bbs.wire.unknown_fields import UnknownFields
from rep.lager.logger import Logger
from rep.model import gojson
from rep.model.cause import Cause
from rep.model.definitions import DesiredLRP
from rep.model.presence import CellPresence
from rep.model.records import ActualLRP, ActualLRPInstanceKey, ActualLRPKey, ActualLRPStart, Task
from rep.model.versions import NO_PINS, Pins

T = TypeVar("T")


class RemoteBBS:
    """A client of a real BBS: each method is one protobuf call. Make one with `open_bbs`."""

    def __init__(
        self,
        transport: Transport,
        logger: Logger,
        trace_id: str = "",
        unknown: UnknownFields | None = None,
    ) -> None:
        self._unknown = unknown or UnknownFields(logger)
        self._transport = transport
        self._logger = logger
        self._trace_id = trace_id

    @property
    def errors(self) -> int:
        return self._transport.errors

    def caller(self, logger: Logger, trace_id: str = "") -> "RemoteBBS":
        return RemoteBBS(self._transport, logger, trace_id, self._unknown)

    async def ping(self) -> bool:
        """Whether the BBS says that it is available. Raises `BBSError` if it does not answer."""
        return bool((await self._call(routes.PING, {}))["available"])

    async def cells(self) -> list[CellPresence]:
        return await self._list(routes.CELLS, {}, CellPresence)

    async def tasks_on(self, cell_id: str) -> list[Task]:
        """The cell's tasks, without their `volume_mounted_files`. `task` gives those."""
        return await self._list(routes.TASKS, {"cell_id": cell_id}, Task)

    async def task(self, guid: str) -> Task:
        return _record(await self._call(routes.TASK, {"task_guid": guid}), "task", Task)

    async def start_task(self, guid: str, cell_id: str) -> bool:
        reply = await self._call(routes.START_TASK, {"task_guid": guid, "cell_id": cell_id})
        return bool(reply["should_start"])

    async def complete_task(
        self,
        guid: str,
        cell_id: str,
        *,
        failure_reason: str = "",
        result: str = "",
        cause: Cause | None = None,
    ) -> None:
        request = {
            "task_guid": guid,
            "cell_id": cell_id,
            "failed": bool(failure_reason),
            "failure_reason": _reason(failure_reason),
            "result": _storable(result),
        }
        await self._call(routes.COMPLETE_TASK, request)

    async def reject_task(self, guid: str, reason: str) -> None:
        request = {"task_guid": guid, "rejection_reason": _reason(reason) or NO_REASON}
        await self._call(routes.REJECT_TASK, request)

    def pins(self, guid: str, index: int | None = None) -> Pins:
        return NO_PINS  # Diego has no versions.

    def fallback_lrp(self, process_guid: str, index: int) -> DesiredLRP | None:
        return None

    async def desired_lrp(self, process_guid: str) -> DesiredLRP:
        reply = await self._call(routes.DESIRED_LRP, {"process_guid": process_guid})
        return _record(reply, "desired_lrp", DesiredLRP)

    async def actual_lrps_on(self, cell_id: str) -> list[ActualLRP]:
        return await self._list(routes.ACTUAL_LRPS, {"cell_id": cell_id}, ActualLRP)

    async def claim_actual_lrp(self, key: ActualLRPKey, instance: ActualLRPInstanceKey) -> None:
        await self._call(routes.CLAIM_LRP, _by_index(key, instance))

    async def start_actual_lrp(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey, start: ActualLRPStart
    ) -> None:
        _checked(await self._report_running(routes.START_LRP, _by_key(key, instance), start))

    async def crash_actual_lrp(
        self,
        key: ActualLRPKey,
        instance: ActualLRPInstanceKey,
        reason: str,
        cause: Cause | None = None,
    ) -> None:
        request = _by_key(key, instance) | {"error_message": _reason(reason)}
        await self._call(routes.CRASH_LRP, request)

    async def remove_actual_lrp(self, key: ActualLRPKey, instance: ActualLRPInstanceKey) -> None:
        await self._call(routes.REMOVE_LRP, _by_index(key, instance))

    async def evacuate_claimed_actual_lrp(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey
    ) -> None:
        await self._call(routes.EVACUATE_CLAIMED, _by_key(key, instance))

    async def evacuate_running_actual_lrp(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey, start: ActualLRPStart
    ) -> bool:
        reply = await self._report_running(routes.EVACUATE_RUNNING, _by_key(key, instance), start)
        if reply["keep_container"] and "error" in reply:
            # Never a refusal, on which the cell would drop what it was told to keep.
            raise BBSError(str(exception_for(reply["error"])))
        return bool(reply["keep_container"])

    async def evacuate_stopped_actual_lrp(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey
    ) -> None:
        await self._call(routes.EVACUATE_STOPPED, _by_key(key, instance))

    async def evacuate_crashed_actual_lrp(
        self,
        key: ActualLRPKey,
        instance: ActualLRPInstanceKey,
        reason: str,
        cause: Cause | None = None,
    ) -> None:
        request = _by_key(key, instance) | {"error_message": _reason(reason) or NO_REASON}
        await self._call(routes.EVACUATE_CRASHED, request)

    async def remove_evacuating_actual_lrp(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey
    ) -> None:
        await self._call(routes.REMOVE_EVACUATING, _by_key(key, instance))

    async def _report_running(self, route: Route, keys: Json, start: ActualLRPStart) -> Json:
        """Reports a running instance, by the route's older version if the BBS lacks `.r1`."""
        request = keys | {"actual_lrp_net_info": start.net_info}
        since_r1 = {
            "actual_lrp_internal_routes": start.internal_routes,
            "metric_tags": start.metric_tags,
            "OptionalRoutable": {"Routable": start.routable},
            "availability_zone": start.availability_zone,
        }
        try:
            return await self._exchange(route, request | since_r1)
        except UnknownRouteError:
            return await self._exchange(route.before_r1(), request)

    async def _list(self, route: Route, request: Json, into: type[T]) -> list[T]:
        """Fetches a list. A record that cannot be read is left out, so as not to hide the rest."""
        reply = await self._call(route._replace(response="Listing"), request)
        found = []
        for record in reply["records"] or ():
            try:
                found.append(
                    gojson.convert(bridge.decode(into.__name__, record, self._unknown.report), into)
                )
            except gojson.DecodeError as error:
                self._logger.error("failed-reading-record", error)
        return found

    async def _call(self, route: Route, request: Json) -> Json:
        return _checked(await self._exchange(route, request))

    async def _exchange(self, route: Route, request: Json) -> Json:
        body = bridge.encode(route.request, request)
        reply = await self._transport.post(
            route.path, body, logger=self._logger, trace_id=self._trace_id
        )
        try:
            return bridge.decode(route.response, reply, self._unknown.report)
        except gojson.DecodeError as error:
            raise BBSError(f"the BBS sent an {error}") from error


@asynccontextmanager
async def open_bbs(
    address: str, *, ssl: SSLContext, timeout_s: float, logger: Logger
) -> AsyncIterator[RemoteBBS]:
    """Gives a client that connects at its first call. `timeout_s` is for each attempt."""
    async with open_transport(address, ssl=ssl, timeout_s=timeout_s) as transport:
        yield RemoteBBS(transport, logger)


def _checked(reply: Json) -> Json:
    if "error" in reply:
        raise exception_for(reply["error"])
    return reply


def _record(reply: Json, key: str, into: type[T]) -> T:
    if key not in reply:
        raise BBSError(f"the BBS sent neither a {key} nor an error")
    try:
        return gojson.convert(reply[key], into)
    except gojson.DecodeError as error:
        raise BBSError(f"the BBS sent an invalid {key}: {error}") from error


def _by_key(key: ActualLRPKey, instance: ActualLRPInstanceKey) -> Json:
    return {"actual_lrp_key": key, "actual_lrp_instance_key": instance}


def _by_index(key: ActualLRPKey, instance: ActualLRPInstanceKey) -> Json:
    return {
        "process_guid": key.process_guid,
        "index": key.index,
        "actual_lrp_instance_key": instance,
    }


def _storable(text: str) -> str:
    """Replaces NUL and broken UTF-8, which the BBS's PostgreSQL would refuse at every try."""
    return gojson.valid_text(text).replace("\0", "\ufffd")


def _reason(text: str) -> str:
    """Shortens a reason, because the BBS may cut through a character and then fail to store it."""
    return stored_reason(_storable(text))
