"""The cell's containers and its ledger. Nothing else changes either."""

import asyncio
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from rep.backends.protocol import Backend, BackendError
from rep.backends.protocol import Container as RuntimeContainer
from rep.base.clock import Clock, monotonic_s
from rep.base.nursery import Nursery
from rep.executor.app_log import AppLog
from rep.executor.container import Container, RunRequest, State
from rep.executor.creation import Creator
from rep.executor.errors import ExecutorError, GuidNotAvailableError, UnknownContainerError
from rep.executor.extensions import cell_extensions
from rep.executor.extensions.extension import Extension
from rep.executor.extensions.volumes import Volumes
from rep.executor.ledger import Ledger
from rep.executor.node import Node
from rep.executor.registry import Registry
from rep.executor.runtime import Runtime
from rep.executor.transfers.protocol import Transfers
from rep.executor.transformer import Transformer
from rep.lager.logger import Logger
from rep.model.auction import Item, LRPUpdate, Resources
from rep.model.config import Config
from rep.output.envelope import OutputSink
from rep.output.meter import NO_METER, Meter


class Executor:
    """Creates, runs and destroys this cell's containers, and keeps the ledger in step.

    Most methods take a container's record and not its guid, because a guid can be used again.
    """

    def __init__(
        self,
        config: Config,
        total: Resources,
        *,
        backend: Backend,
        transfers: Transfers,
        files_dir: Path | None,
        volumes: Volumes,
        registry: Registry,
        output: OutputSink,
        clock: Clock,
        rng: random.Random,
        logger: Logger,
        optional: Sequence[Extension] = (),
        meter: Meter = NO_METER,
        wants_names: bool = False,
    ) -> None:
        """`clock` stamps the output. `optional` are the extensions that keys have switched on."""
        self.ledger = Ledger(total)
        self.volumes = volumes
        self.runtime = runtime = Runtime(backend, config, wants_names=wants_names, meter=meter)
        self.revision = 0
        """Grows whenever a container's record changes, comes or goes."""
        downloads = asyncio.Semaphore(config.max_concurrent_downloads)
        extensions = cell_extensions(config, transfers, downloads, files_dir, volumes, optional)
        self._extensions = extensions
        self._new_app_log = partial(AppLog, output, clock, meter)
        self._new_node = partial(
            Node,
            config=config,
            registry=registry,
            runtime=runtime,
            creator=Creator(config, runtime, extensions, cell_memory_mb=total.memory_mb),
            transformer=Transformer(
                config,
                runtime,
                transfers=transfers,
                downloads=downloads,
                extensions=extensions,
                rng=rng,
            ),
            on_change=self._changed,
        )
        self._registry = registry
        self._nursery = Nursery(on_error=logger.internal_error)
        self._records: dict[str, Container] = {}
        self._nodes: dict[str, Node] = {}
        """A record gets its node when that is first needed, so that `/work` does not wait."""
        self._restored_any = False
        self._borrowed: set[str] = set()
        self._subscriber: Callable[[Container], None] | None = None
        self._gone: dict[str, asyncio.Event] = {}
        self._delete_locks: dict[str, asyncio.Lock] = {}
        self.on_release: Callable[[], None] | None = None
        """Called whenever a container's resources have been freed."""

    async def restore(self, records: Iterable[Container]) -> None:
        """Takes an earlier run's containers back, even if they no longer all fit."""
        for record in records:
            item = record.item
            self.ledger.take(item.guid, memory_mb=item.memory_mb, disk_mb=item.disk_mb)
            self._restored_any = True
            self._add(record)
            await self._node(record).restore()

    async def detach(self) -> None:
        """Stops looking after the containers, and leaves them running."""
        await self._nursery.close()
        await self.volumes.drivers.close()

    def resume(self, logger: Logger) -> None:
        """Runs the steps of the restored containers again, from where each had got to."""
        for record in self._records.values():
            self._node(record).resume(self._nursery, logger)
            if self._subscriber:
                self._subscriber(record)

    def confirm(self, container: Container) -> None:
        """Lets a restored container start new steps: the BBS says that it is still wanted."""
        if node := self._current_node(container):
            node.journal.confirm()

    def is_unconfirmed(self, container: Container) -> bool:
        """Whether it was restored, and is still waiting for `confirm`."""
        node = self._current_node(container) if self._restored_any else None
        return node is not None and node.journal.unconfirmed

    def forget_all(self) -> None:
        """Erases every record, for a machine that has lost its containers. Call `detach` first."""
        for record in self._records.values():
            self._node(record).discard()
        self._records.clear()
        self._nodes.clear()

    def save(self, container: Container) -> None:
        """Stores a change that the caller has made to the record."""
        if node := self._current_node(container):
            node.save()

    def keep_record(self, container: Container) -> None:
        """Leaves the stored record as it is now, for the next run, whatever follows in this one."""
        self._node(container).journal.writable = False

    def subscribe(self, subscriber: Callable[[Container], None] | None) -> None:
        """Tells `subscriber` of each container that is reserved, runs or completes."""
        self._subscriber = subscriber

    def containers(self, logger: Logger | None = None) -> list[Container]:
        """Every container's record. With a `logger`, the listing is logged as in Diego."""
        with logger.session("containerstore-list").span() if logger else nullcontext():
            return list(self._records.values())

    def remaining_resources(self, logger: Logger) -> Resources:
        logger.session("remaining-resources")  # As in Diego, it takes a number and logs nothing.
        return self.ledger.available

    def find(self, guid: str) -> Container | None:
        return self._records.get(guid)

    def knows(self, handle: str) -> bool:
        """Whether a container of the backend has a record, or is borrowed."""
        return handle in self._records or handle in self._borrowed

    @contextmanager
    def borrow(self, handle: str) -> Iterator[None]:
        """Marks a handle that has no record as in use, so that `/work` and the reaper avoid it."""
        self._borrowed.add(handle)
        try:
            yield
        finally:
            self._borrowed.discard(handle)

    def reserve(self, item: Item, logger: Logger, *, trace_id: str = "") -> Container:
        """Reserves an item's resources, tentatively until `announce` or `withdraw`.

        It never awaits, so nothing can come between the check and the reservation.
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
        self._registry.save(record)
        self._add(record)
        return record

    def announce(self, container: Container) -> None:
        """Makes a tentative reservation final, and tells the subscriber of it."""
        container.tentative = False
        self._changed(container, True)

    def withdraw(self, container: Container) -> None:
        """Undoes a tentative reservation that could not be stored."""
        if (node := self._current_node(container)) and not container.deleting:
            node.discard()
            self._release(container.guid)

    def run(self, container: Container, request: RunRequest, logger: Logger) -> None:
        """Gives a reservation its definition. Creation and the steps go on in the background."""
        logger = logger.session("run-container", {"guid": container.guid})
        logger.session("containerstore-initialize")
        try:
            self._node(container).start(request, self._nursery, logger)
        except ExecutorError as error:
            logger.error("failed-initializing-container", error)
            raise

    def stop(self, guid: str, logger: Logger, *, trace_id: str = "") -> None:
        """Asks a container's steps to end, and returns at once."""
        with self._operation("stop", guid, logger) as node:
            # As in Diego, the end of its steps is reported under the id that started them.
            if node.record.state is State.RESERVED:
                node.record.trace_id = trace_id
            node.stop()

    def update(self, guid: str, update: LRPUpdate, logger: Logger) -> None:
        with self._operation("update", guid, logger) as node:
            if update.internal_routes is not None:
                node.set_routes(update.internal_routes)
                for extension in self._extensions:
                    extension.update(node.record)
            if update.metric_tags is not None:
                node.record.metric_tags = update.metric_tags
            node.save(announce=True)

    def fail(self, container: Container, reason: str) -> None:
        """Stops a container, with `reason` as its failure whatever its steps then say."""
        self._node(container).fail(reason)

    def remark(self, container: Container, what: str) -> None:
        """Adds `Cell C <what> <guid>` to a container's output."""
        if node := self._current_node(container):
            node.remark(what)

    async def backend_container(self, container: Container) -> RuntimeContainer:
        """The backend's container for a record."""
        return await self._node(container).container()

    async def read(
        self, container: Container, path: str, *, limit_bytes: int, logger: Logger
    ) -> bytes:
        """Reads one of a container's files, such as a task's result."""
        logger = logger.session("get-files", {"guid": container.guid})
        with logger.session("containerstore-getfiles").span():
            return await self._node(container).read(path, limit_bytes=limit_bytes)

    async def delete(self, container: Container, logger: Logger) -> None:
        """Destroys a container, and frees its resources once the backend has removed it."""
        guid = container.guid
        with logger.session("delete-container", {"guid": guid}).span() as outer:
            try:
                with outer.session("containerstore.destroy", {"Guid": guid}).span() as store:
                    await self._destroy(container, store)
            except (ExecutorError, BackendError) as error:
                outer.error("failed-to-delete-garden-container", error)
                raise

    async def wait_gone(self, guid: str) -> None:
        if guid in self._records:
            await self._gone.setdefault(guid, asyncio.Event()).wait()

    async def _destroy(self, container: Container, logger: Logger) -> None:
        node = self._logged_node(container, logger)
        node.record.deleting = True
        async with self._delete_locks.setdefault(container.guid, asyncio.Lock()):
            if not self._current_node(container):
                return
            destroying = logger.session("node-destroy")
            try:
                await node.destroy(destroying)
            except BackendError as error:
                destroying.error("failed-to-destroy-container-in-garden", error)
                logger.error("failed-to-destroy-container", error)
                raise
            self._release(container.guid)

    def _add(self, record: Container) -> None:
        self._records[record.guid] = record
        self.revision += 1

    def _release(self, guid: str) -> None:
        del self._records[guid], self._nodes[guid]
        self.revision += 1
        self.ledger.release(guid)
        self._delete_locks.pop(guid, None)
        if gone := self._gone.pop(guid, None):
            gone.set()
        if self.on_release:
            self.on_release()

    @contextmanager
    def _operation(self, verb: str, guid: str, logger: Logger) -> Iterator[Node]:
        """Opens Diego's log sessions for a request about one container, and gives its node."""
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
        if node := container and self._current_node(container):
            return node
        raise UnknownContainerError

    def _current_node(self, container: Container) -> Node | None:
        """The record's node. None if it was deleted, even if its guid is in use again."""
        guid = container.guid
        if self._records.get(guid) is not container:
            return None
        if guid not in self._nodes:
            self._nodes[guid] = self._new_node(container, app_log=self._new_app_log(container))
        return self._nodes[guid]

    def _changed(self, container: Container, announce: bool) -> None:
        self.revision += 1
        container.listed = None
        # Whoever deletes a container has already settled its fate with the BBS.
        if announce and self._subscriber and not (container.deleting or container.tentative):
            self._subscriber(container)
