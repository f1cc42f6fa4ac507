"""The BBS's event streams, as cfdot prints them."""

import json
from functools import partial

from tests.diego.harness.programs import Program, diego_program

_STREAMS = {
    "/v1/events/tasks.r1": ["task-events"],
    "/v1/events/lrp_instances.r1": ["lrp-events", "--exclude-actual-lrp-groups"],
}


class Events:
    def __init__(self, cfdot, directory, *, access_log):
        async def subscribed(route):
            return route in access_log.read_text()

        self.streams = [
            Program(
                args[0],
                [diego_program("cfdot"), *args],
                directory,
                ready=partial(subscribed, route),
                env=cfdot.environment,
            )
            for route, args in _STREAMS.items()
        ]

    def of(self, guid):
        """Each state that a task or an LRP's instances have had. `removed` marks a last one."""
        lines = [line for each in self.streams for line in _whole_lines(each.logs[-1])]
        records = filter(None, (_record(**json.loads(line)) for line in lines))
        return [each for each in records if guid == each.get("task_guid", each.get("process_guid"))]


def is_routable(instance):
    """cfdot spells the inner key with a capital in change events."""
    return any((instance["OptionalRoutable"] or {}).values())


def _whole_lines(log):
    return log.read_bytes().split(b"\n")[:-1]


def _record(type, data):  # noqa: A002
    subject, _, change = type.rpartition("_")
    if subject not in ("task", "actual_lrp_instance"):
        return None
    if change == "changed":
        return data | data["after"]
    return (data.get("task") or data["actual_lrp"]) | {"removed": change == "removed"}
