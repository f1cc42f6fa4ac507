"""`POST /work`: reserves what fits and hands back the rest."""

import asyncio
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from msgspec import UNSET
from msgspec.structs import replace

from rep.base.clock import monotonic_s
from rep.base.pacing import TURN_S, paced
from rep.cell.admission import Admission
from rep.executor.container import Container
from rep.executor.errors import ExecutorError, InsufficientResourcesError
from rep.executor.executor import Executor
from rep.lager.logger import Logger
from rep.lager.vocabulary import Trait
from rep.model.auction import Item, LRPItem, TaskItem, Work
from rep.model.config import Config
from rep.model.guids import GUID_RULE, is_guid, new_guid
from rep.model.rootfs import Preloaded, RootFSError, parse_rootfs
from rep.store.protocol import Store, StoreError

T = TypeVar("T", LRPItem, TaskItem)

_FIRST_WAVE, _LATER_WAVE = 300, 20
_NUMBERS = ("MemoryMB", "DiskMB", "MaxPids", "index")


class _Batch(NamedTuple):
    """What one request has reserved so far."""

    trace_id: str
    reserved: list[Container]


class Allocator:
    """Reserves the items of a request, stores the reservations, and then announces them."""

    def __init__(
        self,
        *,
        executor: Executor,
        admission: Admission,
        store: Store,
        config: Config,
        rng: random.Random,
        closed: Callable[[], str],
    ) -> None:
        """`closed` says why the cell takes no work just now, if there is a reason."""
        self._closed = closed
        self._executor = executor
        self._admission = admission
        self._store = store
        self._default_stack = config.default_stack
        self._stacks = config.stacks
        self._proxy_mb = config.proxy_memory_mb
        self._rng = rng

    async def allocate(self, work: Work, logger: Logger, *, trace_id: str) -> Work:
        """Reserves what fits, and gives back the rest. LRPs go first, the largest ahead."""
        if reason := self._closed():
            return self.refuse_all(work, reason)
        batch, began_s = _Batch(trace_id, []), monotonic_s()
        try:
            lrps = await self._allocate(_largest_first(work.lrps or []), "lrp", logger, batch)
            tasks = await self._allocate(work.tasks or [], "task", logger, batch)
            if batch.reserved:
                await self._store.commit()
        except StoreError as error:
            logger.error("failed-to-store-reservations", error)
            for container in batch.reserved:
                self._executor.withdraw(container)
                self._admission.withdrawn(item := self._with_proxy(container.item, -1), str(error))
                if isinstance(item, LRPItem):
                    lrps.append(replace(item, instance_guid=""))
                else:
                    tasks.append(item)
            batch.reserved.clear()
        finally:
            # A slow request shows a busy loop: other cells may be about to start as many.
            wave = _LATER_WAVE if monotonic_s() - began_s > TURN_S else _FIRST_WAVE
            # Also if the caller has hung up. Deferred, so that the reply goes out first.
            asyncio.get_running_loop().call_soon(self._announce, batch.reserved, 0, wave)
        return Work(lrps=lrps or None, tasks=tasks or None)

    def _announce(self, containers: list[Container], start: int, end: int) -> None:
        """Announces reservations in waves, so that thousands do not take each step at once."""
        for container in containers[start:end]:
            self._executor.announce(container)
        if end < len(containers):
            asyncio.get_running_loop().call_soon(self._announce, containers, end, end + _LATER_WAVE)

    def refuse_all(self, work: Work, reason: str) -> Work:
        """Notes that each item is refused, and gives the reply that says so."""
        lrps = work.lrps and [self._refuse(item, reason) for item in _largest_first(work.lrps)]
        tasks = work.tasks and [self._refuse(item, reason) for item in work.tasks]
        return replace(work, lrps=lrps, tasks=tasks)

    async def _allocate(
        self, items: Sequence[T], kind: str, parent: Logger, batch: _Batch
    ) -> list[T]:
        by_kind = parent.has(Trait.ALLOCATION_BY_KIND)
        if not (items or by_kind):
            return []
        logger = parent.session(f"{kind}-allocate-instances")
        refused, wanted = [], []
        problems = {url: self._rootfs_problem(url) for url in {item.rootfs for item in items}}
        for item in items:
            if problem := problems[item.rootfs]:
                refused.append(self._refuse(item, problem))
            else:
                wanted.append(item)
        if refused:
            data = {"num-failed-to-translate": len(refused)}
            logger.info(f"failed-to-translate-{kind}s-to-containers", data)
        logger.info("requesting-container-allocation", {"num-requesting-allocation": len(wanted)})
        allocating = (logger if by_kind else parent).session("allocate-containers")
        failures = [
            (item, error)
            async for item in paced(wanted)
            if (error := self._reserve(item, allocating, batch))
        ]
        data = {"num-failed-to-allocate": len(failures)}
        logger.info("succeeded-requesting-container-allocation", data)
        async for item, error in paced(failures):
            logger.error("container-allocation-failure", error, {"failed-request": _logged(item)})
            detail = f": {error.shortfall}" if isinstance(error, InsufficientResourcesError) else ""
            refused.append(self._refuse(item, f"{error}{detail}"))
        return refused

    def _reserve(self, item: Item, logger: Logger, batch: _Batch) -> ExecutorError | None:
        """Reserves one item, or gives the reason why not."""
        # A long request takes many turns of the loop, and the cell may close between two.
        if problem := self._closed() or _malformed(item) or self._admission.objection(item):
            error = ExecutorError(problem)
            logger.error("invalid-request", error)
            return error
        if isinstance(item, LRPItem):
            item = replace(item, instance_guid=new_guid(self._rng))
        bare = item if item.definition is UNSET else replace(item, definition=UNSET)
        bare = self._with_proxy(bare)
        try:
            batch.reserved.append(self._executor.reserve(bare, logger, trace_id=batch.trace_id))
        except ExecutorError as error:
            return error.with_traceback(None)
        self._admission.accepted(item)
        return None

    def _with_proxy(self, item: Item, shares: int = 1) -> Item:
        """An item with the proxy's memory added. As in Diego, an LRP with no port pays it too."""
        if self._proxy_mb and item.memory_mb and isinstance(item, LRPItem):
            return replace(item, memory_mb=item.memory_mb + shares * self._proxy_mb)
        return item

    def _refuse(self, item: T, reason: str) -> T:
        """Notes a refusal, and gives the item as the reply is to have it."""
        self._admission.refused(item, reason)
        return replace(item, definition=UNSET)

    def _rootfs_problem(self, url: str) -> str:
        try:
            rootfs = parse_rootfs(url, default_stack=self._default_stack)
        except RootFSError as error:
            return str(error)
        if isinstance(rootfs, Preloaded) and rootfs.stack not in self._stacks:
            return f'unknown stack "{rootfs.stack}": this cell has {", ".join(self._stacks)}'
        return ""


def _largest_first(lrps: list[LRPItem]) -> list[LRPItem]:
    return sorted(lrps, key=lambda lrp: -lrp.memory_mb)


def _malformed(item: Item) -> str:
    """What is wrong with an item's guid or sizes, or an empty string."""
    index = 0
    if isinstance(item, LRPItem):
        index = item.index
        if not is_guid(item.process_guid):
            return f"process_guid must be {GUID_RULE}"
    elif not item.guid:
        return "container guid not specified"
    elif not is_guid(item.guid):
        return f"TaskGuid must be {GUID_RULE}"
    numbers = (item.memory_mb, item.disk_mb, item.max_pids, index)
    if (least := min(numbers)) < 0:
        return f"{_NUMBERS[numbers.index(least)]} must not be negative"
    return ""


def _logged(item: Item) -> dict[str, object]:
    """An item as Diego logs a failed request."""
    tags = {"domain": item.domain, "lifecycle": "task"}
    if isinstance(item, LRPItem):
        tags |= {"lifecycle": "lrp", "process-guid": item.process_guid}
        tags["process-index"] = str(item.index)
    sizes = {"memory_mb": item.memory_mb, "disk_mb": item.disk_mb, "max_pids": item.max_pids}
    return {"Guid": item.guid, "Tags": tags, **sizes}
