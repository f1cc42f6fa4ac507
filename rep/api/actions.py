"""Finds the commands in a definition's tree of actions."""

from collections.abc import Iterator

from rep.model.actions import Action, ActionList, RunAction, WrapperAction


def run_actions(action: Action | None) -> Iterator[RunAction]:
    """Yields every run action at or under `action`, in the order in which they are written."""
    for member in action.members().values() if action else ():
        if isinstance(member, RunAction):
            yield member
        elif isinstance(member, WrapperAction):
            yield from run_actions(member.action)
        elif isinstance(member, ActionList):
            for child in member.actions:
                yield from run_actions(child)
