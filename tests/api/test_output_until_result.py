"""`/api/output?until_result`, with which `rep run` need not wait for a container's removal."""

import asyncio

import pytest

from rep.backends.sim.backend import SimBackend
from tests.support.cluster import desired_task
from tests.support.work import sim

OUTPUT = "/api/output/t?follow=1&until_result=1&verbose=1"


@pytest.fixture
async def removals(api, monkeypatch):
    """No container is removed until this event is set."""
    allowed, destroy = asyncio.Event(), SimBackend.destroy

    async def held(backend, handle):
        await allowed.wait()
        await destroy(backend, handle)

    monkeypatch.setattr(SimBackend, "destroy", held)
    yield allowed
    allowed.set()


@pytest.mark.parametrize("status", [0, 3])
async def test_it_ends_before_the_container_is_gone(api, removals, status):
    async with api.http.get(f"{api.url}{OUTPUT}&expect=1") as early:
        await api.call("POST", "/api/tasks", desired_task("t", sim(status, says="hello\n")))
        texts = await early.text(), await api.get(OUTPUT)
    for text in texts:
        assert f"hello\nExit status {status}\n" in text


async def test_a_cancelled_task_is_followed_while_it_stops(api):
    await api.call("POST", "/api/tasks", desired_task("t", sim(says="hello\n", hold=True)))
    async with api.http.get(api.url + OUTPUT) as reply:
        await reply.content.readuntil(b"hello\n")
        await api.call("POST", "/api/tasks/t/cancel")
        assert "successfully destroyed container" in await reply.text()
