"""Every check on a cell, with the words that explain it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from rep.auctioneer import diego
from rep.auctioneer.fleet import Candidate, Fleet, holder
from rep.auctioneer.jobs import Demand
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
    remedy: Callable[[Candidate], str]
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
        remedy=lambda cell: f"use a rootfs that {cell.cell_id} offers ({_providers(cell)})",
    )
    drivers = _listed(demand.volume_drivers)
    yield Criterion(
        name="volume_drivers",
        inherent=True,
        wanted=drivers,
        holds=lambda cell: diego.has_drivers(cell.state, demand),
        found=lambda cell: _listed(cell.state.volume_drivers),
        failure=f"volume drivers {drivers} not offered",
        remedy=lambda _: f"take the volume mounts off {demand.guid}, or add a cell with {drivers}",
    )
    tags = _listed(demand.placement_tags)
    yield Criterion(
        name="placement_tags",
        inherent=True,
        wanted=tags,
        holds=lambda cell: diego.has_tags(cell.state, demand),
        found=_tags,
        failure=f"placement tags ({tags}) do not match",
        remedy=lambda cell: f"match the placement tags of {cell.cell_id} ({_tags(cell)})",
    )
    yield _size(demand, "memory", demand.memory_mb, _free_memory_mb(demand))
    yield _size(demand, "disk", demand.disk_mb, lambda cell: cell.disk_mb)
    yield Criterion(
        name="containers",
        wanted="1",
        holds=lambda cell: cell.containers > 0,
        found=lambda cell: f"{cell.containers} free",
        failure="no container slot free",
        remedy=lambda cell: f"remove a container from {cell.cell_id}, or add a cell",
    )


def rule_criteria(fleet: Fleet, demand: Demand, rules: Rules) -> Iterator[Criterion]:
    """Yields a check for each of the work's placement rules."""
    for port in rules.host_ports:
        yield _host_port(fleet, demand, port)
    for affinity in rules.affinities:
        if affinity.subject == "host_label":
            yield host_label(demand, affinity)
        else:
            yield _neighbour(fleet, demand, affinity)
    if rules.is_global:
        holders = fleet.occupancy().with_label("process_guid", demand.guid)
        yield Criterion(
            name="global",
            wanted="one instance on each cell",
            holds=lambda cell: cell.cell_id not in holders,
            found=lambda cell: "an instance" if cell.cell_id in holders else "none",
            holder=lambda cell: holder(cell.cell_id, holders[cell.cell_id]),
            failure="one instance on each cell, taken by",
            remedy=lambda _: "add a cell: a global service has one instance on each",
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
        remedy=lambda _: f"{fix}, or have {demand.guid} prefer {rule} and not require it",
    )


def _host_port(fleet: Fleet, demand: Demand, port: HostPort) -> Criterion:
    occupancy, wanted = fleet.occupancy(), f"{port.host}/{port.protocol}"

    def held_by(cell: Candidate) -> str:
        held = occupancy.with_port(cell.cell_id, port.host, port.protocol)
        return holder(*held) if held else ""

    def remedy(cell: Candidate) -> str:
        held = occupancy.with_port(cell.cell_id, port.host, port.protocol)
        guid = held[1][0] if held else ""
        fix = f"scale {guid} down" if guid == demand.guid else f"remove {guid}"
        change = f"give {demand.guid} a host port other than {wanted}"
        if (address := fleet.snapshot.address_of(cell.cell_id)) != cell.cell_id:
            return f"{fix}, or {change}: every cell on {address} shares its ports"
        return f"{fix}, {change}, or add a cell"

    return Criterion(
        name="host_port",
        wanted=wanted,
        holds=lambda cell: occupancy.with_port(cell.cell_id, port.host, port.protocol) is None,
        found=lambda cell: "held" if held_by(cell) else "free",
        holder=held_by,
        failure=f"host port {wanted} held by",
        remedy=remedy,
    )


def _neighbour(fleet: Fleet, demand: Demand, affinity: Affinity) -> Criterion:
    """Checks that a cell runs, or does not run, the work that an affinity names."""
    rule, item = expression(affinity), affinity.item
    what = f"{affinity.subject.replace('_', ' ')} {item}"
    holders = fleet.occupancy().matching(affinity)

    def held_by(cell: Candidate) -> str:
        return holder(cell.cell_id, holders[cell.cell_id]) if cell.cell_id in holders else ""

    fix = "add a cell" if affinity.negated else f"first start the work that {rule} looks for"
    return Criterion(
        name=affinity.name,
        wanted=rule,
        hard=not affinity.soft,
        holds=lambda cell: (cell.cell_id in holders) != affinity.negated,
        found=lambda cell: held_by(cell) or "none",
        holder=held_by,
        failure=f"{what} {'present as' if affinity.negated else 'missing'}",
        remedy=lambda _: f"{fix}, or have {demand.guid} prefer {rule} and not require it",
    )


def _size(
    demand: Demand, name: str, wanted_mb: int, free_mb: Callable[[Candidate], int]
) -> Criterion:
    def remedy(cell: Candidate) -> str:
        total_mb = getattr(cell.state.total_resources, f"{name}_mb")
        ways = []
        if free_mb(cell) > 0:
            ways.append(f"lower {name}_mb of {demand.guid} to {free_mb(cell)}")
        if wanted_mb <= total_mb:
            ways.append(f"free {wanted_mb - free_mb(cell)} MB of {name} on {cell.cell_id}")
        add_a_cell = f"add a cell with {wanted_mb} MB of {name}"
        return f"{', '.join(ways)}, or {add_a_cell}" if ways else add_a_cell

    return Criterion(
        name=name,
        wanted=f"{wanted_mb} MB",
        holds=lambda cell: free_mb(cell) >= wanted_mb,
        found=lambda cell: f"{free_mb(cell)} MB free",
        failure=f"under {wanted_mb} MB of {name} free",
        remedy=remedy,
    )


def _free_memory_mb(demand: Demand) -> Callable[[Candidate], int]:
    """Measures a cell's free memory, less what it would add for the work's proxy."""
    return lambda cell: cell.memory_mb - (cell.memory_for(demand) - demand.memory_mb)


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
