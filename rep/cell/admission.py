"""What happens to a `/work` item before and after it is reserved."""

from msgspec import UNSET

from rep.executor.executor import Executor
from rep.model.auction import Item, Work
from rep.model.validation import InvalidDefinitionError


class Admission:
    """Hooks around the reservation of `/work` items.

    These defaults suit a real BBS, which knows the work before the cell does.
    `rep.agent.admission` overrides them for the embedded BBS.
    """

    async def prepare(self, work: Work, executor: Executor) -> Work:
        """Checks a request before any reservation. `InvalidDefinitionError` refuses all of it."""
        if any(item.definition is not UNSET for item in (*(work.lrps or ()), *(work.tasks or ()))):
            raise InvalidDefinitionError(
                "definition: this cell takes definitions from its BBS; desire the work there"
            )
        return work

    def objection(self, item: Item) -> str:
        """Why an item must not run, if there is a reason."""
        return ""

    def accepted(self, item: Item) -> None:
        """Called once the item is reserved, before the cell asks the BBS about it."""

    def withdrawn(self, item: Item, reason: str) -> None:
        """Called if an accepted item's reservation could not be stored after all."""

    def refused(self, item: Item, reason: str) -> None:
        """Called for each item that the cell hands back."""

    def interrupted(self, guid: str, reason: str) -> None:
        """Called for each task that the cell stops as it exits. Diego's rep tells nobody."""

    def cancel_task(self, guid: str) -> None:
        """Called before a cancelled task's container is deleted."""
