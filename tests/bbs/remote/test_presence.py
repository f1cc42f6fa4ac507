import asyncio
from contextlib import asynccontextmanager

import pytest

from rep.base.clock import monotonic_s
from rep.base.virtual import VirtualLoop
from rep.bbs.remote.locket import LocketError, Resource
from rep.bbs.remote.presence import Presence
from rep.model.presence import CellCapacity, CellPresence, Provider
from tests.support.waiting import eventually

CELL = CellPresence(
    cell_id="cell",
    rep_address="http://10.0.0.1:1800",
    zone="z1",
    capacity=CellCapacity(1, 2, 3),
    rootfs_provider_list=(Provider("docker"),),
    rep_url="https://cell.internal:1801",
)
THEIRS = {"key": "cell", "owner": "them", "type_code": 2}


def new_presence(locket, log, *, ttl_s=60, retry_s=0.01):
    return Presence(locket, CELL, owner="me", ttl_s=ttl_s, retry_s=retry_s, logger=log.logger)


def events(log):
    return [message.removeprefix("rep.locket-lock.") for message in log.messages]


@asynccontextmanager
async def maintained(presence):
    await presence.acquire()
    async with asyncio.TaskGroup() as group:
        renewing = group.create_task(presence.maintain())
        yield presence
        renewing.cancel()


async def test_the_bbs_lists_a_cell_until_it_releases_its_presence(diego, bbs, locket, log):
    async with maintained(new_presence(locket, log)) as presence:
        await eventually(lambda: len(diego.locket.calls) > 2)
        assert await bbs.cells() == [CELL]
    assert presence.held
    await presence.release()
    assert (presence.held, await bbs.cells()) == (False, [])
    assert events(log) == ["started", "acquired-lock", "signalled", "released-lock", "completed"]


async def test_acquiring_waits_out_an_outage_and_another_owner(diego, locket, log):
    diego.locket.hold(THEIRS, 600)
    diego.locket.go_down()
    acquiring = asyncio.create_task(new_presence(locket, log).acquire())
    await eventually(lambda: log.find("failed-to-acquire-lock"))
    diego.locket.come_back()
    await eventually(lambda: len(diego.locket.calls) > 4)
    diego.locket.expire("cell")
    await acquiring
    assert events(log) == ["started", *["failed-to-acquire-lock"] * 2, "acquired-lock"]
    assert log.records[2]["data"]["lock-owner"] == "them"


async def test_acquiring_can_be_cancelled_in_the_middle_of_a_call(diego, locket, log):
    await locket.lock(Resource(key="other", owner="me", type="presence", type_code=2), 15)
    diego.locket.hang()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(new_presence(locket, log).acquire(), 0.05)
    assert events(log) == ["started"]


async def test_a_lost_presence_is_taken_again(diego, locket, log):
    async with maintained(new_presence(locket, log)) as presence:
        diego.locket.go_down()
        await eventually(lambda: not presence.held)
        diego.locket.expire("cell")
        diego.locket.come_back()
        await eventually(lambda: presence.held)
    assert diego.locket.cells == {"cell": CELL}
    assert events(log) == ["started", "acquired-lock", "lost-lock", "acquired-lock"]


async def test_a_hung_connection_is_replaced(diego, locket, log):
    async with maintained(new_presence(locket, log, ttl_s=2)):
        diego.locket.hang()
        await eventually(lambda: events(log)[-2:] == ["lost-lock", "acquired-lock"], timeout_s=20)


async def test_a_failed_release_is_logged(diego, locket, log):
    diego.locket.go_down()
    await new_presence(locket, log).release()
    assert events(log) == ["signalled", "failed-to-release-lock", "completed"]


class TroubledLocket:
    """Answers the first call, hangs on the second, and fails the next three."""

    def __init__(self):
        self.times_s = []

    async def lock(self, resource, ttl_s, *, request_id):
        self.times_s.append(monotonic_s())
        if len(self.times_s) == 2:
            await asyncio.Event().wait()
        if 2 < len(self.times_s) < 6:
            raise LocketError("down")


def test_a_hung_renewal_is_retried_within_the_ttl_and_an_outage_is_logged_once(log):
    locket = TroubledLocket()

    async def run():
        async with maintained(new_presence(locket, log, ttl_s=15, retry_s=5)):
            await asyncio.sleep(30)

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(run())
    assert locket.times_s == [0, 5, 12.5, 17.5, 22.5, 27.5]
    assert events(log) == ["started", "acquired-lock", "lost-lock", "acquired-lock"]
