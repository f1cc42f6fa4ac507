"""Each fault, made at random places in conforming logs, is found and its line named."""

import copy
import random

import pytest

from tests.lager.check.samples import errors

TRIES = 25

# Within one session.
ORDERED = [
    ("starting", "complete"),
    ("operation.starting", "operation.finished"),
    ("providing", "provided"),
    ("starting-task", "succeeded-starting-task"),
    ("creating-container", "succeeded-running-container-in-garden"),
    ("creating-container-in-garden", "created-container-in-garden"),
    ("completing-task", "deleting-container"),
    ("acquired-limiter", "fetch-starting"),
    ("fetch-complete", "stream-in-complete"),
    ("upload-starting", "upload-successful"),
    ("running", "process-exit"),
]
STEP_STARTS = [
    ("running", "process-exit"),
    ("acquiring-limiter", "acquired-limiter"),
    ("fetch-starting", "fetch-complete"),
    ("upload-starting", "upload-successful"),
]


def changed(log, index):
    log[index] = copy.deepcopy(log[index])
    return log[index]


def pick(log, rng, wanted=lambda record: True):
    return rng.choice([index for index, record in enumerate(log) if wanted(record)])


def pairs(log, endings):
    """The indexes of lines of one session that end as a pair of `endings` does."""
    seen, result = {}, []
    for index, record in enumerate(log):
        message, data = record["message"], record["data"]
        for first, second in endings:
            key = (first, data.get("session"), data.get("container-guid"))
            if message.endswith((f".{first}", f"-{first}" if "." in first else f".{first}")):
                seen[key] = index
            elif message.endswith(second if "." in second else f".{second}") and key in seen:
                result.append((seen.pop(key), index))
    # These run again and again under one id, so one line of theirs can stand in for another.
    repeating = ("readiness-check", "garden-health.", "container-reaper.starting")
    return [it for it in result if not any(name in log[it[0]]["message"] for name in repeating)]


def numeric_timestamp(log, rng):
    changed(log, index := pick(log, rng))["timestamp"] = 1482488862.619482
    return index, "timestamp"


def missing_key(log, rng):
    data = changed(log, index := pick(log, rng, lambda it: it["data"]))["data"]
    del data[rng.choice(sorted(data.keys() - {"lock-owner", "request-uuid"}))]
    return index, "missing-key"


def wrong_type(log, rng):
    data = changed(log, index := pick(log, rng, lambda it: it["data"]))["data"]
    key = rng.choice(sorted(data))
    data[key] = rng.choice([it for it in ("7", 7, 7.5, True) if type(it) is not type(data[key])])
    return index, "value-type"


def level_out_of_range(log, rng):
    record = changed(log, index := pick(log, rng))
    record |= {"level": "warn"} if "level" in record else {"log_level": rng.choice([-1, 4, 9])}
    return index, "level"


def unfitting_session(log, rng):
    data = changed(log, index := pick(log, rng, lambda it: "session" in it["data"]))["data"]
    session = data["session"]
    data["session"] = rng.choice([f"{session}.1", session.rpartition(".")[0], f"{session}x"])
    return index, "session"


def swapped_lines(log, rng):
    first, second = rng.choice(pairs(log, ORDERED))
    log[first], log[second] = log[second], log[first]
    return first, "order"


def step_without_start(log, rng):
    whole = {
        each["data"]["container-guid"] for each in log if "running-container" in each["message"]
    }
    first, second = rng.choice(
        [it for it in pairs(log, STEP_STARTS) if log[it[0]]["data"]["container-guid"] in whole]
    )
    del log[first]
    return second - 1, "missing-start"


def free_above_total(log, rng):
    index = pick(log, rng, lambda it: it["message"].endswith(".provided"))
    data = changed(log, index)["data"]
    key = rng.choice(["MemoryMB", "DiskMB", "Containers"])
    data["available-resources"][key] = data["total-resources"][key] + 1
    return index, "resources"


@pytest.mark.parametrize(
    "mutate",
    [
        numeric_timestamp,
        missing_key,
        wrong_type,
        level_out_of_range,
        unfitting_session,
        swapped_lines,
        step_without_start,
        free_above_total,
    ],
)
def test_a_fault_is_found_at_its_line(logs, mutate):
    rng = random.Random(mutate.__name__)
    busy = [log for log in logs if pairs(log, STEP_STARTS)]
    for _ in range(TRIES):
        log = list(rng.choice(busy))
        index, rule = mutate(log, rng)
        assert (index + 1, rule) in errors(log), log[index]
