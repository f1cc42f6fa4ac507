"""Follows each container from one operation to the next, with the catalogue's state machines."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from rep.lager.check.catalogue import Message
from rep.lager.check.notation import Condition, Event, Machine, select
from rep.lager.check.report import Findings
from rep.lager.check.writer import Writer

MAX_CONTAINERS = 50_000


class Trigger(NamedTuple):
    """An event of a state machine that a message causes, if its data meets the condition."""

    rule: str
    event: Event
    condition: Condition
    action: str


def triggers_of(message: Message, machines: Sequence[Machine]) -> tuple[Trigger, ...]:
    action = message.name.removeprefix(message.session.prefix)
    return tuple(
        Trigger(machine.rule, event, condition, action)
        for machine in machines
        for event in machine.events
        if (condition := select(event.on, message.name))
    )


class Lifecycles:
    """Tracks each container's state, and reports events that cannot happen in it.

    A container that is first seen, or last seen before a restart, may be in any state.
    """

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._states: dict[tuple[Writer, int, str, int], tuple[str, int]] = {}

    def follow(self, line: int, writer: Writer, triggers: Sequence[Trigger], guid: str) -> None:
        """Applies one line's events to the container that it names."""
        for rule, event, _, action in triggers:
            key = (writer, writer.run, rule, hash(guid))
            state, since = self._states.get(key, ("", 0))
            if expected := event.never.get(state):
                found = f'{action}, while "{guid}" is {state} since line {since}'
                # Two cells may each have a container for the same task.
                self._findings.hold(writer.one_cell_premise, line, rule, expected, found)
            if (moved := event.moves.get(state, event.moves.get("*"))) is not None:
                self._states.pop(key, None)
                if moved:
                    self._states[key] = (moved, line)
        if len(self._states) > MAX_CONTAINERS:
            self._states = dict(islice(self._states.items(), MAX_CONTAINERS // 2, None))
