"""Puts faults in force on simulated cells, and lifts them."""

import asyncio
import random
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from rep.backends.sim import SimWorld
from rep.backends.sim.strikes import Strikes
from rep.base.clock import Clock
from rep.base.errors import RepError, did_you_mean
from rep.model.api import FaultView
from rep.model.profile import REQUEST_FAULTS, Fault, FaultKind, RandomFault, Spread

ABSENCES = ("vanish", "evacuate")
"""The faults that take a cell away."""
_RESTART_PAUSE_S = 1


class NoSuchCellError(RepError):
    pass


class Hosts(Protocol):
    """Stops and starts the cells' agents. Each call is harmless on a cell that is so already."""

    def is_leaving(self, cell_id: str) -> bool:
        """Whether it is away, or evacuating."""

    async def cut_off(self, cell_id: str) -> None:
        """Ends the cell's agent at once, as if its machine had died."""

    async def drain(self, cell_id: str) -> None:
        """Evacuates the cell, and returns once it is away."""

    async def restart(self, cell_id: str) -> None:
        """Starts the cell again. Raises a `RepError` if it cannot start just now."""


@dataclass(slots=True, eq=False)
class ActiveFault:
    """One fault that was injected on one cell, from its start to its end."""

    cell_id: str
    fault: Fault
    since_ns: int
    lasts_s: float | None
    until_ns: int | None = None
    crashed: int = 0
    strikes: Strikes | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    over: asyncio.Event = field(default_factory=asyncio.Event)

    def view(self) -> FaultView:
        return FaultView(
            cell_id=self.cell_id,
            kind=self.fault.kind,
            since=self.since_ns,
            until=self.until_ns,
            lasts=str(self.fault.lasts or ""),
            delay=str(self.fault.delay or ""),
            crashed=self.crashed,
            count=self.fault.count if self.strikes else None,
            share=self.fault.share,
            seed=self.fault.seed,
            struck=self.strikes.struck if self.strikes else None,
        )


def select_cells(zones: Mapping[str, str], pattern: str, zone: str = "") -> list[str]:
    """The cells that match a glob and a zone. `zones` maps each cell's id to its zone."""
    if zone and zone not in zones.values():
        raise NoSuchCellError(
            f'there is no zone "{zone[:100]}"{did_you_mean(zone, zones.values())}'
        )
    found = [c for c in zones if zone in ("", zones[c]) and fnmatchcase(c, pattern[:300])]
    if not found:
        where = f' in zone "{zone}"' if zone else ""
        raise NoSuchCellError(
            f'no cell{where} matches "{pattern[:100]}"; the first is "{next(iter(zones))}"'
        )
    return found


def without_jitter(fault: Fault, rng: random.Random) -> Fault:
    """The same fault, with a fixed duration drawn from its range, and a seed if it needs one."""
    if fault.is_seeded and fault.seed is None:
        fault = replace(fault, seed=rng.getrandbits(32))
    return replace(fault, lasts=Spread(fault.lasts.draw(rng))) if fault.lasts else fault


class Faults:
    """Injects and lifts faults. A cell has at most one of a kind: another takes its place."""

    def __init__(
        self, machines: Mapping[str, SimWorld], hosts: Hosts, *, clock: Clock, rng: random.Random
    ) -> None:
        self.on_inject: Callable[[ActiveFault], None] | None = None
        self.on_change: Callable[[str], None] = lambda _: None
        """Takes a cell's id as a fault begins or ends, unless the cell notices that by itself."""
        self._machines = machines
        self._hosts = hosts
        self._clock = clock
        self._rng = rng
        self._active: dict[tuple[str, FaultKind], ActiveFault] = {}
        self._new: list[ActiveFault] = []
        self._wake = asyncio.Event()
        self._cell_locks = {cell_id: asyncio.Lock() for cell_id in machines}

    async def run(self) -> None:
        """Carries faults out, those of the cells' profiles included, until cancelled."""
        async with asyncio.TaskGroup() as group:
            for cell_id, machine in self._machines.items():
                for fault in machine.profile.faults:
                    # Its own generator, so that it strikes at the same times whatever is placed.
                    rng = random.Random(self._rng.getrandbits(64))
                    group.create_task(self._inject_at_random(cell_id, fault, rng))
            while True:
                await self._wake.wait()
                self._wake.clear()
                while self._new:
                    group.create_task(self._carry_out(self._new.pop(0)))

    def in_force(self, cell_ids: Iterable[str]) -> list[ActiveFault]:
        wanted = set(cell_ids)
        return [active for active in self._active.values() if active.cell_id in wanted]

    def inject(self, cell_id: str, fault: Fault) -> ActiveFault:
        """Puts a fault in force on a cell. A crash is over at once."""
        lasts_s = fault.lasts.draw(self._rng) if fault.lasts else None
        machine = self._machines[cell_id]
        if active := self._active.get((cell_id, fault.kind)):
            active.fault = fault
        else:
            active = ActiveFault(cell_id, fault, self._clock(), lasts_s)
            if self.on_inject:
                self.on_inject(active)
            if fault.kind == "crash":
                active.crashed, active.until_ns = machine.crash(fault.count or 1), active.since_ns
                active.over.set()
                return active
            self._active[cell_id, fault.kind] = active
            self._new.append(active)
            self._wake.set()
        machine.faults[fault.kind] = fault
        if fault.kind in REQUEST_FAULTS:
            active.strikes = Strikes(fault, cell_id, on_spent=partial(self.clear, active))
            machine.request_faults[fault.kind] = active.strikes
        self._lift_after(active, lasts_s)
        return active

    def clear(self, active: ActiveFault) -> None:
        """Lifts a fault now. A cell that is evacuating finishes that first."""
        if active.fault.kind == "evacuate":  # It stays listed meanwhile.
            active.fault = replace(active.fault, lasts=Spread(0))
        self._lift_after(active, 0)

    def _lift_after(self, active: ActiveFault, lasts_s: float | None) -> None:
        active.lasts_s = lasts_s
        timed = lasts_s is not None and active.fault.kind != "evacuate"
        active.until_ns = self._clock() + round((lasts_s or 0) * 1e9) if timed else None
        active.changed.set()

    async def _inject_at_random(self, cell_id: str, fault: RandomFault, rng: random.Random) -> None:
        while True:
            await asyncio.sleep(fault.every.draw(rng))
            drawn = without_jitter(fault, rng)
            # Chance must not cut a fault short, or bring back a cell that someone took away.
            if not ((cell_id, fault.kind) in self._active or self._hosts.is_leaving(cell_id)):
                self.inject(cell_id, drawn)
            await asyncio.sleep(drawn.lasts.low_s if drawn.lasts else 0)

    async def _carry_out(self, active: ActiveFault) -> None:
        """Applies a fault, waits until it is to be lifted, and undoes it."""
        cell_id, kind = active.cell_id, active.fault.kind
        machine = self._machines[cell_id]
        if kind == "engine-outage":
            machine.set_outage("simulated outage")
        elif kind == "vanish":
            async with self._cell_locks[cell_id]:
                await self._hosts.cut_off(cell_id)
                machine.reboot()
        elif kind == "evacuate":
            async with self._cell_locks[cell_id]:
                pass  # A cell that is just coming back is evacuated once it has.
            await self._hosts.drain(cell_id)
        else:
            self.on_change(cell_id)
        await self._wait_out(active)
        del self._active[cell_id, kind], machine.faults[kind]
        machine.request_faults.pop(kind, None)
        if kind == "engine-outage":
            machine.set_outage("")
        elif kind in ABSENCES:
            await self._restart(cell_id)
        if kind not in (*ABSENCES, "engine-outage"):
            self.on_change(cell_id)
        active.until_ns = self._clock()
        active.over.set()

    async def _wait_out(self, active: ActiveFault) -> None:
        """Waits for as long as a fault lasts, and starts afresh whenever that is changed."""
        with suppress(TimeoutError):
            while True:
                active.changed.clear()
                if active.lasts_s is not None:
                    active.until_ns = self._clock() + round(active.lasts_s * 1e9)
                async with asyncio.timeout(active.lasts_s):
                    await active.changed.wait()

    async def _restart(self, cell_id: str) -> None:
        """Tries to start a cell until it does, as a process supervisor would."""
        while not any(kind in self._machines[cell_id].faults for kind in ABSENCES):
            with suppress(RepError):
                async with self._cell_locks[cell_id]:
                    await self._hosts.restart(cell_id)
                return
            await asyncio.sleep(_RESTART_PAUSE_S)
