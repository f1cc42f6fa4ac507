"""When an instance has its names, on the simulator and in virtual time."""

import asyncio
from contextlib import asynccontextmanager
from unittest import mock

import pytest

from rep.backends.protocol import BackendError, BackendUnavailableError, Signal
from rep.backends.sim.container import SimContainer, SimProcess
from rep.model.auction import LRPUpdate
from rep.model.names import names_of
from rep.model.records import InternalRoute
from tests.executor.test_checks import LIVE, READY, checked, probed_cell, tcp
from tests.support.simulated import simulated_cell
from tests.support.work import lrp, sim

pytestmark = pytest.mark.looptime

WEB = ("web", "web.apps.internal")


@asynccontextmanager
async def slow_changes(errors=()):
    """Makes each change take a second. Gives the names of each, and whether the app then ran."""
    set_names, changes, errors = SimContainer.set_names, [], list(errors)

    async def slowly(container, names):
        await asyncio.sleep(1)
        if errors:
            raise errors.pop(0)
        await set_names(container, names)
        changes.append((tuple(names), container.running_action() is not None))

    with mock.patch.object(SimContainer, "set_names", slowly):
        yield changes


@pytest.mark.parametrize(
    ("guid", "hostnames", "names"),
    [
        ("Web", [], WEB),
        ("web", ["DB.apps.internal.", "web.apps.internal"], (*WEB, "db", "db.apps.internal")),
        ("web", ["a.b.apps.internal", "db.example"], (*WEB, "a.b.apps.internal", "db.example")),
        ("w" * 64, ["", "a b", "*.apps.internal", "é.apps.internal", "a..b"], ()),
    ],
)
def test_names(guid, hostnames, names):
    assert names_of(guid, map(InternalRoute, hostnames)) == names


async def test_names_come_before_the_report_and_go_before_the_signal():
    async with slow_changes() as changes, simulated_cell(wants_names=True) as cell:
        await cell.post(lrp("web", sim()))
        guid = (await cell.lrp_is("web", "RUNNING")).instance_guid
        assert changes == [(WEB, True)]
        cell.update(guid, LRPUpdate(internal_routes=(InternalRoute("shop.example"),)))
        cell.stop(guid)
        await cell.until(lambda: cell.executor.find(guid) is None)
        assert changes[-1] == ((), True)


async def test_names_follow_the_checks_and_the_routes():
    passing = {LIVE}
    async with (
        slow_changes() as changes,
        probed_cell(lambda port, _: port in passing, wants_names=True) as cell,
    ):

        def routable():
            return cell.bbs.actuals["web"][0].routable.routable

        await cell.post(checked(tcp(), ready=[tcp(READY)]))
        guid = (await cell.lrp_is("web", "RUNNING")).instance_guid
        assert changes == []
        passing.add(READY)
        await cell.until(routable)
        assert changes == [(WEB, True)]

        cell.update(guid, LRPUpdate(internal_routes=(InternalRoute("shop.example"),)))
        await cell.until(lambda: changes[-1][0] == (*WEB, "shop.example"))
        passing.remove(READY)
        await cell.until(lambda: not routable())
        await cell.until(lambda: changes[-1] == ((), True))
        assert len(changes) == 3


async def test_an_unhealthy_instance_loses_its_names_while_it_is_still_stopping(monkeypatch):
    signal = SimProcess.signal

    async def deaf_to_term(process, number):
        if number != Signal.TERM:
            await signal(process, number)

    monkeypatch.setattr(SimProcess, "signal", deaf_to_term)
    async with (
        slow_changes() as changes,
        probed_cell(lambda _, age_s: age_s < 5, wants_names=True) as cell,
    ):
        await cell.post(lrp("web", sim(), check_definition={"checks": [tcp()]}))
        await cell.until(lambda: len(changes) == 2)
        assert changes == [(WEB, True), ((), True)]


async def test_a_failed_change_is_told_once_and_tried_again():
    errors = [BackendUnavailableError("away"), BackendError("no subnet"), BackendError("no subnet")]
    async with slow_changes(errors) as changes, simulated_cell(wants_names=True) as cell:
        await cell.post(lrp("web", sim()))
        await cell.lrp_is("web", "RUNNING")
        assert changes == []
        await cell.until(lambda: changes == [(WEB, True)])
        assert (await cell.output("web", verbose=True)).count("names failed: no subnet") == 1
