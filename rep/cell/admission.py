"""The hook on `/work` that lets a cell run with no BBS in front of it."""

from typing import Protocol

from rep.executor.executor import Executor
from rep.model.auction import Item, Work


class Admission(Protocol):
    async def prepare(self, work: Work, executor: Executor) -> Work:
        """Runs before anything is reserved. `InvalidDefinitionError` refuses the whole request."""

    def objection(self, item: Item) -> str:
        """Why an item must not run, if there is a reason."""

    def accepted(self, item: Item) -> None:
        """Called once the item is reserved, before the cell asks the BBS about it."""

    def withdrawn(self, item: Item, reason: str) -> None:
        """An accepted item's reservation could not be stored after all."""

    def refused(self, item: Item, reason: str) -> None: ...

    def cancel_task(self, guid: str) -> None:
        """Called before the container is deleted."""
