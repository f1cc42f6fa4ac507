"""Host ports, affinities and global services, on simulated cells."""

import asyncio

import pytest
from msgspec.structs import replace

from rep.bbs.errors import InvalidRequestError
from rep.model.definitions import Network
from rep.model.records import PortMapping
from rep.model.validation import InvalidDefinitionError
from tests.support import work
from tests.support.placing import lrp, placing, task, virtual
from tests.support.simulated import simulated_cell

WEB = {"host_ports": "80,443,5000,5001,5002,8081", "affinity:container_label_soft": "unit=web-1"}
CLASH = "found no compatible cell: host port 80/tcp held by proxy/0 on cell-0 (1 of 1 cells)"


async def clash(cluster, held="80/tcp"):
    await cluster.desire(lrp("proxy", rules={"host_ports": held}))
    await cluster.desire(lrp("web", rules=WEB))


@virtual
async def test_a_port_clash_names_its_holder_and_causes_no_churn():
    async with placing("cell-0") as cluster:
        await clash(cluster)
        [record] = cluster.bbs.actual_lrps(process_guid="web")
        await asyncio.sleep(100)
        assert cluster.bbs.actual_lrps(process_guid="web") == [record]
        assert (record.state, record.placement_error) == ("UNCLAIMED", CLASH)
        assert cluster.containers() == 1
        [line] = cluster.log.find("failed-to-place")
        assert line["data"]["error"] == cluster.auctioneer.reason("web") == CLASH
        found = await cluster.explain("web")
        assert found.summary == (
            "web/0 is not placed after 4 attempts.",
            "Cause: host port 80/tcp held by proxy/0 on cell-0 (1 of 1 cells).",
            "Not the cause: label.unit=web-1 is unmet, but a soft rule never blocks.",
            "Nearest miss: cell-0, which fails only host_port (wanted 80/tcp, found held).",
            "To fix: remove proxy, give web a host port other than 80/tcp, or add a cell.",
        )
        assert found.first_failed_at < found.decided_at
        assert [(c.name, c.hard, c.holder) for c in found.cells[0].checks if not c.passed] == [
            ("host_port", True, "proxy/0 on cell-0"),
            ("container_label_soft", False, ""),
        ]


@pytest.mark.parametrize("cure", ["remove", "add"])
@virtual
async def test_waiting_work_is_placed_as_soon_as_room_appears(cure):
    async with placing("cell-0") as cluster:
        await clash(cluster)
        if cure == "remove":
            cluster.bbs.remove_lrp("proxy")
        else:
            await cluster.add_cell("cell-1")
        await asyncio.sleep(1)
        assert cluster.running("web") == ["cell-0" if cure == "remove" else "cell-1"]
        found = await cluster.explain("web")
        assert (found.placed, found.attempts, found.unplaced) == (True, 2, 0)
        assert cluster.auctioneer.reason("web") == ""


@virtual
async def test_udp_does_not_clash_with_tcp():
    async with placing("cell-0") as cluster:
        await clash(cluster, "80/udp")
        assert cluster.running("web") == ["cell-0"]


@virtual
async def test_reservations_in_the_same_auction_hold_ports():
    async with placing("a", "b") as cluster:
        await cluster.desire(lrp("web", 3, {"host_ports": "80"}))
        assert cluster.running("web") == ["a", "b"]
        assert cluster.error("web", 2) == (
            "found no compatible cell: host port 80/tcp held by web/0 on a, web/1 on b"
            " (2 of 2 cells)"
        )


@virtual
async def test_host_labels_are_hard_soft_or_negated():
    async with placing("b") as cluster:
        await cluster.add_cell("a", "disk=ssd")
        await cluster.desire(lrp("hog", 1, {"affinity:host_label": "disk=ssd"}, memory_mb=1024))
        forms = {"hard": "", "soft": "_soft", "not": "_ne"}
        await cluster.desire(
            *(lrp(guid, 1, {f"affinity:host_label{s}": "disk=ssd"}) for guid, s in forms.items())
        )
        assert [cluster.running(guid) for guid in forms] == [[], ["b"], ["b"]]
        assert cluster.error("hard") == (
            "found no compatible cell: host label disk=ssd missing (1 of 2 cells);"
            " under 64 MB of memory free (1 of 2 cells)"
        )
        assert (await cluster.explain("hard")).nearest_miss == "a"


@virtual
async def test_a_cells_zone_is_a_label_unless_a_tag_names_another():
    async with placing("a") as cluster:
        await cluster.add_cell("b", "zone=own", zone="z2")
        await cluster.add_cell("c", zone="z2")
        await cluster.desire(lrp("web", 2, {"affinity:host_label": "zone=z2"}))
        assert cluster.running("web") == ["c", "c"]
        assert (await cluster.explain("web")).summary[2] == (
            "No other cell could take it; a: host label zone=z2 missing."
        )


@pytest.mark.parametrize(("disk_mb", "second"), [(1000, "1000.401"), (10_000, "by 4e-07")])
@virtual
async def test_the_digits_that_decide_are_shown(disk_mb, second):
    async with placing() as cluster:
        await cluster.add_cell("a", disk_mb=1024 if disk_mb == 1000 else disk_mb + 1)
        await cluster.add_cell("b", disk_mb=disk_mb)
        await cluster.desire(lrp("web", 3))
        summary = (await cluster.explain("web")).summary
        assert summary[2] == f"Next best: b, with a higher score ({second})."


@pytest.mark.parametrize(("suffix", "placed"), [("_ne", 3), ("_soft_ne", 4)])
@virtual
async def test_instances_can_shun_their_own_label(suffix, placed):
    async with placing("a", "b", "c") as cluster:
        rules = {"label.app": "web", f"affinity:container_label{suffix}": "app=web"}
        await cluster.desire(lrp("web", 4, rules))
        assert len(cluster.running("web")) == placed
        assert set(cluster.running("web")) == {"a", "b", "c"}


@virtual
async def test_a_global_service_follows_its_cells():
    async with placing("plain") as cluster:
        await cluster.add_cell("a", "log=yes")
        await cluster.add_cell("b", "log=yes")
        agent = lrp("agent", 1, {"global": "true", "affinity:host_label": "log=yes"})
        await cluster.desire(agent)
        assert sorted(cluster.running("agent")) == ["a", "b"]
        await cluster.add_cell("c", "log=yes")
        await asyncio.sleep(1)
        assert sorted(cluster.running("agent")) == ["a", "b", "c"]

        records = cluster.bbs.actual_lrps()
        cluster.bbs.redefine_lrp(agent)
        cluster.cells.silent.add("b")
        await asyncio.sleep(40)
        assert cluster.bbs.actual_lrps() == records
        cluster.cells.silent.clear()

        cluster.cells.all["a"].evacuate()
        cluster.auctioneer.room_appeared()
        await asyncio.sleep(25)
        assert sorted(cluster.running("agent")) == ["b", "c"]
        assert cluster.containers() == 2


@pytest.mark.parametrize("how", ["evacuates", "vanishes"])
@virtual
async def test_a_cell_that_leaves_disturbs_no_other_instance_of_a_global_service(how):
    async with placing("a", "b", "c", "d") as cluster:
        bbs = cluster.bbs
        await cluster.desire(lrp("agent", 1, {"global": "true"}))

        def where():
            return {each.index: each.cell_id for each in bbs.actual_lrps() if each.serving}

        stayers = [each for each in bbs.actual_lrps() if each.cell_id in "bd"]
        for cell_id in "ac":
            if how == "evacuates":
                cluster.cells.all[cell_id].evacuate()
            else:
                cluster.cells.silent.add(cell_id)
                bbs.remove_cell(cell_id)
            cluster.auctioneer.room_appeared()
            await asyncio.sleep(15)
        assert (bbs.desired["agent"].instances, bbs.actual_lrps()) == (2, stayers)
        assert cluster.log.find("failed-to-place") == []

        await cluster.add_cell("e")
        await asyncio.sleep(3)
        assert where() == {0: "e", 1: "b", 3: "d"}
        bbs.restart_lrp("agent")
        await asyncio.sleep(20)
        assert (where(), bbs.outdated("agent")) == ({0: "e", 1: "b", 3: "d"}, [])
        bbs.redefine_lrp(lrp("agent", 3))
        await asyncio.sleep(20)
        assert sorted(each.index for each in bbs.actual_lrps()) == sorted(where()) == [0, 1, 2]


@virtual
async def test_a_global_service_costs_no_state_call_when_other_work_ends():
    async with placing("a") as cluster:
        jobs = [task(f"t{n}", action=work.sim(0, after=f"{5 + n}s")) for n in range(5)]
        await cluster.desire(lrp("agent", 1, {"global": "true"}), *jobs)
        state_calls = cluster.cells.state_calls
        await asyncio.sleep(15)
        assert (cluster.containers(), cluster.cells.state_calls) == (1, state_calls)


@virtual
async def test_a_global_service_with_no_cell_says_why():
    async with placing("a") as cluster:
        await cluster.desire(lrp("agent", 1, {"global": "true", "affinity:host_label": "log=yes"}))
        assert cluster.bbs.desired["agent"].instances == 0
        found = await cluster.explain("agent")
        assert not found.placed
        assert found.summary[1] == "Cause: host label log=yes missing (1 of 1 cells)."


@pytest.mark.parametrize("together", [True, False])
@virtual
async def test_work_joins_a_container_that_is_placed_after_it(together):
    async with placing("a") as cluster:
        await cluster.add_cell("b", "db=yes")
        web = lrp("web", 1, {"affinity:container": "db"}, memory_mb=512)
        db = lrp("db", 1, {"affinity:host_label": "db=yes"})
        for batch in [[web, db]] if together else [[web], [db]]:
            await cluster.desire(*batch)
        assert cluster.running("web") == ["b"]
        assert len(cluster.log.find("failed-to-place")) == (0 if together else 1)


@virtual
async def test_tasks_have_labels_and_rules():
    async with placing("a", "b") as cluster:
        await cluster.desire(task("first", {"label.kind": "batch"}))
        await cluster.desire(task("second", {"affinity:container_label": "kind=batch"}))
        await cluster.desire(task("third", {"affinity:container_ne": "first"}))
        assert [each.cell_id for each in cluster.bbs.tasks.values()] == ["a", "a", "b"]


@virtual
async def test_cattles_prefix_is_accepted():
    async with placing("a") as cluster:
        await cluster.add_cell("b", "disk=ssd")
        network = Network({"io.rancher.scheduler.affinity:host_label": "disk=ssd"})
        await cluster.desire(replace(lrp("web"), network=network))
        assert cluster.running("web") == ["b"]


@virtual
async def test_cells_on_one_address_share_its_ports():
    async with placing("a", "b", address_of=lambda _: "127.0.0.1") as cluster:
        await cluster.desire(lrp("web", 2, {"host_ports": "80"}))
        assert cluster.error("web", 1).endswith("held by web/0 on a (2 of 2 cells)")
        assert (await cluster.explain("web")).remedy == (
            "scale web down to 1, or take the host port 80/tcp off web:"
            " every cell on 127.0.0.1 shares its ports"
        )


@virtual
async def test_an_instance_with_a_port_is_replaced_in_place_with_no_failure():
    async with placing("a") as cluster:
        await cluster.desire(lrp("web", 1, {"host_ports": "80"}))
        before = cluster.bbs.actuals["web"][0].instance_guid
        cluster.bbs.restart_lrp("web")
        await asyncio.sleep(2)
        assert cluster.running("web") == ["a"]
        assert cluster.bbs.actuals["web"][0].instance_guid != before
        assert cluster.log.find("failed-to-place") == []


@virtual
async def test_a_container_holds_its_ports_until_it_has_gone():
    async with placing("a") as cluster:
        await cluster.desire(lrp("proxy", 1, {"host_ports": "80"}))
        cluster.bbs.remove_lrp("proxy")
        [found] = await cluster.auctioneer.plan([lrp("web", 1, {"host_ports": "80"})])
        assert cluster.containers() == 1
        assert "held by proxy/0 on a" in found.placement_error


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"host_ports": "70000:80"}, "placement.host_ports .port 70000 is not from 1 to 65535"),
        ({"globl": "true"}, 'placement.globl .unknown placement key; did you mean "global"'),
        ({"affinity:host_label": "ssd"}, 'placement.affinity:host_label ."ssd" is not KEY=VALUE'),
    ],
)
@virtual
async def test_a_malformed_rule_is_refused_at_desire_time(rules, message):
    async with placing("a") as cluster:
        with pytest.raises(InvalidRequestError, match=message):
            await cluster.desire(lrp("web", 1, rules))
        assert cluster.bbs.desired == {}


@virtual
async def test_the_cell_publishes_a_fixed_port_and_checks_it_again():
    async with simulated_cell() as cell:
        fixed = {"ports": [8080], "network": {"properties": {"placement.host_ports": "80:8080"}}}
        await cell.post(work.lrp("proxy", work.sim(hold=True), **fixed))
        assert (await cell.lrp_is("proxy", "RUNNING")).ports == (PortMapping(8080, 80),)
        await cell.post(work.lrp("web", work.sim(hold=True), **fixed))
        assert (
            "host port 80/tcp is already in use"
            in (await cell.lrp_is("web", "CRASHED")).crash_reason
        )
        with pytest.raises(InvalidDefinitionError, match="container port 8080 is not in ports"):
            await cell.post(work.lrp("bad", work.sim(), **fixed | {"ports": []}))


@virtual
async def test_a_malformed_port_from_a_bbs_that_does_not_check_is_a_crash_reason():
    async with simulated_cell() as cell:

        async def unchecked(guid):
            return lrp(guid, 1, {"host_ports": "70000:80", "unknown": "to the cell"})

        cell.bbs.desired_lrp = unchecked
        await cell.post(work.lrp("web"))
        assert "port 70000 is not from" in (await cell.lrp_is("web", "CRASHED")).crash_reason
