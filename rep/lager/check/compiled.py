"""Prepares a message of the catalogue, so that its lines can be judged quickly."""

import re

from rep.lager.check.catalogue import Message
from rep.lager.check.lifecycle import Trigger
from rep.lager.check.order import Role
from rep.lager.check.values import Fault, JsonObject, Types, key_faults, resource_faults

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
        pattern = ""
        for number in reversed(message.session.numbers):
            pattern = rf"\.{number or _NUMBER}){pattern}"
        # The groups nest: the first is the line's own id, the second its parent's, and so on.
        self.match_id = re.compile("(" * len(message.session.numbers) + pattern[2:]).fullmatch
        self._types = types
        self._has_resources = "total-resources" in message.keys
        tests = ((name, types.quick_test(key.type)) for name, key in message.keys.items())
        self._tests = [(name, test) for name, test in tests if test]
        self._good_layouts: set[tuple[object, ...]] = set()

    def faults(self, data: JsonObject) -> list[Fault]:
        """Returns what is wrong with the keys and values of one line's data."""
        faults = list(resource_faults(data)) if self._has_resources else []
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
