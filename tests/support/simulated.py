"""A whole cell on the sim backend, with no socket, so that it can run in virtual time."""

import asyncio
import json
import random
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace

from rep.agent.standalone import open_standalone
from rep.agent.worlds import simulated_world
from rep.config.settings import load_config
from rep.model import gojson
from rep.model.auction import Work
from tests.support.logs import CapturedLog
from tests.support.waiting import eventually
from tests.support.work import work


def make_config(**settings):
    return load_config(None, environ={}, flags=settings, warn=print)


def loop_clock():
    return round((1_800_000_000 + asyncio.get_running_loop().time()) * 1e9)


class Simulated:
    def __init__(self, standalone, log):
        self.standalone = standalone
        self.cell = standalone.cell
        self.executor = standalone.cell.executor
        self.bbs = standalone.plane.bbs
        self.backend = standalone.backend
        self.log = log

    async def post(self, *items):
        body = gojson.decode(json.dumps(work(*items)).encode(), Work)
        counts = {"lrp-starts": len(body.lrps), "tasks": len(body.tasks)}
        counts["cell-id"] = self.cell.config.cell_id
        logger = self._request("POST", "/work").session("auction-perform-work")
        return await self.cell.perform(body, logger.session("auction-work", counts))

    def state(self):
        logger = self._request("GET", "/state").session("auction-fetch-state")
        return self.cell.state(logger.session("auction-state"))

    def cancel(self, guid):
        logger = self._request("POST", f"/v1/tasks/{guid}/cancel")
        self.cell.cancel_task(guid, logger.session("cancel-task", {"instance-guid": guid}))

    def stop(self, guid):
        self.executor.stop(guid, self._instance_request("stop", guid))

    def update(self, guid, update):
        self.executor.update(guid, update, self._instance_request("update", guid))

    def _instance_request(self, verb, guid):
        keys = {"process-guid": self.executor.find(guid).item.process_guid, "instance-guid": guid}
        return self._request("POST", "/v1/lrps").session(f"handling-{verb}-lrp-instance", keys)

    def _request(self, method, path):
        """The session that the route would open."""
        return self.log.logger.session("request", {"method": method, "request": path})

    async def run(self, item):
        """Posts a task and gives its final record."""
        assert await self.post(item) == Work()
        return await self.task_is(item["TaskGuid"], "Completed")

    async def task_is(self, guid, state):
        await self.until(lambda: self.bbs.tasks[guid].state == state)
        return self.bbs.tasks[guid]

    async def lrp_is(self, guid, state, index=0):
        await self.until(lambda: self.bbs.actuals[guid][index].state == state)
        return self.bbs.actuals[guid][index]

    async def empty(self):
        ledger = self.executor.ledger
        await self.until(lambda: ledger.available == ledger.total)

    async def until(self, probe):
        return await eventually(probe, timeout_s=900, interval_s=0.05)

    async def output(self, guid, *, verbose=False):
        chunks = self.standalone.plane.output.find(guid).read(verbose=verbose, follow=False)
        return b"".join([chunk async for chunk in chunks]).decode()


@asynccontextmanager
async def simulated_cell(
    *, transfers=None, machine=None, store=None, seed=0, wants_names=False, agent=None, **settings
):
    config = make_config(backend="sim", **settings)
    log = CapturedLog(vocabulary=config.vocabulary)
    world = simulated_world(
        config,
        clock=loop_clock,
        rng=random.Random(seed),
        machine=machine,
        store=store,
        loggregator=agent,
    )
    world = replace(world, wants_names=wants_names)
    if transfers:
        world = replace(world, open_transfers=lambda _: nullcontext(transfers))
    async with open_standalone(
        config, world, rep_url="http://cell.test", logger=log.logger
    ) as standalone:
        yield Simulated(standalone, log)
    log.assert_conforms()


def failing(target, name, error, *, times=None):
    """Makes an async method raise, for `times` calls or until the returned function is called."""
    original = getattr(target, name)
    calls = 0

    async def fail(*args, **kwargs):
        nonlocal calls
        calls += 1
        if times is not None and calls > times:
            return await original(*args, **kwargs)
        raise error

    setattr(target, name, fail)
    return lambda: setattr(target, name, original)
