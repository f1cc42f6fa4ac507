"""A real fleet's size, rebuilt with `--snapshot`."""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.support.figure import Figure

SMALL, LARGE = 100, 1000
INSTANCES_PER_CELL = 100
INSTANCES_PER_APP = (1, 1, 2, 2, 2, 3, 4, 5, 10, 20)
_REP = [sys.executable, "-m", "rep"]
_SCENARIO = {
    "duration": "5m",
    "sim_profile": "realistic",
    "faults": [{"at": "10s", "kind": "vanish", "zone": "z2"}],
}


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        write_snapshot(Path(small), SMALL)
        write_snapshot(Path(large), LARGE)
        (_, small_cpu_s), (wall_s, cpu_s) = (rebuild(Path(each)) for each in (small, large))
        work = f"`rep up --snapshot` of {LARGE * INSTANCES_PER_CELL:,} instances on {LARGE:,} cells"
        yield Figure(work, wall_s, "s", at_most=60)
        baseline = f"{SMALL * INSTANCES_PER_CELL:,} on {SMALL}"
        yield Figure(f"{work}, CPU time", cpu_s, "s", baseline, small_cpu_s, at_most=12)
        losing_s = lose_a_zone(Path(large))
        yield Figure(
            "`rep simulate` of losing a zone, CPU time", losing_s, "s", "the rebuild", cpu_s
        )


def write_snapshot(directory: Path, cells: int) -> None:
    """Writes a fleet of three zones, half full, in the form that cfdot prints."""
    rng, rootfs = random.Random(0), "preloaded:cflinuxfs4"
    held: list[list[dict[str, object]]] = [[] for _ in range(cells)]
    infos, placed = [], 0
    while left := cells * INSTANCES_PER_CELL - placed:
        key = {"process_guid": f"{rng.getrandbits(288):072x}", "domain": "cf-apps"}
        count, memory_mb = min(left, rng.choice(INSTANCES_PER_APP)), rng.choice((128, 256, 512))
        sizes = {"instances": count, "memory_mb": memory_mb, "disk_mb": 1024, "max_pids": 1024}
        infos.append(key | sizes | {"rootfs": rootfs})
        for index in range(count):
            own = {"instance_guid": f"{rng.getrandbits(112):028x}", "index": index}
            reserved = {"MemoryMB": memory_mb, "DiskMB": 1024, "MaxPids": 1024}
            held[placed % cells].append(
                key | own | reserved | {"RootFs": rootfs, "state": "RUNNING"}
            )
            placed += 1
    states = [
        {
            "cell_id": f"cell-{n}",
            "cell_index": n,
            "RootFSProviders": {"preloaded": {"type": "fixed_set", "set": {"cflinuxfs4": {}}}},
            "TotalResources": {"MemoryMB": 65_536, "DiskMB": 262_144, "Containers": 249},
            "LRPs": instances,
            "Zone": f"z{n % 3 + 1}",
        }
        for n, instances in enumerate(held)
    ]
    for name, records in (("cell-states", states), ("desired-lrp-scheduling-infos", infos)):
        (directory / f"{name}.json").write_text("".join(json.dumps(r) + "\n" for r in records))


def rebuild(directory: Path) -> tuple[float, float]:
    """The real time and the CPU time until `rep up` is ready."""
    ready, started_s = directory / "ready.json", time.monotonic()
    flags = ["--snapshot", str(directory), "--listen", "127.0.0.1:0", "--ready-file", str(ready)]
    with subprocess.Popen([*_REP, "up", *flags], stdout=subprocess.DEVNULL) as child:
        try:
            while not ready.exists():
                if child.poll() is not None:
                    raise RuntimeError("rep up has ended")
                time.sleep(0.05)
            return time.monotonic() - started_s, sum(psutil.Process(child.pid).cpu_times()[:2])
        finally:
            child.terminate()


def lose_a_zone(directory: Path) -> float:
    (scenario := directory / "scenario.json").write_text(json.dumps(_SCENARIO))
    flags = ["--snapshot", str(directory), "--require", "unplaced=0"]
    before_s = _children_cpu_s()
    subprocess.run([*_REP, "simulate", scenario, *flags], check=True, stdout=subprocess.DEVNULL)
    return _children_cpu_s() - before_s


def _children_cpu_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
