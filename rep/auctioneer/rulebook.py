"""The rules of everything that is desired, and of every container. `/state` carries none."""

from rep.auctioneer.survey import Survey
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.model.definitions import Definition
from rep.model.placement import NO_RULES, Rules, stored_rules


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

    def of_containers(self, survey: Survey) -> dict[str, Rules]:
        """By container guid. Forgets the instances that have gone."""
        found: dict[str, Rules] = {}
        if not (self.lrps or self.tasks or self._outlived):
            return found
        for state in survey.states.values():
            for lrp in state.lrps:
                if outlived := self._outlived.get(lrp.instance_guid):
                    found[lrp.instance_guid] = outlived[1]
                elif rules := self.lrps.get(lrp.process_guid):
                    found[lrp.instance_guid] = rules
            found |= {t.guid: self.tasks[t.guid] for t in state.tasks if t.guid in self.tasks}
        self._outlived = {
            guid: (cell_id, rules)
            for guid, (cell_id, rules) in self._outlived.items()
            if guid in found or (cell_id in self._bbs.cells and cell_id not in survey.states)
        }
        return found


def _put(book: dict[str, Rules], guid: str, rules: Rules) -> None:
    if rules is NO_RULES:
        book.pop(guid, None)
    else:
        book[guid] = rules
