"""What the containers of one cell share."""

import asyncio
import random

from rep.backends.protocol import Backend
from rep.base.shared import SharedWork
from rep.executor.app_log import OutputSink
from rep.executor.registry import Registry
from rep.executor.runtime import Runtime
from rep.executor.timings import PHASES, Histogram
from rep.executor.transfers.protocol import Transfers
from rep.model.config import Config
from rep.store.protocol import Store


class Facilities:
    def __init__(
        self,
        *,
        config: Config,
        backend: Backend,
        transfers: Transfers,
        output: OutputSink,
        store: Store,
        registry: Registry,
        rng: random.Random,
        shared_checks: SharedWork | None = None,
    ) -> None:
        self.config = config
        self.backend = backend
        self.transfers = transfers
        self.output = output
        self.store = store
        self.rng = rng
        self.shared_checks = shared_checks
        self.runtime = Runtime(backend)
        self.registry = registry
        self.timings = {phase: Histogram() for phase in PHASES}
        self.revision = 0
        """Grows whenever a container's record changes, comes or goes."""
        self.downloads = asyncio.Semaphore(config.max_concurrent_downloads)
        self.checks = asyncio.Semaphore(config.healthcheck_work_pool_size)
        self.creates = asyncio.Semaphore(config.create_work_pool_size)
        self.deletes = asyncio.Semaphore(config.delete_work_pool_size)
        self.reads = asyncio.Semaphore(config.read_work_pool_size)
