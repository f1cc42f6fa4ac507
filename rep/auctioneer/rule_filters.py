"""A job's placement rules, in the form in which `Ranking` applies them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from rep.auctioneer.criteria import Criterion, rule_criteria
from rep.auctioneer.fleet import Candidate, Fleet
from rep.auctioneer.jobs import Demand


@dataclass(frozen=True, slots=True)
class RuleFilter:
    """Passes the cells that keep every hard rule, and break at most `allowance` soft ones."""

    host_labels: tuple[str, ...]
    allowance: int
    identity: Hashable
    """A cache key. While it stays the same, a cell that has failed can never pass."""
    rules: list[Criterion]

    def passes(self, cell: Candidate) -> bool:
        return _within(self.allowance, self.rules, cell)

    def might_pass(self, cell: Candidate) -> bool:
        """Whether the cell passes the rules on host labels, whatever work it runs."""
        rules = [rule for rule in self.rules if rule.inherent]
        return _within(self.allowance, rules, cell)


def rule_filters(fleet: Fleet, demand: Demand) -> Iterator[RuleFilter]:
    """Yields filters that allow ever more soft rules to be broken, beginning with none."""
    rules = fleet.rules_for(demand)
    criteria = list(rule_criteria(fleet, demand, rules))
    labels = tuple(each.item for each in rules.affinities if each.subject == "host_label")
    sought = [a for a in rules.affinities if a.subject != "host_label" and not a.negated]
    matches = sum(len(fleet.occupancy().matching(affinity)) for affinity in sought)
    for allowance in range(1 + sum(1 for each in criteria if not each.hard)):
        yield RuleFilter(labels, allowance, (allowance, matches), criteria)


def _within(allowance: int, rules: list[Criterion], cell: Candidate) -> bool:
    for rule in rules:
        if not rule.holds(cell):
            allowance -= 1
            if rule.hard or allowance < 0:
                return False
    return True
