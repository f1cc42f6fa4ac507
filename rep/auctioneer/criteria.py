"""Every check on a cell, with the words that explain it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from rep.auctioneer import diego
from rep.auctioneer.fleet import Candidate, Fleet, holder
from rep.auctioneer.jobs import Demand
from rep.auctioneer.room import Shortage, cells
from rep.model.explanation import CheckResult
from rep.model.placement import Affinity, HostPort, Rules
from rep.model.placement_table import expression


@dataclass(frozen=True, slots=True, kw_only=True)
class Criterion:
    """One condition that a cell must meet to take a job, or should meet if it is not `hard`."""

    name: str
    wanted: str
    holds: Callable[[Candidate], bool]
    found: Callable[[Candidate], str]
    """Describes what the cell has, to be shown beside `wanted`."""
    failure: str
    """Describes a failure, in the same words for every cell. The holders, if any, follow it."""
    remedy: Callable[[Candidate, Shortage], str] | None
    """Says what to change. None for a check of room, for which `Shortage` has the advice."""
    holder: Callable[[Candidate], str] = lambda _: ""
    """Names the work that is in the way on the cell."""
    hard: bool = True
    inherent: bool = False
    """Whether it depends on how the cell is configured, and not on the work that it runs."""

    def check(self, cell: Candidate) -> CheckResult:
        passed = self.holds(cell)
        return CheckResult(
            name=self.name,
            passed=passed,
            hard=self.hard,
            wanted=self.wanted,
            found=self.found(cell),
            holder="" if passed else self.holder(cell),
        )


def diego_criteria(demand: Demand) -> Iterator[Criterion]:
    """Yields the checks that Diego makes: rootfs, volume drivers, tags and room."""
    kind = diego.rootfs_kind(demand.rootfs)
    # Not the whole URL, which may hold a password.
    rootfs = ":".join(kind) if kind[0].startswith("preloaded") else kind[0] or "no scheme"
    yield Criterion(
        name="rootfs",
        inherent=True,
        wanted=rootfs,
        holds=lambda cell: diego.has_rootfs(cell.state, kind),
        found=_providers,
        failure=f"rootfs {rootfs} not offered",
        remedy=lambda cell, _: _other_rootfs(demand, cell),
    )
    drivers = _listed(demand.volume_drivers)
    yield Criterion(
        name="volume_drivers",
        inherent=True,
        wanted=drivers,
        holds=lambda cell: diego.has_drivers(cell.state, demand),
        found=lambda cell: _listed(cell.state.volume_drivers),
        failure=f"volume drivers {drivers} not offered",
        remedy=lambda *_: f"take the volume mounts off {demand.guid}, or add a cell with {drivers}",
    )
    tags = _listed(demand.placement_tags)
    yield Criterion(
        name="placement_tags",
        inherent=True,
        wanted=tags,
        holds=lambda cell: diego.has_tags(cell.state, demand),
        found=_tags,
        failure=f"placement tags ({tags}) do not match",
        remedy=lambda cell, _: f"match the placement tags of {cell.cell_id} ({_tags(cell)})",
    )
    yield _size("memory", demand.memory_mb, _free_memory_mb(demand))
    yield _size("disk", demand.disk_mb, lambda cell: cell.disk_mb)
    yield Criterion(
        name="containers",
        wanted="1",
        holds=lambda cell: cell.containers > 0,
        found=lambda cell: f"{cell.containers} free",
        failure="no container slot free",
        remedy=None,
    )


def rule_criteria(fleet: Fleet, demand: Demand, rules: Rules) -> Iterator[Criterion]:
    """Yields a check for each of the work's placement rules."""
    for port in rules.host_ports:
        yield _host_port(fleet, demand, port)
    for affinity in rules.affinities:
        if affinity.subject == "host_label":
            yield host_label(demand, affinity)
        else:
            yield _neighbour(fleet, demand, affinity, exclusive=rules.exclusive)
    if rules.is_global:
        holders = fleet.occupancy().with_label("process_guid", demand.guid)
        yield Criterion(
            name="global",
            wanted="one instance on each cell",
            holds=lambda cell: cell.cell_id not in holders,
            found=lambda cell: "an instance" if cell.cell_id in holders else "none",
            holder=lambda cell: holder(cell.cell_id, holders[cell.cell_id]),
            failure="one instance on each cell, taken by",
            remedy=lambda *_: "wait: a global service is scaled to the cells that match it",
        )


def host_label(demand: Demand, affinity: Affinity) -> Criterion:
    rule, label = expression(affinity), affinity.item
    prefix = label.partition("=")[0] + "="
    fix = f"add a cell {'without' if affinity.negated else 'with'} the label {label}"
    return Criterion(
        name=affinity.name,
        wanted=rule,
        hard=not affinity.soft,
        inherent=True,
        holds=lambda cell: (label in cell.labels) != affinity.negated,
        found=lambda cell: _listed(tag for tag in cell.labels if tag.startswith(prefix)),
        failure=f"host label {label} {'present' if affinity.negated else 'missing'}",
        remedy=lambda *_: f"{fix}, or have {demand.guid} prefer {rule} and not require it",
    )


def _host_port(fleet: Fleet, demand: Demand, port: HostPort) -> Criterion:
    occupancy, wanted = fleet.occupancy(), f"{port.host}/{port.protocol}"

    def held_by(cell: Candidate) -> str:
        held = occupancy.with_port(cell.cell_id, port.host, port.protocol)
        return holder(*held) if held else ""

    def remedy(cell: Candidate, shortage: Shortage) -> str:
        address_of, guid = fleet.snapshot.address_of, demand.guid
        held = (occupancy.with_port(each.cell_id, port.host, port.protocol) for each in fleet.cells)
        others = list(dict.fromkeys(key[0] for _, key in filter(None, held) if key[0] != guid))
        addresses = len({address_of(each.cell_id) for each in fleet.cells})
        if others and shortage.wanted <= addresses:
            removed = " and ".join(others[: shortage.missing])
            ways = [f"remove {removed}", f"give {guid} a host port other than {wanted}"]
        else:  # Its own instances are in each other's way, whichever the port.
            ways = [f"scale {guid} down to {shortage.scale_to}"] if shortage.scale_to else []
            ways.append(f"take the host port {wanted} off {guid}")
        if (address := address_of(cell.cell_id)) != cell.cell_id:
            return f"{', or '.join(ways)}: every cell on {address} shares its ports"
        return f"{', '.join(ways)}, or add {cells(shortage.missing)}"

    return Criterion(
        name="host_port",
        wanted=wanted,
        holds=lambda cell: occupancy.with_port(cell.cell_id, port.host, port.protocol) is None,
        found=lambda cell: "held" if held_by(cell) else "free",
        holder=held_by,
        failure=f"host port {wanted} held by",
        remedy=remedy,
    )


def _neighbour(fleet: Fleet, demand: Demand, affinity: Affinity, *, exclusive: bool) -> Criterion:
    """Checks that a cell runs, or does not run, the work that an affinity names."""
    rule, item = expression(affinity), affinity.item
    what = f"{affinity.subject.replace('_', ' ')} {item}"
    holders = fleet.occupancy().matching(affinity)

    def held_by(cell: Candidate) -> str:
        return holder(cell.cell_id, holders[cell.cell_id]) if cell.cell_id in holders else ""

    def remedy(_cell: Candidate, shortage: Shortage) -> str:
        fix = f"first start the work that {rule} looks for"
        if affinity.negated:
            fix = f"add {cells(shortage.missing if exclusive else 1)}"
        return f"{fix}, or have {demand.guid} prefer {rule} and not require it"

    return Criterion(
        name=affinity.name,
        wanted=rule,
        hard=not affinity.soft,
        holds=lambda cell: (cell.cell_id in holders) != affinity.negated,
        found=lambda cell: held_by(cell) or "none",
        holder=held_by,
        failure=f"{what} {'present as' if affinity.negated else 'missing'}",
        remedy=remedy,
    )


def _size(name: str, wanted_mb: int, free_mb: Callable[[Candidate], int]) -> Criterion:
    return Criterion(
        name=name,
        wanted=f"{wanted_mb} MB",
        holds=lambda cell: free_mb(cell) >= wanted_mb,
        found=lambda cell: f"{free_mb(cell)} MB free",
        failure=f"under {wanted_mb} MB of {name} free",
        remedy=None,
    )


def _free_memory_mb(demand: Demand) -> Callable[[Candidate], int]:
    """Measures a cell's free memory, less what it would add for the work's proxy."""
    return lambda cell: cell.memory_mb - (cell.memory_for(demand) - demand.memory_mb)


def _other_rootfs(demand: Demand, cell: Candidate) -> str:
    if stacks := cell.state.rootfs_providers.get("preloaded", {}).get("set"):
        return f"give {demand.guid} a stack that {cell.cell_id} offers ({_listed(stacks)})"
    return f"give {demand.guid} a kind of rootfs that {cell.cell_id} offers ({_providers(cell)})"


def _providers(cell: Candidate) -> str:
    return _listed(
        f"{scheme}:{stack}" if stack else scheme
        for scheme, provider in cell.state.rootfs_providers.items()
        for stack in provider.get("set", ("",))
    )


def _tags(cell: Candidate) -> str:
    required, optional = cell.state.placement_tags, cell.state.optional_placement_tags
    return f"required: {_listed(required or ())}; optional: {_listed(optional or ())}"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
