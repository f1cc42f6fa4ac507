"""The `AuctioneerClient` for an auctioneer at a URL: Diego's own, or a user's."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from http import HTTPStatus
from itertools import islice
from ssl import SSLContext

import aiohttp
from msgspec.structs import replace

from rep.base.clock import Clock
from rep.base.errors import RepError, describe
from rep.base.retry import backoff
from rep.base.tls import system_context
from rep.lager.logger import Logger
from rep.model import gojson
from rep.model.auction import AuctionAttempt, LRPStartRequest, TaskItem
from rep.model.tracing import TRACE_HEADER, sendable
from rep.model.urls import without_credentials

LRPS, TASKS = "/v1/lrps", "/v1/tasks"
MAX_QUEUED = 100_000
MAX_ITEMS_PER_POST = 1000
TIMEOUT_S = 10
_FIRST_PAUSE_S = 0.25
_MAX_PAUSE_S = 5.0


class _Queued:
    """What waits to be sent for one guid. Asking again adds only the indexes that are new."""

    __slots__ = ("indices", "item", "trace_id")

    def __init__(self, item: LRPStartRequest | TaskItem, trace_id: str) -> None:
        self.item = item
        self.trace_id = trace_id
        self.indices = set(item.indices) if isinstance(item, LRPStartRequest) else set()

    def body(self) -> LRPStartRequest | TaskItem:
        return (
            replace(self.item, indices=tuple(sorted(self.indices))) if self.indices else self.item
        )


class RemoteAuctioneer:
    """Queues requests for auctions, and posts them in batches.

    It keeps trying an auctioneer that is not there, so that one may be started after the cluster.
    """

    def __init__(
        self,
        url: str,
        *,
        ssl: SSLContext | None = None,
        logger: Logger,
        clock: Clock = time.time_ns,
    ) -> None:
        self._url = url.rstrip("/")
        self._ssl = ssl
        self._logger = logger
        self._clock = clock
        self._queues: dict[str, OrderedDict[str, _Queued]] = {
            LRPS: OrderedDict(),
            TASKS: OrderedDict(),
        }
        self._attempts: dict[str, OrderedDict[str, AuctionAttempt]] = {
            path: OrderedDict() for path in self._queues
        }
        self._wake = asyncio.Event()
        self._unreachable = False

    def request_lrp_auctions(self, starts: Sequence[LRPStartRequest], trace_id: str = "") -> None:
        for start in starts:
            self._add(LRPS, start.process_guid, _Queued(start, trace_id))

    def request_task_auctions(self, tasks: Sequence[TaskItem], trace_id: str = "") -> None:
        for task in tasks:
            self._add(TASKS, task.guid, _Queued(task, trace_id))

    def last_attempt(self, guid: str, *, is_task: bool) -> AuctionAttempt | None:
        """The latest request that named a task or an LRP, once it has had its answer or failed."""
        return self._attempts[TASKS if is_task else LRPS].get(guid)

    async def run(self) -> None:
        """Sends what is queued, until cancelled."""
        connector = aiohttp.TCPConnector(ssl=self._ssl or await asyncio.to_thread(system_context))
        async with aiohttp.ClientSession(connector=connector) as session:
            pauses = backoff(_FIRST_PAUSE_S, _MAX_PAUSE_S)
            while True:
                await self._wake.wait()
                self._wake.clear()
                for path in self._queues:
                    await self._send_some(session, path)
                if any(self._queues.values()):
                    self._wake.set()
                if self._unreachable:
                    await asyncio.sleep(next(pauses))
                else:
                    pauses = backoff(_FIRST_PAUSE_S, _MAX_PAUSE_S)

    def _add(self, path: str, guid: str, queued: _Queued) -> None:
        queue = self._queues[path]
        if known := queue.get(guid):
            known.item = queued.item
            known.indices |= queued.indices
        elif len(queue) < MAX_QUEUED:
            queue[guid] = queued
            self._wake.set()

    async def _send_some(self, session: aiohttp.ClientSession, path: str) -> None:
        queue = self._queues[path]
        if not queue:
            return
        batch = {guid: queue.pop(guid) for guid in list(islice(queue, MAX_ITEMS_PER_POST))}
        items, trace_id = (
            [each.body() for each in batch.values()],
            next(iter(batch.values())).trace_id,
        )
        at_ns, problem = self._clock(), ""
        try:
            async with asyncio.timeout(TIMEOUT_S):
                await post_auctions(session, self._url + path, items, trace_id)
        except aiohttp.ClientConnectorError as error:
            # Only what cannot have arrived is sent again: a repeat would reserve twice.
            newer = {guid: queue.pop(guid) for guid in batch if guid in queue}
            for guid, queued in (*batch.items(), *newer.items()):
                self._add(path, guid, queued)
            if not self._unreachable:
                self._report(path, describe(error))
            self._unreachable = True
            refused = isinstance(error.os_error, ConnectionRefusedError)
            self._note(path, batch, at_ns, "connection refused" if refused else describe(error))
            return
        except TimeoutError:
            self._report(path, problem := f"no answer in {TIMEOUT_S}s")
        except (aiohttp.ClientError, OSError, RepError) as error:
            self._report(path, problem := describe(error))
        self._note(path, batch, at_ns, problem)
        self._unreachable = False

    def _report(self, path: str, why: str) -> None:
        error = RepError(without_credentials(f'Post "{self._url}{path}": {why}'))
        self._logger.error("failed-to-request-auction", error)

    def _note(self, path: str, guids: Iterable[str], at_ns: int, problem: str) -> None:
        attempts, attempt = self._attempts[path], AuctionAttempt(at=at_ns, problem=problem)
        for guid in guids:
            attempts[guid] = attempt
            attempts.move_to_end(guid)
        while len(attempts) > MAX_QUEUED:
            attempts.popitem(last=False)


async def post_auctions(
    session: aiohttp.ClientSession,
    url: str,
    items: Sequence[LRPStartRequest | TaskItem],
    trace_id: str = "",
) -> None:
    """Asks for one batch of auctions. The caller sets the time-out."""
    body = gojson.encode_verbatim(
        [replace(item, volume_drivers=item.volume_drivers or ()) for item in items]
    )
    headers = {"Content-Type": "application/json", TRACE_HEADER: sendable(trace_id)}
    async with session.post(url, data=body, headers=headers, allow_redirects=False) as reply:
        if reply.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise RepError(f"status {reply.status}")
