"""The placement rules of all desired work and all containers. A cell's `/state` carries none."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rep.auctioneer.cell_states import CellStates
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.model.auction import Item, TaskItem
from rep.model.definitions import Definition
from rep.model.placement import NO_RULES, Rules, stored_rules


@dataclass(frozen=True, slots=True)
class RuleSnapshot:
    """A copy of the `RuleIndex`, taken when the cells' states were fetched."""

    lrps: dict[str, Rules] = field(default_factory=dict)
    tasks: dict[str, Rules] = field(default_factory=dict)
    outdated: dict[str, tuple[str, Rules]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lrps) + len(self.tasks) + len(self.outdated)

    def of(self, item: Item) -> Rules:
        """Returns the rules that a container on a cell was placed with."""
        if isinstance(item, TaskItem):
            return self.tasks.get(item.guid, NO_RULES)
        if outdated := self.outdated.get(item.instance_guid):
            return outdated[1]
        return self.lrps.get(item.process_guid, NO_RULES)

    def differences(self, other: "RuleSnapshot") -> set[str]:
        """Returns the guids of the LRPs, tasks and instances whose entries differ."""
        return {
            *_differing(self.lrps, other.lrps),
            *_differing(self.tasks, other.tasks),
            *_differing(self.outdated, other.outdated),
        }


class RuleIndex:
    """The current rules, by guid. Work with no rules has no entry, and so costs nothing."""

    def __init__(self, bbs: EmbeddedBBS) -> None:
        self._bbs = bbs
        self.lrps: dict[str, Rules] = {}
        self.tasks: dict[str, Rules] = {}
        self._outdated: dict[str, tuple[str, Rules]] = {}
        """By instance guid, the cell and rules of an instance whose LRP has changed or gone."""
        for guid, lrp in bbs.desired.items():
            _put(self.lrps, guid, stored_rules(lrp))
        for guid, task in bbs.tasks.items():
            self.set_task(guid, task)

    def set_task(self, guid: str, task: Definition | None) -> None:
        _put(self.tasks, guid, stored_rules(task))

    def set_lrp(self, guid: str, lrp: Definition | None) -> Rules:
        """Stores and returns an LRP's rules. Instances already placed keep the old ones."""
        old, new = self.lrps.get(guid, NO_RULES), stored_rules(lrp)
        if new != old:
            for actual in self._bbs.actual_lrps(process_guid=guid):
                if actual.placed:
                    self._outdated.setdefault(actual.instance_guid, (actual.cell_id, old))
            _put(self.lrps, guid, new)
        return new

    def needs_other_work(self, guid: str) -> bool:
        return any(
            index[guid].needs_other_work for index in (self.lrps, self.tasks) if guid in index
        )

    def snapshot(self, cell_states: CellStates) -> RuleSnapshot:
        """Returns a copy of the index, after forgetting the outdated instances that have gone."""
        present: set[str] = set()
        for cell_id in {
            cell_id for cell_id, _ in self._outdated.values()
        } & cell_states.by_id.keys():
            present.update(lrp.instance_guid for lrp in cell_states.by_id[cell_id].lrps)
        self._outdated = {
            guid: (cell_id, rules)
            for guid, (cell_id, rules) in self._outdated.items()
            if guid in present or (cell_id in self._bbs.cells and cell_id not in cell_states.by_id)
        }
        return RuleSnapshot(dict(self.lrps), dict(self.tasks), dict(self._outdated))


def _differing(one: Mapping[str, object], other: Mapping[str, object]) -> list[str]:
    guids = () if one == other else one.keys() | other.keys()
    return [guid for guid in guids if one.get(guid) != other.get(guid)]


def _put(index: dict[str, Rules], guid: str, rules: Rules) -> None:
    if rules is NO_RULES:
        index.pop(guid, None)
    else:
        index[guid] = rules
