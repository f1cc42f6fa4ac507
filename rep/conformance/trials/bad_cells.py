"""The required trials in which a cell fails, lies or is slow."""

from rep.conformance.play import Play
from rep.conformance.trial import Cells, trial
from rep.model.profile import Fault, Spread

_FOR_EVER = Spread(3600)
_RETRY_S = 0.5
"""How long to watch for a second offer, which an auctioneer may make after a pause."""
_BAD_AND_GOOD: tuple[Cells, ...] = ({"memory_mb": 8192}, {})
"""The bad cell is the first and the largest, to tempt an auctioneer."""


@trial("required", {"count": 3})
async def lost_reply(play: Play) -> None:
    """Work whose reply was lost is not placed again: the cell may have taken it."""
    for jobs in (play.lrp("web", 1), play.tasks("job", 1)):
        play.break_first_choice(jobs, Fault(kind="lose-work-reply"))
        play.ask(jobs)
        await play.expect_placed(jobs)
    await play.settle(_RETRY_S)
    play.expect_none_twice()


@trial("required", {"count": 3})
async def failed_work(play: Play) -> None:
    """Work for which a cell answered 500 is placed, at the latest when the BBS asks again."""
    await _recover(play, Fault(kind="fail-work"))


@trial("required", {"count": 3})
async def refused_work(play: Play) -> None:
    """Work that a cell handed back is placed, at the latest when the BBS asks again."""
    await _recover(play, Fault(kind="refuse-work"))


async def _recover(play: Play, fault: Fault) -> None:
    for jobs in (play.lrp("web", 1), play.tasks("job", 1)):
        play.break_first_choice(jobs, fault)
        play.ask(jobs)
        await play.wait(jobs, play.attempted)
        await play.settle()
        play.ask([job for job in jobs if not play.placed(job)])
        await play.expect_placed(jobs)


@trial("required", *_BAD_AND_GOOD)
async def unhealthy_cell(play: Play) -> None:
    """A cell whose /state answers 503 gets no work, although the body shows room."""
    await play.make_unhealthy(play.cells[0])
    await _avoid_first_cell(play, "is unhealthy")


@trial("required", *_BAD_AND_GOOD)
async def evacuating_cell(play: Play) -> None:
    """An evacuating cell gets no work."""
    await play.evacuate(play.cells[0])
    await _avoid_first_cell(play, "is evacuating")


@trial("required", *_BAD_AND_GOOD)
async def wrong_cell_id(play: Play) -> None:
    """A cell that answers under another id gets no work: its address has passed to another."""
    play.break_state(play.cells[0], Fault(kind="wrong-cell-id"))
    await _avoid_first_cell(play, "answered under another id")


async def _avoid_first_cell(play: Play, why: str) -> None:
    """Asks for more than the other cell holds, so that any strategy must consider the first."""
    jobs = play.both_kinds("web", 3, memory_mb=256)
    play.ask(jobs)
    await play.wait(jobs, play.attempted, count=4)
    await play.settle()
    play.expect_only_on(jobs, play.cells[1:], why)
    await play.expect_placed(jobs, count=4)


@trial("required", *_BAD_AND_GOOD)
async def failing_state(play: Play) -> None:
    """A cell whose /state answers 500 does not keep work from the others."""
    play.break_state(play.cells[0], Fault(kind="fail-state"))
    play.ask(jobs := play.both_kinds("web", 2))
    await play.expect_placed(jobs)


@trial("required", {"count": 4})
async def garbage_state(play: Play) -> None:
    """Cells whose /state is cut or malformed JSON do not keep work from the others."""
    for seed, cell_id in enumerate(play.cells[:3]):
        play.break_state(cell_id, Fault(kind="garbage-state", seed=seed))
    play.ask(jobs := play.both_kinds("web", 2))
    await play.expect_placed(jobs)


@trial("required", *_BAD_AND_GOOD)
async def silent_state(play: Play) -> None:
    """A cell whose /state never answers delays the others' work only by a time-out."""
    play.break_state(play.cells[0], Fault(kind="slow-state", delay=_FOR_EVER))
    play.ask(jobs := play.lrp("web", 2))
    await play.expect_placed(jobs, stalled=True)


@trial("required", {"count": 3})
async def silent_work(play: Play) -> None:
    """A cell whose /work never answers delays later work only by a time-out."""
    stuck = play.lrp("stuck", 1)
    play.break_first_choice(stuck, Fault(kind="slow-work", delay=_FOR_EVER))
    play.ask(stuck)
    # Longer than usual: asked too soon, the later work would share the first one's auction.
    await play.wait(stuck, play.attempted, stalled=True)
    play.record.mark(stuck)
    play.ask(later := play.lrp("later", 2))
    await play.expect_placed(later, stalled=True)
