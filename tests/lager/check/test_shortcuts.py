"""Templates and histories save time, and never change a report."""

import copy
import json
import random

import pytest

from rep.lager.check import checker, order
from tests.lager.check import test_mutations as mutations
from tests.lager.check.samples import judge

VALUES = ["", "x", "*REDACTED*", "a-(truncated)", "é", "\0", 0, 1, 1.5, True, None, [], {}]


def compact(records):
    lines = (json.dumps(it, separators=(",", ":"), ensure_ascii=False) for it in records)
    return "".join(f"{line}\n" for line in lines).encode()


def damaged(log, rng):
    log = copy.deepcopy(log)
    for record in rng.sample(log, 12):
        parts = [
            record,
            record["data"],
            *(it for it in record["data"].values() if type(it) is dict),
        ]
        if part := rng.choice(parts):
            part[rng.choice([key for key in part if key != "data"])] = rng.choice(VALUES)
    for _ in range(3):
        at = rng.randrange(len(log) - 5)
        log.insert(at, log.pop(at + rng.randrange(5)))
        del log[rng.randrange(len(log))]
    return log


@pytest.mark.parametrize("year", [None, "2024"])
def test_the_report_is_the_same_with_and_without_them(logs, monkeypatch, year):
    rng = random.Random(1)
    busy = [log for log in logs if mutations.pairs(log, mutations.STEP_STARTS)]
    in_full = []
    judge_line = checker._Checker._judge_line
    monkeypatch.setattr(
        checker._Checker, "_judge_line", lambda *args: in_full.append(1) or judge_line(*args)
    )
    for _ in range(4):
        log = rng.choice(busy)
        text = compact(log + damaged(log, rng) + damaged(log, rng))
        monkeypatch.setattr(checker, "LEARN_EVERY", 10**9)
        monkeypatch.setattr(order, "_MAX_HISTORY", 0)
        plain = judge(text, vocabulary=year)
        monkeypatch.setattr(checker, "LEARN_EVERY", 1)
        monkeypatch.setattr(order, "_MAX_HISTORY", 300)
        in_full.clear()
        assert judge(text, vocabulary=year) == plain
        assert plain.findings
        assert len(in_full) < 0.7 * plain.records
