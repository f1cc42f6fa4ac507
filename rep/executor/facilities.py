"""What the containers of one cell share."""

import asyncio
import random

from rep.backends.protocol import Backend
from rep.executor.app_log import OutputSink
from rep.executor.transfers.protocol import Transfers
from rep.model.config import Config


class Facilities:
    def __init__(
        self,
        *,
        config: Config,
        backend: Backend,
        transfers: Transfers,
        output: OutputSink,
        rng: random.Random,
    ) -> None:
        self.config = config
        self.backend = backend
        self.transfers = transfers
        self.output = output
        self.rng = rng
        self.downloads = asyncio.Semaphore(config.max_concurrent_downloads)
        self.checks = asyncio.Semaphore(config.healthcheck_work_pool_size)
        self.creates = asyncio.Semaphore(config.create_work_pool_size)
        self.deletes = asyncio.Semaphore(config.delete_work_pool_size)
        self.reads = asyncio.Semaphore(config.read_work_pool_size)
