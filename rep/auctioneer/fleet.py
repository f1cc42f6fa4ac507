"""One auction's model of the cells: what they reported, plus what it has reserved on them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from rep.auctioneer.cell_states import CellStates
from rep.auctioneer.jobs import TASK, Demand, Job, Key, key_of, name_of
from rep.auctioneer.rule_index import RuleSnapshot
from rep.model.auction import CellState, Item
from rep.model.explanation import PluginFailure
from rep.model.placement import NO_RULES, Affinity, Rules
from rep.model.placement_settings import PlacementSettings
from rep.model.records import TaskState


@dataclass(frozen=True, slots=True)
class Preference:
    """Cells to try before all others if `favours`, else after them. It never rules a cell out."""

    cell_ids: tuple[str, ...]
    favours: bool
    reason: str
    """Why a cell that is not preferred was passed over."""

    def prefers(self, cell_id: str) -> bool:
        return (cell_id in self.cell_ids) == self.favours


@dataclass(slots=True)
class PluginResults:
    """What the plug-ins said of a job. It is kept so that an explanation need not ask again."""

    refusals: dict[str, int] = field(default_factory=dict)
    """By filter plug-in: a bit mask of the positions of the cells that it refused."""
    scores: dict[str, dict[int, int]] = field(default_factory=dict)
    """By scoring plug-in, and then by cell position."""
    failures: list[PluginFailure] = field(default_factory=list)
    preference: Preference | None = None
    """From the balancer or the history, if the job had one."""


@dataclass(slots=True, kw_only=True, eq=False)
class Snapshot:
    """An auction's inputs and reservations: enough to rebuild its `Fleet` at any point."""

    number: int
    request_id: str
    taken_at: int
    cell_states: CellStates
    settings: PlacementSettings
    address_of: Callable[[str], str]
    all_rules: RuleSnapshot = field(default_factory=RuleSnapshot)
    """The rules of all work in the cluster."""
    rules: dict[Demand, Rules] = field(default_factory=dict)
    """The rules of the jobs in this auction, for those that have any."""
    reserved: list[Job] = field(default_factory=list)
    reserved_on: list[int] = field(default_factory=list)
    """The position of the cell that each job in `reserved` went to."""
    plugin_results: dict[Key, PluginResults] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """How many cells, containers, reservations, rules and plug-in scores it holds."""
        scores = sum(
            len(each)
            for results in self.plugin_results.values()
            for each in results.scores.values()
        )
        return self.cell_states.size + len(self.reserved) + len(self.all_rules) + scores


class Candidate:
    """A cell that takes work, and what it has free."""

    __slots__ = (
        "_labels",
        "cell_id",
        "containers",
        "disk_mb",
        "memory_mb",
        "position",
        "rank",
        "starting",
        "state",
        "tasks",
    )

    def __init__(self, cell_id: str, state: CellState, position: int) -> None:
        self.cell_id = cell_id
        self.state = state
        self.position = position
        """Its index in `Fleet.cells`, which is in order of cell id. It breaks ties."""
        self.rank = 0
        """Its place among the cells of its zone, in order of `cell_index`."""
        self.memory_mb = state.available_resources.memory_mb
        self.disk_mb = state.available_resources.disk_mb
        self.containers = state.available_resources.containers
        self.starting = state.starting_container_count
        self.tasks = len(state.tasks)
        self._labels: tuple[str, ...] | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that host rules match: its optional tags, and its zone if no tag names one."""
        if self._labels is None:
            self._labels = self.state.optional_placement_tags or ()
            if self.state.zone and not any(tag.startswith("zone=") for tag in self._labels):
                self._labels += (f"zone={self.state.zone}",)
        return self._labels

    def memory_for(self, demand: Demand) -> int:
        """Returns the memory that the work needs here. An LRP also pays for the cell's proxy."""
        return demand.memory_mb + (0 if demand.is_task else self.state.proxy_memory_allocation_mb)


class Spread:
    """One LRP's instances, counted by cell position and by zone."""

    __slots__ = ("cells", "zones")

    def __init__(self) -> None:
        self.cells: dict[int, int] = {}
        self.zones: dict[str, int] = {}

    def add(self, cell: Candidate) -> None:
        self.cells[cell.position] = self.cells.get(cell.position, 0) + 1
        self.zones[cell.state.zone] = self.zones.get(cell.state.zone, 0) + 1


class Occupancy:
    """An index of which work has each label and each host port. Built only when a rule asks."""

    def __init__(self, address_of: Callable[[str], str]) -> None:
        self._address_of = address_of
        self._labels: dict[tuple[str, str], dict[str, Key]] = {}
        self._ports: dict[tuple[str, int, str], tuple[str, Key]] = {}

    def add(self, cell_id: str, key: Key, domain: str, rules: Rules) -> None:
        for label in (("process_guid", key[0]), ("domain", domain), *rules.labels.items()):
            self._labels.setdefault(label, {}).setdefault(cell_id, key)
        for port in rules.host_ports:
            claim = self._address_of(cell_id), port.host, port.protocol
            self._ports.setdefault(claim, (cell_id, key))

    def with_label(self, key: str, value: str) -> dict[str, Key]:
        """Returns, by cell id, one task or instance there that has the label."""
        return self._labels.get((key, value), {})

    def matching(self, affinity: Affinity) -> dict[str, Key]:
        if affinity.subject == "container":
            return self.with_label("process_guid", affinity.item)
        return self.with_label(*affinity.item.split("=", 1))

    def with_port(self, cell_id: str, port: int, protocol: str) -> tuple[str, Key] | None:
        """Finds a host port's holder and its cell, which may be another on the same address."""
        return self._ports.get((self._address_of(cell_id), port, protocol))


class Fleet:
    """The cells that take work in one auction, with its reservations taken off their room.

    It counts the instances of the LRPs in `guids` only, and starts with the snapshot's first
    `replay` reservations made.
    """

    def __init__(self, snapshot: Snapshot, guids: Iterable[str], *, replay: int = 0) -> None:
        self.snapshot = snapshot
        self.settings = snapshot.settings
        cell_states = snapshot.cell_states
        self.cells = [
            Candidate(each, cell_states.by_id[each], n) for n, each in enumerate(cell_states.usable)
        ]
        self.spreads = {guid: Spread() for guid in guids}
        self.starting = sum(cell.starting for cell in self.cells)
        self.already_starting: set[Key] = set()
        """The work that a cell has taken already, and that must not be placed twice."""
        self.leaving: set[Key] = set()
        """Instances that have ended, and still hold their room and their ports."""
        self.reservations = 0
        self._occupancy: Occupancy | None = None
        self._occupancy_reservations = 0
        ranks: Counter[str] = Counter()
        for cell in sorted(self.cells, key=lambda cell: cell.state.cell_index):
            cell.rank = ranks[cell.state.zone]
            ranks[cell.state.zone] += 1
            self._count(cell)
        for n in range(replay):
            self._take(snapshot.reserved[n], self.cells[snapshot.reserved_on[n]])

    @property
    def at_start_limit(self) -> bool:
        return 0 < self.settings.starting_container_count_maximum <= self.starting

    def rules_for(self, demand: Demand) -> Rules:
        return self.snapshot.rules.get(demand, NO_RULES)

    def reserve(self, job: Job, cell: Candidate) -> None:
        self.snapshot.reserved.append(job)
        self.snapshot.reserved_on.append(cell.position)
        self._take(job, cell)

    def reserved_since(self, start: int) -> Iterator[tuple[Job, Candidate]]:
        for n in range(start, self.reservations):
            yield self.snapshot.reserved[n], self.cells[self.snapshot.reserved_on[n]]

    def occupancy(self) -> Occupancy:
        """Returns the index of labels and ports, brought up to date with the reservations."""
        if self._occupancy is None:
            self._occupancy = Occupancy(self.snapshot.address_of)
            for cell_id, state in self.snapshot.cell_states.by_id.items():
                items: list[Item] = [*state.lrps, *state.tasks]
                for item in items:
                    rules = self.snapshot.all_rules.of(item)
                    self._occupancy.add(cell_id, key_of(item), item.domain, rules)
        for job, cell in self.reserved_since(self._occupancy_reservations):
            self._occupancy.add(
                cell.cell_id, job.key, job.demand.domain, self.rules_for(job.demand)
            )
        self._occupancy_reservations = self.reservations
        return self._occupancy

    def _count(self, cell: Candidate) -> None:
        for lrp in cell.state.lrps:
            if spread := self.spreads.get(lrp.process_guid):
                spread.add(cell)
                if lrp.state == "CLAIMED":
                    self.already_starting.add((lrp.process_guid, lrp.index))
                elif lrp.state != "RUNNING":  # One that runs is being replaced.
                    self.leaving.add((lrp.process_guid, lrp.index))
        for task in cell.state.tasks:
            if task.state is not TaskState.COMPLETED:
                self.already_starting.add((task.guid, TASK))

    def _take(self, job: Job, cell: Candidate) -> None:
        demand = job.demand
        cell.memory_mb -= demand.memory_mb
        cell.disk_mb -= demand.disk_mb
        cell.containers -= 1
        cell.starting += 1
        self.starting += 1
        self.reservations += 1
        if demand.is_task:
            cell.tasks += 1
        elif spread := self.spreads.get(demand.guid):
            spread.add(cell)


def holder(cell_id: str, key: Key) -> str:
    """Names work and its cell, as in `proxy/0 on cell-0`."""
    return f"{name_of(*key)} on {cell_id}"
