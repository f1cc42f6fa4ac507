"""The rules of everything that is desired, and of every container. `/state` carries none."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rep.auctioneer.survey import Survey
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.model.auction import Item, TaskItem
from rep.model.definitions import Definition
from rep.model.placement import NO_RULES, Rules, stored_rules


@dataclass(frozen=True, slots=True)
class Edition:
    """The rulebook as it stood at one survey."""

    lrps: dict[str, Rules] = field(default_factory=dict)
    tasks: dict[str, Rules] = field(default_factory=dict)
    outlived: dict[str, tuple[str, Rules]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lrps) + len(self.tasks) + len(self.outlived)

    def of(self, item: Item) -> Rules:
        if isinstance(item, TaskItem):
            return self.tasks.get(item.guid, NO_RULES)
        if outlived := self.outlived.get(item.instance_guid):
            return outlived[1]
        return self.lrps.get(item.process_guid, NO_RULES)

    def differences(self, other: "Edition") -> set[str]:
        """The guids of the LRPs, tasks and instances whose entries differ."""
        return {
            *_differing(self.lrps, other.lrps),
            *_differing(self.tasks, other.tasks),
            *_differing(self.outlived, other.outlived),
        }


class Rulebook:
    """Holds only what has rules, so that a cluster with none pays nothing."""

    def __init__(self, bbs: EmbeddedBBS) -> None:
        self._bbs = bbs
        self.lrps: dict[str, Rules] = {}
        self.tasks: dict[str, Rules] = {}
        self._outlived: dict[str, tuple[str, Rules]] = {}
        """By instance guid, the cell and rules of an instance whose LRP has changed or gone."""
        for guid, lrp in bbs.desired.items():
            _put(self.lrps, guid, stored_rules(lrp))
        for guid, task in bbs.tasks.items():
            self.set_task(guid, task)

    def set_task(self, guid: str, task: Definition | None) -> None:
        _put(self.tasks, guid, stored_rules(task))

    def set_lrp(self, guid: str, lrp: Definition | None) -> Rules:
        old, new = self.lrps.get(guid, NO_RULES), stored_rules(lrp)
        if new != old:
            for actual in self._bbs.actual_lrps(process_guid=guid):
                if actual.placed:
                    self._outlived.setdefault(actual.instance_guid, (actual.cell_id, old))
            _put(self.lrps, guid, new)
        return new

    def needs_company(self, guid: str) -> bool:
        return any(book[guid].needs_company for book in (self.lrps, self.tasks) if guid in book)

    def edition(self, survey: Survey) -> Edition:
        """Also forgets the instances that have gone."""
        present: set[str] = set()
        for cell_id in {cell_id for cell_id, _ in self._outlived.values()} & survey.states.keys():
            present.update(lrp.instance_guid for lrp in survey.states[cell_id].lrps)
        self._outlived = {
            guid: (cell_id, rules)
            for guid, (cell_id, rules) in self._outlived.items()
            if guid in present or (cell_id in self._bbs.cells and cell_id not in survey.states)
        }
        return Edition(dict(self.lrps), dict(self.tasks), dict(self._outlived))


def _differing(one: Mapping[str, object], other: Mapping[str, object]) -> list[str]:
    guids = () if one == other else one.keys() | other.keys()
    return [guid for guid in guids if one.get(guid) != other.get(guid)]


def _put(book: dict[str, Rules], guid: str, rules: Rules) -> None:
    if rules is NO_RULES:
        book.pop(guid, None)
    else:
        book[guid] = rules
