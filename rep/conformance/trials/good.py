"""The trials of what is good in an auctioneer, although Diego works without it."""

from collections import Counter
from collections.abc import Mapping

from rep.conformance.play import HELD, Play
from rep.conformance.record import Job, named
from rep.conformance.trial import trial
from rep.model.profile import Fault

_CONVERGENCES = 3


@trial("good", {"count": 4, "memory_mb": 8192}, {"zone": "z2"}, {"zone": "z3"})
async def spreads_zones(play: Play) -> None:
    """An LRP's instances are spread evenly over zones of any size, also as it grows."""
    jobs = play.lrp("web", 6)
    for step in (jobs[:4], jobs[4:5], jobs[5:]):
        play.ask(step)
        await play.expect_placed(step)
    zones = dict(zip(play.cells, ["z1"] * 4 + ["z2", "z3"], strict=True))
    _expect_even(play, jobs, zones)


@trial("good", {"memory_mb": 8192}, {"count": 2})
async def spreads_cells(play: Play) -> None:
    """Two instances of an LRP do not share a cell while another cell has none."""
    play.ask(jobs := play.lrp("web", 3))
    await play.expect_placed(jobs)
    _expect_even(play, jobs, {cell_id: cell_id for cell_id in play.cells})


def _expect_even(play: Play, jobs: list[Job], places: Mapping[str, str]) -> None:
    """Expects as many instances in each place. `places` gives each cell's."""
    counts = Counter(dict.fromkeys(places.values(), 0))
    counts.update(places[play.record.cells_of(job)[0]] for job in jobs)
    if len(set(counts.values())) > 1:
        spread = ", ".join(f"{number} in {place}" for place, number in counts.items())
        play.fail(f"the instances are not spread evenly: {spread}", *jobs)


@trial("good", {})
async def first_instances_first(play: Play) -> None:
    """When room is short, each LRP gets one instance before any gets a second."""
    lrps = [play.lrp(name, 4, memory_mb=300) for name in ("one", "two", "three")]
    play.ask(jobs := [job for instances in lrps for job in instances])
    await play.expect_placed(jobs, count=3)
    for instances in lrps:
        if not any(map(play.placed, instances)):
            play.fail(f"{instances[0].guid} got no instance, and another LRP got several", *jobs)


@trial("good", {"count": 2})
async def reports_failures(play: Play) -> None:
    """The BBS is told why work has no cell, so that users see it."""
    play.ask(jobs := play.both_kinds("huge", 1, memory_mb=2048))
    if left := await play.wait(jobs, play.record.reported.__contains__):
        play.fail(f"no cell has room for {named(left)}, and the BBS was not told", *left)


@trial("good", {"count": 3})
async def refusal_handled(play: Play) -> None:
    """Refused work goes to another cell or is reported, without the BBS having to ask again."""
    jobs = play.both_kinds("web", 2)
    play.break_first_choice(jobs, Fault(kind="refuse-work"), for_good=True)
    play.ask(jobs)
    if left := await play.wait(jobs, lambda job: play.placed(job) or job in play.record.reported):
        play.fail(f"neither placed nor reported after a refusal: {named(left)}", *left)


@trial("good", {"count": 3})
async def stale_state(play: Play) -> None:
    """A full cell that shows room does not keep work from the cells that have it."""
    liar, *honest = play.cells
    await play.occupy(liar, memory_mb=1024)
    for cell_id in honest:
        await play.occupy(cell_id, memory_mb=512)
    play.break_state(liar, Fault(kind="stale-state"))
    left = jobs = play.lrp("web", 3)
    for _ in range(_CONVERGENCES):
        await _auction_again(play, left)
        if not (left := [job for job in jobs if not play.placed(job)]):
            return
    reason = f"the BBS asked {_CONVERGENCES} times, and no cell with room was given {named(left)}"
    play.fail(reason, *left, liar)


async def _auction_again(play: Play, jobs: list[Job]) -> None:
    """Asks for the jobs, and waits until each has had one more offer and no more are coming."""
    before = {job: len(play.record.offers[job]) for job in jobs}
    play.ask(jobs)
    await play.wait(jobs, lambda job: len(play.record.offers[job]) > before[job])
    await play.settle()


@trial("good", {"count": 3})
async def repeated_request(play: Play) -> None:
    """Work that is starting on a cell is not placed again when the BBS repeats its request."""
    # Not an instance that runs: the BBS rightly asks for that index again, to replace it.
    play.ask(jobs := [*play.lrp("web", 1, setup=HELD), *play.tasks("job", 1)])
    await play.expect_placed(jobs)
    # Once the new work has a cell, the auctioneer has also dealt with what came before it.
    newer = play.both_kinds("newer", 1)
    play.ask([*jobs, *newer])
    await play.expect_placed(newer)
    await play.settle()
    play.expect_none_twice()


@trial("good", {})
async def bad_request(play: Play) -> None:
    """A request that is not JSON gets a 400, and the auctioneer goes on working."""
    for path in ("/v1/lrps", "/v1/tasks"):
        exchange = await play.post(path, b'[{"MemoryMB": ', "(cut JSON)")
        exchange.shows_why = True
        if exchange.status != 400:
            play.fail(f"POST {path} got {exchange.status or exchange.answer}, not 400")
    play.ask(jobs := play.both_kinds("web", 1))
    await play.expect_placed(jobs)
