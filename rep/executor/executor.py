"""The cell's containers and its ledger. The only place where either changes hands."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy

from rep.backends.protocol import BackendError
from rep.backends.protocol import Container as RuntimeContainer
from rep.base.clock import monotonic_s
from rep.base.nursery import Nursery
from rep.executor.container import Container, RunRequest
from rep.executor.errors import ExecutorError, GuidNotAvailableError, UnknownContainerError
from rep.executor.facilities import Facilities
from rep.executor.ledger import Ledger
from rep.executor.node import Node
from rep.executor.registry import Restored
from rep.lager.logger import Logger
from rep.model.auction import Item, LRPUpdate, Resources


class Executor:
    """Calls that may come late name a record, so none can reach a later container of its guid."""

    def __init__(self, total: Resources, *, facilities: Facilities, nursery: Nursery) -> None:
        self.ledger = Ledger(total)
        self._facilities = facilities
        self._nursery = nursery
        self._nodes: dict[str, Node] = {}
        self._kept: dict[str, Restored] = {}
        self._restored_any = False
        self._borrowed: set[str] = set()
        self._subscriber: Callable[[Container], None] | None = None
        self._gone: dict[str, asyncio.Event] = {}
        self._delete_locks: dict[str, asyncio.Lock] = {}
        self.on_release: Callable[[], None] | None = None

    @property
    def revision(self) -> int:
        return self._facilities.revision

    async def restore(self, restored: Iterable[Restored]) -> None:
        """Takes an earlier run's containers back, even if they no longer all fit."""
        for record, marks in restored:
            item = record.item
            self.ledger.take(item.guid, memory_mb=item.memory_mb, disk_mb=item.disk_mb)
            node = Node(record, facilities=self._facilities, on_change=self._emit)
            self._nodes[item.guid] = node
            self._restored_any = True
            await node.restore(marks)

    def hand_over(self) -> list[Restored]:
        """Once detached: what the store would give a successor, for one in this process."""
        held = {
            guid: Restored(node.record, node.journal.marks) for guid, node in self._nodes.items()
        }
        return list((held | self._kept).values())

    def resume(self, logger: Logger) -> None:
        memory_mb = self.ledger.total.memory_mb
        for node in self._nodes.values():
            node.resume(cell_memory_mb=memory_mb, nursery=self._nursery, logger=logger)
            if self._subscriber:
                self._subscriber(node.record)

    def confirm(self, container: Container) -> None:
        """Lets a restored container start new steps: the BBS says that it is still wanted."""
        if node := self._live_node(container):
            node.journal.confirm()

    def is_unconfirmed(self, container: Container) -> bool:
        node = self._live_node(container) if self._restored_any else None
        return node is not None and node.journal.unconfirmed

    def forget_all(self) -> None:
        """Once detached, on a machine that is lost with its containers."""
        for node in self._nodes.values():
            node.discard()
        self._nodes.clear()

    def save(self, container: Container) -> None:
        """After a change to the record from outside."""
        if node := self._live_node(container):
            node.save()

    def keep_record(self, container: Container) -> None:
        """Leaves the stored record as it is now, for the next run, whatever follows in this one."""
        journal = self._node(container).journal
        journal.writable = False
        self._kept[container.guid] = Restored(copy(container), journal.marks)

    def subscribe(self, subscriber: Callable[[Container], None] | None) -> None:
        """It hears of each container that is reserved, starts running or completes."""
        self._subscriber = subscriber

    def containers(self, logger: Logger | None = None) -> list[Container]:
        if logger is None:
            return [node.record for node in self._nodes.values()]
        with logger.session("containerstore-list").span():
            return self.containers()

    def find(self, guid: str) -> Container | None:
        node = self._nodes.get(guid)
        return node.record if node else None

    def knows(self, handle: str) -> bool:
        return handle in self._nodes or handle in self._borrowed

    @contextmanager
    def borrow(self, handle: str) -> Iterator[None]:
        """Keeps both `/work` and the reaper away from a runtime container with no record."""
        self._borrowed.add(handle)
        try:
            yield
        finally:
            self._borrowed.discard(handle)

    def reserve(self, item: Item, logger: Logger, *, trace_id: str = "") -> Container:
        """Never awaits, so that nothing can come between the check and the reservation.

        It is tentative until `announce` or `withdraw`.
        """
        data = {"guid": item.guid}
        store = logger.session("containerstore-reserve", data)
        try:
            if item.guid in self._borrowed:
                raise GuidNotAvailableError
            self.ledger.reserve(item.guid, memory_mb=item.memory_mb, disk_mb=item.disk_mb)
        except ExecutorError as error:
            store.error("failed-to-reserve", error)
            logger.error("failed-to-allocate-container", error, data)
            raise
        record = Container(
            item=item, reserved_at_s=monotonic_s(), trace_id=trace_id, tentative=True
        )
        node = Node(record, facilities=self._facilities, on_change=self._emit)
        self._nodes[item.guid] = node
        node.save()
        return record

    def announce(self, container: Container) -> None:
        container.tentative = False
        self._emit(container)

    def withdraw(self, container: Container) -> None:
        if (node := self._live_node(container)) and not container.deleting:
            node.discard()
            self._release(container.guid)

    def run(self, container: Container, request: RunRequest, logger: Logger) -> None:
        """Hands over the definition. Creation and the steps go on in the background."""
        logger = logger.session("run-container", {"guid": container.guid})
        logger.session("containerstore-initialize")
        try:
            self._node(container).start(
                request,
                cell_memory_mb=self.ledger.total.memory_mb,
                nursery=self._nursery,
                logger=logger,
            )
        except ExecutorError as error:
            logger.error("failed-initializing-container", error)
            raise

    def stop(self, guid: str, logger: Logger, *, trace_id: str = "") -> None:
        with self._operation("stop", guid, logger) as node:
            node.record.trace_id = trace_id
            node.stop()

    def update(self, guid: str, update: LRPUpdate, logger: Logger) -> None:
        with self._operation("update", guid, logger) as node:
            if update.internal_routes is not None:
                node.record.internal_routes = update.internal_routes
            if update.metric_tags is not None:
                node.record.metric_tags = update.metric_tags
            node.save()
            self._emit(node.record)

    def fail(self, container: Container, reason: str) -> None:
        self._node(container).fail(reason)

    async def runtime_container(self, container: Container) -> RuntimeContainer:
        return await self._node(container).container()

    async def read(
        self, container: Container, path: str, *, limit_bytes: int, logger: Logger
    ) -> bytes:
        logger = logger.session("get-files", {"guid": container.guid})
        with logger.session("containerstore-getfiles").span():
            return await self._node(container).read(path, limit_bytes=limit_bytes)

    async def delete(self, container: Container, logger: Logger) -> None:
        """Returns the resources only once the runtime container is gone."""
        guid = container.guid
        with logger.session("delete-container", {"guid": guid}).span() as outer:
            try:
                with outer.session("containerstore.destroy", {"Guid": guid}).span() as store:
                    await self._destroy(container, store)
            except (ExecutorError, BackendError) as error:
                outer.error("failed-to-delete-garden-container", error)
                raise

    async def wait_gone(self, guid: str) -> None:
        if guid in self._nodes:
            await self._gone.setdefault(guid, asyncio.Event()).wait()

    async def _destroy(self, container: Container, logger: Logger) -> None:
        node = self._logged_node(container, logger)
        node.record.deleting = True
        async with self._delete_locks.setdefault(container.guid, asyncio.Lock()):
            if not self._live_node(container):
                return
            try:
                await node.destroy()
            except BackendError as error:
                logger.session("node-destroy").error("failed-to-destroy-container-in-garden", error)
                logger.error("failed-to-destroy-container", error)
                raise
            self._release(container.guid)

    def _release(self, guid: str) -> None:
        del self._nodes[guid]
        self.ledger.release(guid)
        self._delete_locks.pop(guid, None)
        if gone := self._gone.pop(guid, None):
            gone.set()
        if self.on_release:
            self.on_release()

    @contextmanager
    def _operation(self, verb: str, guid: str, logger: Logger) -> Iterator[Node]:
        with (
            logger.session(f"{verb}-container").span() as outer,
            outer.session(f"containerstore-{verb}", {"Guid": guid}).span() as store,
        ):
            yield self._logged_node(self.find(guid), store)

    def _logged_node(self, container: Container | None, logger: Logger) -> Node:
        try:
            return self._node(container)
        except UnknownContainerError as error:
            logger.error("failed-to-get-container", error)
            raise

    def _node(self, container: Container | None) -> Node:
        if node := container and self._live_node(container):
            return node
        raise UnknownContainerError

    def _live_node(self, container: Container) -> Node | None:
        node = self._nodes.get(container.guid)
        return node if node and node.record is container else None

    def _emit(self, container: Container) -> None:
        # Whoever deletes a container has already settled its fate with the BBS.
        if self._subscriber and not (container.deleting or container.tentative):
            self._subscriber(container)
