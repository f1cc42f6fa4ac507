"""What instances share, what each has to itself, and how much one keeps alive."""

import asyncio
import gc
import weakref

import pytest

from rep.cell import run_request
from rep.executor.environment import Environment
from rep.executor.steps.errors import StoppedError
from rep.executor.steps.stop import Stop
from rep.lager import Level
from rep.model import gojson
from rep.model.auction import LRPItem
from rep.model.definitions import DesiredLRP
from tests.support.simulated import simulated_cell
from tests.support.work import env, lrp, sh

pytestmark = pytest.mark.looptime


def desired(**fields):
    return gojson.convert({"action": sh("true"), **fields}, DesiredLRP)


def test_instances_share_a_request_for_as_long_as_their_definition_lives():
    definition = desired(log_guid="one")
    first, second = (run_request.for_lrp(definition, LRPItem(index=n)) for n in range(2))
    assert first is second
    reference = weakref.ref(definition)
    del definition
    assert reference() is None
    # The next one is likely to have the same address.
    assert run_request.for_lrp(desired(log_guid="two"), LRPItem()).log_guid == "two"


def test_each_instance_has_its_own_dynamic_tags():
    definition = desired(metric_tags={"app": {"static": "a"}, "n": {"dynamic": "INDEX"}})
    tags = [run_request.metric_tags(definition, LRPItem(index=n)) for n in range(2)]
    assert tags == [{"app": "a", "n": "0"}, {"app": "a", "n": "1"}]


async def test_a_process_has_its_instances_variables_under_the_definitions():
    action = sh("true", env=env(B="action", CF_INSTANCE_IP="action"))
    shared = env(A="lrp", B="lrp", INSTANCE_INDEX="lrp")
    async with simulated_cell() as cell:
        await cell.post(*(lrp("web", action, index=n, env=shared) for n in range(2)))
        for index in range(2):
            guid = (await cell.lrp_is("web", "RUNNING", index)).instance_guid
            record = cell.executor.find(guid)
            view = Environment(record, record.network, record.request.action.run)
            assert {**view} == {
                "A": "lrp",
                "B": "action",
                "INSTANCE_GUID": guid,
                "INSTANCE_INDEX": "lrp",
                "CF_INSTANCE_GUID": guid,
                "CF_INSTANCE_INDEX": str(index),
                "CF_INSTANCE_IP": "127.0.0.1",
                "CF_INSTANCE_INTERNAL_IP": record.network.container_address,
                "CF_INSTANCE_PORT": "",
                "CF_INSTANCE_ADDR": "",
                "CF_INSTANCE_PORTS": "[]",
            }
            assert (len(view), "C" in view, view.get("INSTANCE_C")) == (11, False, None)


async def test_a_running_instance_keeps_few_objects_alive():
    async with simulated_cell(memory_mb="65536", disk_mb="65536") as cell:

        async def objects_with(indexes):
            await cell.post(*(lrp("web", sh("true"), index=n) for n in indexes))
            await asyncio.sleep(1)
            await cell.lrp_is("web", "RUNNING", indexes[-1])
            gc.collect()
            return len(gc.get_objects())

        cell.cell.logger.level = Level.ERROR
        before = await objects_with(range(10))
        assert (await objects_with(range(10, 110)) - before) / 100 < 40


async def test_a_stop_interrupts_only_the_body_and_hides_no_cancellation():
    async def wait(stop, seconds):
        async with stop.interrupts():
            await asyncio.sleep(seconds)
        await asyncio.sleep(1)

    stop = Stop()
    late, stopped, cancelled = (asyncio.create_task(wait(stop, s)) for s in (0, 9, 9))
    await asyncio.sleep(0)
    stop.request()
    asyncio.get_running_loop().call_soon(cancelled.cancel)
    await asyncio.wait([late, stopped, cancelled])
    assert late.result() is None
    assert isinstance(stopped.exception(), StoppedError)
    assert stopped.cancelling() == 0
    assert cancelled.cancelled()
