"""Prepares a message of the catalogue, so that its lines can be judged quickly."""

import re
from dataclasses import replace

from rep.lager.check.catalogue import Message
from rep.lager.check.lifecycle import Trigger
from rep.lager.check.order import Link, Role
from rep.lager.check.values import Fault, JsonObject, Types, key_faults, resource_faults
from rep.lager.check.years import years_of

_NUMBER = "[1-9][0-9]{0,18}"


class CompiledMessage:
    """A message with all that its lines need: id pattern, value tests, role and triggers."""

    def __init__(
        self, message: Message, types: Types, role: Role | None, triggers: tuple[Trigger, ...]
    ) -> None:
        self.message = message
        self.role = role
        self.triggers = triggers
        self.keys_of_2024 = [name for name, key in message.keys.items() if key.required == "2024"]
        self.years = years_of(message)
        self.faultless = 0
        """How many of its lines have been judged in full, and had no fault."""
        links = role.links if role else ()
        self.edges = [link.number for link in links]
        self.identity = role.work.table.identity if role else ""
        conditions = [*(link.condition for link in links), *(each.condition for each in triggers)]
        self.tested_keys = {condition.key for condition in conditions if condition}
        """The data keys whose values decide which links and triggers apply."""
        self.patterns = {name: types.pattern(key.type) for name, key in message.keys.items()}
        numbers = [str(number or _NUMBER) for number in message.session.numbers]
        depth = len(role.work.numbers) if role else len(numbers)
        work, below = r"\.".join(numbers[:depth]), "".join(rf"\.{n}" for n in numbers[depth:])
        self.id_pattern = f"(?P<work>{work})(?P<below>{below})"
        """Matches a session id, as the id of its piece of work and the rest."""
        self.match_id = re.compile(self.id_pattern.encode()).fullmatch
        self._roles: dict[tuple[Link, ...], Role] = {}
        self._types = types
        self.has_resources = "total-resources" in message.keys
        tests = ((name, types.quick_test(key.type)) for name, key in message.keys.items())
        self._tests = [(name, test) for name, test in tests if test]
        self._good_layouts: set[tuple[object, ...]] = set()

    def role_for(self, data: JsonObject) -> Role | None:
        """Returns the role of one line: the message's, less the links whose condition it fails."""
        if self.role is None or not any(link.condition for link in self.role.links):
            return self.role
        links = tuple(it for it in self.role.links if not it.condition or it.condition.holds(data))
        return self._roles.setdefault(links, replace(self.role, links=links))

    def triggers_for(self, data: JsonObject) -> tuple[Trigger, ...]:
        return tuple(trigger for trigger in self.triggers if trigger.condition.holds(data))

    def faults(self, data: JsonObject) -> list[Fault]:
        """Returns what is wrong with the keys and values of one line's data."""
        faults = list(resource_faults(data)) if self.has_resources else []
        # Nearly every line has the keys and types of an earlier good one.
        layout = (*data, *map(type, data.values()))
        if layout in self._good_layouts:
            for name, test in self._tests:
                if not test(data[name]):
                    break
            else:
                return faults
        keys = self.message.keys
        faults += (*self._types.faults(keys, data), *key_faults(keys, data))
        if not faults and "*REDACTED*" not in data.values():
            self._good_layouts.add(layout)
        return faults
