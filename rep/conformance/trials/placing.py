"""The required trials in which every cell is well."""

from typing import Any

from rep.conformance.play import Play
from rep.conformance.record import Job, quoted
from rep.conformance.trial import trial

_PASSED_ON = {
    "domain": "the domain",
    "rootfs": "RootFs",
    "memory_mb": "MemoryMB",
    "disk_mb": "DiskMB",
    "max_pids": "MaxPids",
    "placement_tags": "PlacementTags",
    "volume_drivers": "VolumeDrivers",
}


@trial("required", {"count": 2})
async def accepts_requests(play: Play) -> None:
    """Both routes answer 202, the only status that Diego's BBS takes for success."""
    jobs = play.both_kinds("web", 1)
    play.ask(jobs)
    await play.wait(jobs, play.attempted)
    await play.answers()
    for each in play.record.exchanges:
        if each.sender == "BBS" and each.status != 202:
            play.fail(f"POST {each.path} got {each.status or each.answer}, not 202", *jobs)


@trial("required", {"count": 3, "memory_mb": 4096})
async def places_all(play: Play) -> None:
    """With room to spare, every instance and every task gets a cell."""
    jobs = [*play.both_kinds("web", 4), *play.both_kinds("small", 3, memory_mb=32)]
    later = play.lrp("scaled", 6)[3:]  # Indexes need not start at 0.
    play.ask([*jobs, *later])
    await play.expect_placed([*jobs, *later])


@trial("required", {"optional_placement_tags": ["ssd"]})
async def passes_items_on(play: Play) -> None:
    """Each item reaches its cell with the domain, rootfs, sizes, tags and drivers that it had."""
    play.give_drivers(play.cells[0], "nfs")
    fields = {"memory_mb": 96, "disk_mb": 200, "max_pids": 77, "placement_tags": ["ssd"]}
    jobs = play.both_kinds("web", 1, drivers=("nfs",), **fields)
    play.ask(jobs)
    await play.expect_placed(jobs)
    for job in jobs:
        for field, name in _PASSED_ON.items():
            asked = getattr(play.items[job], field)
            if (got := getattr(play.record.offers[job][0].item, field)) != asked:
                change = f"{quoted(repr(got))} for {name}, and not {asked!r}"
                play.fail(f"{job} reached its cell with {change}", job)


@trial("required", {"count": 3, "memory_mb": 4096})
async def placed_once(play: Play) -> None:
    """No instance and no task is given to two cells."""
    jobs = play.both_kinds("web", 3)
    play.ask(jobs)
    await play.expect_placed(jobs)
    await play.settle()
    play.expect_none_twice()


@trial("required", {"count": 2, "disk_mb": 512, "max_containers": 4})
async def exact_fit(play: Play) -> None:
    """Work is placed that takes a cell's last megabyte and its last container."""
    jobs = play.both_kinds("web", 4, memory_mb=256)
    play.ask(jobs)
    await play.expect_placed(jobs)


@trial("required", {"count": 2})
async def memory_limit(play: Play) -> None:
    """No cell is asked for more memory than it has free."""
    await _overfill(play, memory_mb=300)


@trial("required", {"count": 2})
async def disk_limit(play: Play) -> None:
    """No cell is asked for more disk than it has free."""
    await _overfill(play, disk_mb=1200)


@trial("required", {"count": 2, "max_containers": 3})
async def container_limit(play: Play) -> None:
    """No cell is asked for more containers than it has free."""
    await _overfill(play)


async def _overfill(play: Play, **sizes: Any) -> None:
    """Asks for more than the fleet holds, which is six, once it has been partly filled."""
    first, surplus = play.lrp("first", 3, **sizes), play.both_kinds("more", 5, **sizes)
    play.ask(first)
    await play.expect_placed(first)
    play.ask(surplus)
    await play.expect_placed(surplus, count=3)
    await play.settle()
    play.expect_no_refusal()


@trial(
    "required",
    {"memory_mb": 8192},
    {"preloaded_root_fs": ["other-fs:builtin"]},
    {"preloaded_root_fs": ["third-fs:builtin"], "supported_providers": ["docker"]},
)
async def stacks(play: Play) -> None:
    """Work goes only to a cell that has its stack, or a provider for its image."""
    usual, other, docker = play.cells
    wanted = [
        (play.both_kinds("unknown", 1, rootfs="preloaded:unknown-fs"), []),
        (play.both_kinds("usual", 2), [usual]),
        (play.both_kinds("other", 2, rootfs="preloaded:other-fs"), [other]),
        (play.both_kinds("image", 2, rootfs="docker:///busybox"), [docker]),
    ]
    await _match(play, wanted, "does not have its rootfs")


@trial(
    "required",
    {},
    {"optional_placement_tags": ["ssd"]},
    {"placement_tags": ["gpu"], "memory_mb": 8192},
    {"placement_tags": ["gpu", "eu"], "memory_mb": 8192},
)
async def placement_tags(play: Play) -> None:
    """Work has every tag that its cell requires, and no tag that the cell does not offer."""
    plain, ssd, gpu, gpu_eu = play.cells
    wanted = [
        (play.both_kinds("unknown", 1, placement_tags=["arm"]), []),
        (play.both_kinds("eu-only", 1, placement_tags=["eu"]), []),
        (play.both_kinds("untagged", 2, memory_mb=64), [plain, ssd]),
        (play.both_kinds("ssd", 2, placement_tags=["ssd"]), [ssd]),
        (play.both_kinds("gpu", 2, placement_tags=["gpu"]), [gpu]),
        (play.both_kinds("gpu-eu", 2, placement_tags=["eu", "gpu"]), [gpu_eu]),
    ]
    await _match(play, wanted, "does not match its tags")


@trial("required", {"memory_mb": 8192}, {"count": 2, "memory_mb": 2048})
async def volume_drivers(play: Play) -> None:
    """Work goes only to a cell that has all of its volume drivers."""
    _, nfs, both = play.cells
    play.give_drivers(nfs, "nfs")
    play.give_drivers(both, "nfs", "smb")
    wanted = [
        (play.both_kinds("unknown", 1, drivers=("nfs", "ceph")), []),
        (play.both_kinds("nfs", 2, drivers=("nfs",)), [nfs, both]),
        (play.both_kinds("nfs-smb", 2, drivers=("smb", "nfs")), [both]),
    ]
    await _match(play, wanted, "lacks one of its drivers")


async def _match(play: Play, wanted: list[tuple[list[Job], list[str]]], otherwise: str) -> None:
    """Asks for groups of jobs, each of which may go only to its own cells."""
    placeable = [job for jobs, cells in wanted if cells for job in jobs]
    play.ask([job for jobs, _ in wanted for job in jobs])
    await play.wait(placeable, play.attempted)
    await play.settle()
    for jobs, cells in wanted:
        play.expect_only_on(jobs, cells, otherwise)
    await play.expect_placed(placeable)


@trial("required", {"count": 10})
async def burst(play: Play) -> None:
    """Sixty requests at once fill the fleet exactly: all is placed, once, and nothing refused."""
    requests = [play.lrp(f"web{n}", 4, memory_mb=64) for n in range(20)]
    requests += [play.tasks(f"job{n}-", 2, memory_mb=64) for n in range(40)]
    jobs = [job for request in requests for job in request]
    for request in requests:
        play.ask(request)
    await play.wait(jobs, play.attempted)
    await play.settle()
    play.expect_none_twice()
    play.expect_no_refusal()
    await play.expect_placed(jobs)
