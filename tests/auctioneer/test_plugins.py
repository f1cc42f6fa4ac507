"""Plug-ins, in real worker processes."""

import asyncio
import os
import random
import signal
import sys
import textwrap
import time

import pytest

from rep.auctioneer.plugins.worker import PluginError, Worker
from tests.support.placing import lrp, placing, task, virtual
from tests.support.reference import ROOT
from tests.support.waiting import eventually

SHIPPED = str(ROOT / "config/plugins")
LONG_TIMEOUT = 30
"""A time-out, in seconds, that a loaded machine does not reach."""

CLUSTER = """
import asyncio
from tests.support.placing import lrp, placing
async def main():
    async with placing("a", **{!r}) as cluster:
        await cluster.desire(lrp("web"), wait_s=600)
asyncio.run(main())
"""


@pytest.fixture
def plug(tmp_path):
    """Writes the class `Mine` with one method, and gives the settings that use it."""

    def write(method, body, *, validation="", **settings):
        arguments = "cell_ids, args" if method == "balance" else "cell_ids, work_id, args"
        (tmp_path / "mine.py").write_text(
            f"import os, subprocess, sys, time\nclass Mine:\n"
            f"    properties_validation = {validation!r}\n"
            f"    def do_{method}(self, {arguments}):\n{textwrap.indent(body, ' ' * 8)}\n"
        )
        use = {"name": "Mine", "timeout": LONG_TIMEOUT, **settings}
        uses = {"balancer": use} if method == "balance" else {"plugins": [use]}
        return {"plugin_dir": str(tmp_path), **uses}

    return write


def shipped(name, **settings):
    return {"plugin_dir": SHIPPED, "plugins": [{"name": name, "timeout": LONG_TIMEOUT, **settings}]}


def is_alive(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:  # noqa: PTH123
            return stat.read().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize(("weight", "winner", "a_score"), [(1, "b", 1.2), (0.25, "a", 0.45)])
@virtual
async def test_huge_scores_are_scaled_and_weighted(plug, weight, winner, a_score):
    body = "s = {'a': 9223372010239819775, 'b': 9223372006882279423}\n"
    settings = plug("score", body + "return [(c, s[c]) for c in cell_ids]", weight=weight)
    async with placing("b", **settings) as cluster:
        await cluster.desire(task("t", memory_mb=512, disk_mb=512))
        await cluster.add_cell("a")
        await cluster.desire(lrp("web", memory_mb=256, disk_mb=256))
        assert cluster.running("web") == [winner]
        scores = {cell.cell_id: cell.score for cell in (await cluster.explain("web")).cells}
        assert scores == pytest.approx({"a": a_score, "b": 0.5667}, abs=1e-4)


@pytest.mark.parametrize("on_error", ["block", "skip"])
async def test_a_hanging_filter_is_killed_while_the_cells_answer(plug, tmp_path, on_error):
    pids = tmp_path / "pids"
    body = (
        "child = subprocess.Popen(['sleep', '600'])\n"
        f"print(os.getpid(), child.pid, file=open({str(pids)!r}, 'w'), flush=True)\n"
        "time.sleep(600)"
    )
    settings = plug("filter", body, on_error=on_error)
    del settings["plugins"][0]["timeout"]
    async with placing("a", **settings) as cluster:
        started_s = time.monotonic()
        await cluster.desire(lrp("web"), wait_s=0)
        await eventually(lambda: pids.exists() and pids.read_text().endswith("\n"))
        assert (await cluster.cells.state("a")).lrps == []
        assert cluster.log.find("plugin.failed") == []
        await eventually(lambda: cluster.error("web") or cluster.running("web"))
        assert time.monotonic() - started_s >= 1
        await eventually(lambda: not any(map(is_alive, pids.read_text().split())))
        found = await cluster.explain("web")
        assert [(f.name, f.error) for f in found.plugin_failures] == [
            ("Mine", "timed out after 1s")
        ]
        assert cluster.running("web") == (["a"] if on_error == "skip" else [])
        if on_error == "block":
            assert "plug-in Mine failed: timed out after 1s" in cluster.error("web")


@virtual
async def test_a_printed_answer_is_used_and_stderr_is_logged_with_the_request_id(plug):
    settings = plug("filter", "print('take care', file=sys.stderr)\nprint(['b'])")
    async with placing("a", "b", **settings) as cluster:
        cluster.bbs.desire_lrp(lrp("web"), "trace-7")
        await asyncio.sleep(1)
        assert cluster.running("web") == ["b"]
        assert [line["data"]["line"] for line in cluster.log.find("stderr")] == ["take care"]
        assert {line["data"]["request-id"] for line in cluster.log.records} == {"trace-7"}
        assert (await cluster.explain("web")).request_id == "trace-7"


@pytest.mark.parametrize(
    ("use", "message"),
    [
        ({"args": {"max": "ten"}}, r'plugins\[0\].args.max: "ten" must match \[0-9\]\+'),
        ({"args": {"max": "1 "}}, "args.max"),
        ({"args": {"min": 1}}, "args.min: unknown to Mine, which takes max"),
        ({"name": "Mind"}, 'no plug-in "Mind"; did you mean "Mine"'),
    ],
)
@virtual
async def test_bad_settings_are_refused_by_key(plug, use, message):
    with pytest.raises(PluginError, match=message):
        async with placing(**plug("filter", "return []", validation="max=[0-9]+", **use)):
            pass


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("return [('a', 1)]", "it gave no score for b"),
        ("return [('a', 1), ('b', 2), ('z', 3)]", "it named the cell 'z', which it was not given"),
        ("return [('a', float('nan')), ('b', 2)]", "its score for a is nan"),
        ("return 'b'", "do_score must give (cell id, number) pairs, not 'b'"),
        ("return 1 / 0", "ZeroDivisionError: division by zero (line 5)"),
        ("os._exit(3)", "its process exited with status 3"),
    ],
)
@virtual
async def test_a_failed_scorer_is_skipped_until_the_next_auction(plug, body, error):
    async with placing("a", "b", **plug("score", body)) as cluster:
        await cluster.desire(lrp("web", 4))
        assert cluster.running("web") == ["a", "b", "a", "b"]
        assert len(cluster.log.find("plugin.failed")) == 1
        assert (await cluster.explain("web")).summary[-1] == f"Skipped: plug-in Mine: {error}"
        await cluster.desire(lrp("next"))
        assert len(cluster.log.find("plugin.failed")) == 2


@virtual
async def test_the_listing_shows_broken_files_and_duplicate_names(plug, tmp_path):
    settings = plug("filter", "return cell_ids")
    (tmp_path / "broken.py").write_text("import nowhere")
    for name in ("one", "two"):
        (tmp_path / f"{name}.py").write_text("class Twin:\n  'Twice.'\n  def do_score(self): pass")
    async with placing(**settings) as cluster:
        assert [(p.name, p.in_use, p.error) for p in cluster.auctioneer.plugins] == [
            ("", False, "ModuleNotFoundError: No module named 'nowhere' (line 1)"),
            ("Mine", True, ""),
            *[("Twin", False, "the name is used in one.py and two.py")] * 2,
        ]
        assert len({line["data"]["request-id"] for line in cluster.log.records}) == 1


@virtual
async def test_a_reload_takes_effect_at_once_and_a_failed_one_changes_nothing(plug):
    async with placing("a", "b", **plug("filter", "return []")) as cluster:
        await cluster.desire(lrp("web"))
        assert "refused by plug-in Mine (2 of 2 cells)" in cluster.error("web")
        plug("filter", "return ['b']")
        await cluster.auctioneer.load_plugins()
        await asyncio.sleep(1)
        assert cluster.running("web") == ["b"]
        plug("filter", "return [")
        with pytest.raises(PluginError, match=r"mine\.py: SyntaxError"):
            await cluster.auctioneer.load_plugins()
        await cluster.desire(lrp("next"))
        assert cluster.running("next") == ["b"]
        listed = [(p.name, p.in_use, bool(p.error)) for p in cluster.auctioneer.plugins]
        assert listed == [("", False, True), ("Mine", True, False)]


async def test_a_reload_fails_no_call_that_waits_for_a_worker(plug):
    async with placing("a", **plug("filter", "return cell_ids")) as cluster:
        registry = cluster.auctioneer._plugins
        async with registry.worker_of("Mine") as old:
            old.stop()
            plan = asyncio.create_task(cluster.auctioneer.plan([lrp("web")]))
            reload = asyncio.create_task(cluster.auctioneer.load_plugins())
            await eventually(lambda: registry.in_use["Mine"].worker is not old)
        await reload
        assert [found.placed for found in await plan] == [True]


@pytest.mark.parametrize("state", ["pass", "import re; re.match('(a+)+b', 'a' * 99)"])
async def test_a_worker_and_its_children_die_with_a_killed_cluster(plug, tmp_path, state):
    pids = tmp_path / "pids"
    body = (
        "child = subprocess.Popen(['sleep', '600'])\n"
        f"print(os.getpid(), child.pid, file=open({str(pids)!r}, 'w'), flush=True)\n"
        f"{state}\nreturn cell_ids"
    )
    command = [sys.executable, "-c", CLUSTER.format(plug("filter", body))]
    cluster = await asyncio.create_subprocess_exec(*command, cwd=ROOT)
    try:
        await eventually(lambda: pids.exists() and pids.read_text().endswith("\n"))
    finally:
        cluster.kill()
        await cluster.wait()
    family = pids.read_text().split()
    try:
        await eventually(lambda: not any(map(is_alive, family)))
    finally:
        for pid in filter(is_alive, family):
            os.kill(int(pid), signal.SIGKILL)


@virtual
async def test_a_plug_in_can_import_its_neighbour_and_score_in_fractions(plug, tmp_path):
    (tmp_path / "_costs.py").write_text("from fractions import Fraction as F\nOF = [F(1), F(1, 3)]")
    body = "import _costs\nreturn zip(cell_ids, _costs.OF)"
    async with placing("a", "b", **plug("score", body)) as cluster:
        await cluster.desire(lrp("web"))
        assert cluster.running("web") == ["b"]


@virtual
async def test_a_worker_is_sent_only_changes_and_still_sees_everything(plug, monkeypatch):
    sent, call = [], Worker.call

    def spy(worker, request, *rest):
        sent.append(str(request))
        return call(worker, request, *rest)

    monkeypatch.setattr(Worker, "call", spy)
    body = (
        "work = [w for c in self.cluster.cells.values() for w in c.work]\n"
        "print(sorted((w.cell_id, w.id, w.labels.get('v')) for w in work), file=sys.stderr)\n"
        "return cell_ids"
    )
    rng, versions = random.Random(1), {"steady": "0"}
    async with placing("a", "b", "c", **plug("filter", body)) as cluster:
        bbs = cluster.bbs
        await cluster.desire(lrp("steady", 3, {"label.v": "0"}))
        await cluster.auctioneer.plan([lrp("probe")])
        sent.clear()
        for step in range(20):
            guid = f"w{rng.randrange(3)}"
            versions[guid] = str(step)
            new = lrp(guid, rng.randrange(5), {"label.v": str(step)})
            (bbs.redefine_lrp if guid in bbs.desired else bbs.desire_lrp)(new)
            await asyncio.sleep(20)
            await cluster.auctioneer.plan([lrp("probe")])
            assert cluster.log.find("stderr")[-1]["data"]["line"] == str(
                sorted(
                    (a.cell_id, f"{a.process_guid}/{a.index}", versions[a.process_guid])
                    for a in bbs.actual_lrps()
                )
            )
    assert [each for each in sent if "steady" in each] == []


@virtual
async def test_a_worker_outlives_auctions_and_survives_an_edit_that_is_not_reloaded(plug):
    body = "print(os.getpid(), file=sys.stderr)\nreturn 1 / 0 if work_id == 'bad' else cell_ids"
    async with placing("a", **plug("filter", body, on_error="skip")) as cluster:
        await cluster.desire(lrp("one"))
        await cluster.desire(lrp("two"))
        first, second = (line["data"]["line"] for line in cluster.log.find("stderr"))
        assert first == second != str(os.getpid())
        plug("filter", "return []")
        await cluster.desire(task("bad"))
        await cluster.desire(lrp("three"))
        assert cluster.running("three") == ["a"]
        last = cluster.log.find("stderr")[-1]["data"]["line"]
    assert not is_alive(int(last))


@virtual
async def test_the_balancer_makes_a_legal_move_with_no_dip_and_refuses_an_illegal_one(plug):
    body = (
        "self.turn = getattr(self, 'turn', -1) + 1\n"
        "return [('web/0', ['b']), ('pinned/0', ['b']), ('web/0', ['a']), None][min(self.turn, 3)]"
    )
    async with placing(**plug("balance", body)) as cluster:
        await cluster.add_cell("a", "disk=ssd")
        await cluster.desire(lrp("web"), lrp("pinned", 1, {"affinity:host_label": "disk=ssd"}))
        await cluster.add_cell("b")
        serving = []
        cluster.bbs.listen(
            lambda _: serving.append(
                sum(each.serving for each in cluster.bbs.actual_lrps(process_guid="web"))
            )
        )
        await asyncio.sleep(200)
        assert min(serving) == 1
        assert (cluster.running("web"), cluster.running("pinned")) == (["b"], ["a"])
        assert cluster.containers() == 2
        assert [line["data"]["error"] for line in cluster.log.find("refused-move")] == [
            "b: host label disk=ssd missing",
            "web/0 is cooling down after its last move",
        ]


@virtual
async def test_bin_pack_fills_one_cell_first():
    async with placing("a", "b", **shipped("BinPack", weight=100)) as cluster:
        await cluster.desire(*(lrp(f"app-{n}", memory_mb=256) for n in range(5)))
        assert [cluster.running(f"app-{n}")[0] for n in range(5)] == [*"aaaab"]


@pytest.mark.parametrize(("of", "placed"), [("all", 4), ("domain", 6), ("guid", 9)])
@virtual
async def test_cap_per_cell_counts_reservations(of, placed):
    async with placing("a", "b", **shipped("CapPerCell", args={"max": 2, "of": of})) as cluster:
        await cluster.desire(lrp("web", 5), lrp("api", 3), lrp("other", 2, domain="elsewhere"))
        assert cluster.containers() == placed


@virtual
async def test_even_out_fills_a_new_cell_and_then_rests():
    balancer = {"name": "EvenOut", "timeout": LONG_TIMEOUT}
    async with placing(plugin_dir=SHIPPED, balancer=balancer) as cluster:
        await cluster.add_cell("a", "disk=ssd")
        pinned = lrp("pinned", 2, {"affinity:host_label": "disk=ssd"})
        await cluster.desire(pinned, lrp("web", 2), lrp("api", 2), lrp("db"), lrp("queue"))
        await cluster.add_cell("b")
        await asyncio.sleep(1200)
        assert [cluster.running(guid).count("b") for guid in cluster.bbs.desired] == [0, 1, 1, 1, 1]
        assert len(cluster.log.find("balancer.moving")) == 4
