"""Leaving a cluster in the background, finding it again and stopping it. Everything here blocks."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from rep.agent.state_dir import holder_of, state_home
from rep.base.errors import RepError
from rep.web.client import Client

DEFAULT_URL = "http://127.0.0.1:8889"
_ASK_TIMEOUT_S = 5
_STOP_TIMEOUT_S = 120


class Background:
    """The forked cluster's pipe to the command that waits for it to be ready."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe

    def release(self, stderr: Path) -> None:
        """Lets the waiting command exit, and sends all later output to `stderr`.

        That frees the terminal, or a pipe whose reader would otherwise wait for us.
        """
        try:
            stderr.parent.mkdir(exist_ok=True)
            log = os.open(stderr, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        except OSError:
            log = os.open(os.devnull, os.O_WRONLY)
        with open(os.devnull) as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        with suppress(OSError):
            os.write(self._pipe, b"ready")
        os.close(self._pipe)


def fork_into_background() -> Background:
    """Forks, and returns only in the child.

    The parent exits with 0 once the child is ready, or else with the child's status.
    """
    sys.stdout.flush()
    ready, pipe = os.pipe()
    if (pid := os.fork()) == 0:
        os.close(ready)
        os.setsid()
        return Background(pipe)
    os.close(pipe)
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda number, _: os.kill(pid, number))
    if os.read(ready, 1):
        sys.exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    sys.exit(status if status > 0 else 1)


class Running(NamedTuple):
    """A cluster's process, and the state directory that it has locked."""

    pid: int
    state_dir: Path


def find_running(*, api: str | None, state_dir: str | None) -> Running | None:
    """Finds the cluster to stop: by its state directory, its API, or the default directories.

    A pid counts only while it holds the lock on a state directory of this machine.
    """
    if state_dir:
        return _holder(Path(state_dir).expanduser())
    if answer := _ask(api or DEFAULT_URL):
        if _holder(answer.state_dir) != answer:
            raise RepError(
                f"the cluster at {api or DEFAULT_URL} is not yours, or not on this machine"
            )
        return answer
    found = (
        []
        if api
        else [each for path in sorted(state_home().glob("up.*")) if (each := _holder(path))]
    )
    if len(found) > 1:
        choices = " or ".join(str(each.state_dir) for each in found)
        raise RepError(f"several clusters are running: pass --state-dir {choices}")
    return found[0] if found else None


def stop(running: Running, *, now: bool) -> None:
    """Signals a cluster, and waits for it to exit. With `now`, workloads get no grace period."""
    try:
        process = psutil.Process(running.pid)
        process.terminate()
        if now:
            process.send_signal(signal.SIGINT)  # Two of one kind could arrive as one.
        deadline_s = time.monotonic() + _STOP_TIMEOUT_S
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline_s:
                raise RepError(
                    f"process {running.pid} is still stopping after {_STOP_TIMEOUT_S}s. "
                    f"Try `rep down --now`, and see {running.state_dir / 'logs'}"
                )
            time.sleep(0.02)
    except psutil.NoSuchProcess:
        pass
    except psutil.AccessDenied:
        raise RepError(f"process {running.pid} belongs to another user") from None


def _holder(state_dir: Path) -> Running | None:
    return Running(pid, state_dir) if (pid := holder_of(state_dir)) else None


def _ask(url: str) -> Running | None:
    """Asks `/api/info` which process serves it. None if nothing listens there."""
    try:
        info = Client(url, timeout_s=_ASK_TIMEOUT_S).get("info", into=dict[str, Any])
        return Running(int(info["pid"]), Path(info["state_dir"]))
    except (RepError, ValueError, LookupError, TypeError) as error:
        if isinstance(error.__cause__, ConnectionRefusedError):
            return None
        raise RepError(f"{url} does not answer as `rep up` does. Pass --state-dir") from error
