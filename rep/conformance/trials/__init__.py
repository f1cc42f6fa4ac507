"""The trials, in the order in which they are played.

A *required* trial tests what the rest of Diego relies on, and Diego's own auctioneer passes them
all. A *good* one tests what makes an auctioneer better.
"""

from collections.abc import Collection

from rep.base.errors import RepError, did_you_mean
from rep.conformance.trial import Trial
from rep.conformance.trials import bad_cells, good, placing

TRIALS = {
    each.name: each
    for module in (placing, bad_cells, good)
    for each in vars(module).values()
    if isinstance(each, Trial)
}


class UnknownTrialError(RepError):
    pass


def find(name: str) -> Trial:
    if name not in TRIALS:
        hint = did_you_mean(name, TRIALS) or "; `rep conformance --list` names them"
        raise UnknownTrialError(f'there is no trial "{name[:100]}"{hint}')
    return TRIALS[name]


def select(names: Collection[str]) -> list[Trial]:
    """The trials with these names or levels, or all if none is given."""
    named = [find(name) for name in names if name not in ("required", "good")]
    return [each for each in TRIALS.values() if not names or each in named or each.level in names]
