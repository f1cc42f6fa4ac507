"""A lot's rules, in the form in which `Ranking` applies them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from rep.auctioneer.criteria import Criterion, rule_criteria
from rep.auctioneer.fleet import Bidder, Fleet
from rep.auctioneer.lots import Demand


@dataclass(frozen=True, slots=True)
class Sieve:
    """Passes the cells that keep every hard rule, and break at most `allowance` soft ones."""

    host_labels: tuple[str, ...]
    allowance: int
    identity: Hashable
    """While this stays the same, a cell that has failed can never pass."""
    rules: list[Criterion]

    def passes(self, cell: Bidder) -> bool:
        return _within(self.allowance, self.rules, cell)

    def might_pass(self, cell: Bidder) -> bool:
        """Going by its host labels alone."""
        rules = [rule for rule in self.rules if rule.name.startswith("host_label")]
        return _within(self.allowance, rules, cell)


def sieves(fleet: Fleet, demand: Demand) -> Iterator[Sieve]:
    """The finest first."""
    rules = fleet.rules_for(demand)
    criteria = list(rule_criteria(fleet, demand, rules))
    labels = tuple(each.item for each in rules.affinities if each.subject == "host_label")
    sought = [a for a in rules.affinities if a.subject != "host_label" and not a.negated]
    company = sum(len(fleet.tenancy().matching(affinity)) for affinity in sought)
    for allowance in range(1 + sum(not each.hard for each in criteria)):
        yield Sieve(labels, allowance, (allowance, company), criteria)


def _within(allowance: int, rules: list[Criterion], cell: Bidder) -> bool:
    for rule in rules:
        if not rule.holds(cell):
            allowance -= 1
            if rule.hard or allowance < 0:
                return False
    return True
