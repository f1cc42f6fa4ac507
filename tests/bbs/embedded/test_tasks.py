"""Tasks under an auctioneer: rejections, cancellation, lost cells and callbacks."""

import json

import pytest
from aiohttp import web

from rep.bbs import errors
from rep.bbs.embedded import events
from rep.bbs.embedded.callbacks import CallbackError
from rep.bbs.embedded.http_callbacks import HTTPCallbacks
from tests.bbs.embedded.harness import Stage, task
from tests.support.waiting import eventually


async def test_the_fourth_round_of_rejections_fails_a_task(stage, bbs):
    bbs.desire_task(task())
    for _ in range(4):
        assert (stage.take("auctions"), bbs.tasks["t"].state) == (["t"], "Pending")
        await bbs.reject_task("t", "no room")
        if not bbs.tasks["t"].failed:
            await bbs.reject_task("t", "no room")  # More auctions do not use up its retries.
        await stage.after(30)
    assert (bbs.tasks["t"].failure_reason, stage.auctions) == ("no room", [])


async def test_a_cancelled_task_is_stopped_on_its_cell_and_deleted_in_two_steps(stage, bbs):
    bbs.desire_task(task())
    await bbs.start_task("t", "b")
    bbs.cancel_task("t")
    await stage.idle()
    assert (stage.cancelled, bbs.tasks["t"].failure_reason) == ([("b", "t")], "task was cancelled")
    with pytest.raises(errors.InvalidStateTransitionError):
        bbs.delete_task("t")
    bbs.resolving_task("t")
    bbs.delete_task("t")
    assert not bbs.tasks


async def test_a_task_fails_with_its_cell(stage, bbs):
    bbs.desire_task(task())
    await bbs.start_task("t", "a")
    bbs.remove_cell("a")
    await stage.idle()
    assert bbs.tasks["t"].failure_reason == "cell disappeared before completion"


class Owner:
    def __init__(self, *answers):
        self.answers = list(answers)

    async def post(self, url, body):
        answer = self.answers.pop(0)
        if isinstance(answer, Exception):
            raise answer
        return answer


async def finish(bbs, url="http://owner", **fields):
    bbs.desire_task(task(completion_callback_url=url, **fields))
    await bbs.start_task("t", "a")
    await bbs.complete_task("t", "a", result="42")


@pytest.mark.parametrize("answers", [(200,), (500,), (503, TimeoutError(), 404)])
async def test_any_answer_but_try_again_deletes_the_task(answers):
    owner = Owner(*answers)
    async with Stage(callbacks=owner).running() as stage:
        await finish(stage.bbs)
        await stage.idle()
        assert (owner.answers, stage.bbs.tasks) == ([], {})


@pytest.mark.parametrize("answers", [(503, 504, 503), (CallbackError("refused"),)])
async def test_convergence_repeats_a_callback_that_was_not_heard(answers):
    owner = Owner(*answers, 200)
    async with Stage(callbacks=owner).running() as stage:
        await finish(stage.bbs)
        await stage.idle()
        await stage.after(29)
        assert (owner.answers, stage.bbs.tasks["t"].state) == ([200], "Resolving")
        await stage.after(1)
        assert (owner.answers, stage.bbs.tasks) == ([], {})


async def test_a_callback_that_was_owed_at_a_restart_is_posted_as_diegos_json(aiohttp_server):
    heard = []

    async def hear(request):
        heard.append(json.loads(await request.read()))
        return web.Response()

    app = web.Application()
    app.router.add_post("/done", hear)
    server, before = await aiohttp_server(app), Stage()
    await finish(before.bbs, str(server.make_url("/done")), annotation="mine")
    async with before.restarted(callbacks=HTTPCallbacks()).running() as stage:
        await eventually(lambda: not stage.bbs.tasks)
    outcome = {"failed": False, "failure_reason": "", "result": "42", "annotation": "mine"}
    assert heard == [{"task_guid": "t", "created_at": before.now_ns, **outcome}]


async def test_a_subscriber_is_dropped_once_it_is_too_many_bytes_behind(bbs, monkeypatch):
    monkeypatch.setattr(events, "MAX_BYTES_BEHIND", 25_000)
    with bbs.subscribe() as subscription:
        for guid in "abcde":
            bbs.desire_task(task(guid, annotation="x" * 10_000))
        assert (len(subscription.take_waiting()), subscription.dropped) == (3, True)


async def test_a_callbacks_error_quotes_no_cookie(aiohttp_raw_server):
    async def answer(_request):
        return web.Response(headers={"Set-Cookie": "secret" * 2000})

    server = await aiohttp_raw_server(answer)
    with pytest.raises(CallbackError, match=r"^the reply's headers are malformed or too large$"):
        await HTTPCallbacks().post(str(server.make_url("/")), b"{}")
