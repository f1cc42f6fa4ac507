"""Speed and memory of `rep lager check`, `summary` and `timeline` on large logs, beside `jq -c .`.

The log is one push as the cell itself writes it, over and over on a cell that never restarts:
each time with new guids, later times and higher session numbers, so that it still conforms.
"""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from benchmarks.support.figure import Figure

RUNS_BY_SIZE_MB = {100: 3, 1000: 1}
"""The quickest run counts: a busy machine only ever adds time."""

_REP = (sys.executable, "-m", "rep", "lager")
_TIME = re.compile(r'"timestamp":"([\d.]+)')
_SESSION = re.compile(r'"session":"(\d+)(?:\.(\d+))?')
_GUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="rep-benchmark-") as directory:
        log, page = Path(directory, "rep.log"), Path(directory, "page.html")
        commands = {
            "check": [*_REP, "check", str(log)],
            "summary": [*_REP, "summary", str(log)],
            "timeline": [*_REP, "timeline", str(log)],
            "timeline --html": [*_REP, "timeline", str(log), "--html", str(page)],
        }
        if shutil.which("jq"):
            commands["jq"] = ["jq", "-c", ".", str(log)]
        for size_mb, runs in RUNS_BY_SIZE_MB.items():
            lines = write_log(log, size_mb * 10**6)
            rounds = [{name: _measure(it) for name, it in commands.items()} for _ in range(runs)]
            best = {name: min(each[name] for each in rounds) for name in commands}
            jq_rate = lines / best.pop("jq")[0] if "jq" in best else None
            for name, (seconds, rss_mb) in best.items():
                work = f"`{name}`, {size_mb:,} MB"
                target = 2 if jq_rate and name in ("check", "summary") else None
                rate = round(lines / seconds, -3)
                yield Figure(work, rate, "lines/s", "`jq -c .`", jq_rate, at_least=target)
                yield Figure(f"{work}, peak RSS", rss_mb, "MB", at_most=200)


def write_log(path: Path, size_bytes: int) -> int:
    """Writes at least so many bytes, and gives the number of lines."""
    scenario = [*_REP, "generate", "--scenario", "push", "--seed", "1"]
    lines = subprocess.check_output(scenario, encoding="utf-8").splitlines(keepends=True)
    requests = [n for n, line in enumerate(lines) if '"message":"rep.request.' in line]
    start_up, push = lines[: requests[0]], lines[requests[0] : requests[-1] + 1]
    total = len(start_up)
    with path.open("wb") as file:
        file.write("".join(start_up).encode())
        for text in _repeated(push):
            file.write(text.encode())
            total += len(push)
            if file.tell() >= size_bytes:
                break
    return total


def _repeated(push: list[str]) -> Iterator[str]:
    """Requests and operations count on at the root; background loops, one level down."""
    records = [json.loads(line) for line in push]
    period_s = int(float(records[-1]["timestamp"]) - float(records[0]["timestamp"])) + 2
    sessions = [[int(n) for n in record["data"]["session"].split(".")] for record in records]
    first_root = sessions[0][0]
    roots = max(session[0] for session in sessions) - first_root + 1
    ticks: defaultdict[int, set[int]] = defaultdict(set)
    for root, *below in sessions:
        ticks[root].update(below[:1])
    rng, old_guids = random.Random(1), sorted(set(_GUID.findall("".join(push))))

    def renumbered(match: re.Match[str], n: int) -> str:
        root, tick = int(match[1]), match[2]
        if root >= first_root:
            return f"{root + n * roots}{f'.{tick}' if tick else ''}"
        if tick:
            return f"{root}.{int(tick) + n * (max(ticks[root]) - min(ticks[root]) + 1)}"
        return str(root)

    def repetition(n: int) -> str:
        text = _TIME.sub(lambda m: f'"timestamp":"{float(m[1]) + n * period_s:.9f}', "".join(push))
        text = _SESSION.sub(lambda m: f'"session":"{renumbered(m, n)}', text)
        for guid in old_guids:
            text = text.replace(guid, str(uuid.UUID(bytes=rng.randbytes(16))))
        return text

    return map(repetition, count())


def _measure(command: list[str]) -> tuple[float, float]:
    """CPU seconds, which a busy neighbour disturbs less than the clock, and peak RSS in MB."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} exited with {os.waitstatus_to_exitcode(status)}")
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6
