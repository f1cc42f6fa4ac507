"""A scenario recorded with the stock cell, and the comparison of our cell with it."""

import asyncio
import hashlib
import json
import re
from contextlib import suppress

from tests.diego.harness.cell import CELL_IDS
from tests.diego.harness.events import is_routable
from tests.support.blobstore import make_tgz, make_zip
from tests.support.reference import CAPTURES
from tests.support.waiting import eventually

_APP = make_zip({"app.txt": b"app\n"})
_CELL_NAMES = {cell_id: name for name, cell_id in CELL_IDS.items()}
_TASK_KEYS = ("state", "failed", "failure_reason", "result", "rejection_count", "rejection_reason")
_MASKS = (
    (r"\d+\.\d+\.\d+\.\d+", "ADDRESS"),
    (r"after \d+\.\d+s|after \d+s(?=:)| in [\d.]+[µm]?s", " DURATION"),
    (r"(?<=failed to create container: ).+", "THE RUNTIME'S WORDS"),
)


def recordings():
    return json.loads((CAPTURES / "outcomes.json").read_text())


class Scenario:
    """`definitions`, `outcomes` and `histories` are by guid.

    Where we differ on purpose, a test changes them before it calls `ends_as_expected`.
    """

    def __init__(self, name, blobs):
        blobs.put("app.zip", _APP, etag="v1")
        blobs.put("dep.tgz", make_tgz({"dep.txt": b"dep\n"}), etag="v1")
        blobs.put("plain.txt", b"plain\n")
        text = json.dumps(recordings()[name])
        text = re.sub(r"da1c534b[0-9a-f]{56}", hashlib.sha256(_APP).hexdigest(), text)
        text = text.replace("http://127.0.0.1:8081/", blobs.url())
        # A registry that has no images, so that no pull leaves the machine.
        text = text.replace("docker:///no-such", f"docker://127.0.0.1:{blobs.port}/no-such")
        recorded = json.loads(text)
        work = {each["guid"]: each for each in recorded["work"]}
        self.config_changes = recorded["rep_config_changes"]
        self.definitions = {guid: each["definition"] for guid, each in work.items()}
        self.outcomes = {guid: each["outcome"] for guid, each in work.items()}
        self.histories = {
            guid: [entry.split(" ", 1)[1] for entry in each["history"]]
            for guid, each in work.items()
        }

    async def desire(self, plane, *guids):
        """Those, or else all."""
        for guid in guids or self.definitions:
            await plane.cfdot.desire(self.definitions[guid])

    async def ends_as_expected(self, plane):
        # As sets: the BBS emits each event from a goroutine of its own, so their order can vary.
        await _settles(
            lambda: {guid: set(history(plane, guid)) for guid in self.histories},
            {guid: set(entries) for guid, entries in self.histories.items()},
            timeout_s=150,
        )
        await _settles(lambda: self._read_outcomes(plane), _masked(self.outcomes), timeout_s=90)

    async def _read_outcomes(self, plane):
        found = {guid: None if "task_guid" in it else [] for guid, it in self.definitions.items()}
        for task in await plane.cfdot("tasks"):
            found[task["task_guid"]] = {key: task[key] for key in _TASK_KEYS}
        for instance in sorted(await plane.cfdot("actual-lrps"), key=lambda it: it["state"]):
            found[instance["process_guid"]].append(_instance_outcome(instance))
        return _masked(found)


def history(plane, guid):
    """In the recordings' notation."""
    return [
        _task_entry(each) if "task_guid" in each else _instance_entry(each)
        for each in plane.events.of(guid)
    ]


async def _settles(read, expected, *, timeout_s):
    found = None

    async def matches():
        nonlocal found
        reading = read()
        found = await reading if asyncio.iscoroutine(reading) else reading
        return found == expected

    with suppress(TimeoutError):
        await eventually(matches, timeout_s=timeout_s, interval_s=0.2)
    assert found == expected


def _task_entry(task):
    if task.get("removed"):
        return "removed"
    rejected = task["state"] == "Pending" and task["rejection_count"]
    return f"Pending (rejected {rejected}x)" if rejected else task["state"]


def _instance_entry(instance):
    words = (
        instance.get("removed") and "removed",
        instance["state"],
        instance["presence"] != "ORDINARY" and instance["presence"],
        instance["cell_id"] and f"on {_CELL_NAMES[instance['cell_id']]}",
        instance["crash_count"] and f"crash_count={instance['crash_count']}",
        is_routable(instance) and "routable",
        instance.get("placement_error") and "placement_error",
    )
    return " ".join(filter(None, words))


def _instance_outcome(instance):
    return {
        **{key: instance[key] for key in ("index", "state", "presence", "crash_count")},
        **{key: instance.get(key, "") for key in ("crash_reason", "placement_error")},
        "cell_id": _CELL_NAMES.get(instance["cell_id"], ""),
        "routable": is_routable(instance),
    }


def _masked(value):
    match value:
        case dict():
            return {key: _masked(each) for key, each in value.items()}
        case list():
            return [_masked(each) for each in value]
        case str():
            for pattern, mask in _MASKS:
                value = re.sub(pattern, mask, value)
    return value
