"""Finds a container's processes among the host's, to measure or kill them. Every call blocks."""

import os
import time
from collections import defaultdict
from contextlib import suppress

import psutil

from rep.backends.process.directory import ContainerDir, Record
from rep.backends.protocol import BackendError, Usage

_KILL_TIMEOUT_S = 30


class ProcessTable:
    """The host's processes at one moment."""

    def __init__(self) -> None:
        self._processes: list[psutil.Process] = []
        self._children: defaultdict[int, list[psutil.Process]] = defaultdict(list)
        self._sessions: defaultdict[int, list[psutil.Process]] = defaultdict(list)
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                self._processes.append(process)
                self._children[process.ppid()].append(process)
                self._sessions[os.getsid(pid)].append(process)

    def family(self, supervisor_pid: int) -> set[psutil.Process]:
        """Returns the supervisor's session and its descendants, without the supervisor."""
        found = set()
        pending = list(self._sessions[supervisor_pid])
        while pending:
            if (process := pending.pop()) not in found:
                found.add(process)
                pending += self._children[process.pid]
        return {process for process in found if process.pid != supervisor_pid}

    def marked(self, container: ContainerDir) -> set[psutil.Process]:
        """Returns the processes that were started with the container's `$CONTAINER_ROOT`."""
        root, found = str(container.root.path), set()
        for process in self._processes:
            with suppress(psutil.Error, OSError):
                if process.environ().get("CONTAINER_ROOT") == root:
                    found.add(process)
        return found


def measure(
    container: ContainerDir, record: Record, family: set[psutil.Process], *, disk: bool
) -> Usage:
    cpu_ns, memory_bytes = container.ended_cpu_ns(), 0
    for process in family:
        with suppress(psutil.Error):
            cpu_ns += round(sum(process.cpu_times()[:4]) * 1e9)  # Its own and its ended children's.
            memory_bytes += process.memory_info().rss
    at_s = time.monotonic()
    disk_bytes = max(0, container.root.size_bytes() - record.mounted_bytes) if disk else 0
    return Usage(cpu_ns=cpu_ns, memory_bytes=memory_bytes, disk_bytes=disk_bytes, at_s=at_s)


def kill_all(container: ContainerDir) -> None:
    """Kills the container's processes and then its supervisor, and waits until they are gone.

    psutil checks each process's start time, so none of these signals meets a reused pid.
    """
    deadline = time.monotonic() + _KILL_TIMEOUT_S
    pid = container.supervisor_pid()
    supervisor = psutil.Process(pid) if pid else None
    if supervisor:
        # Stopped, it starts nothing new and reports no status, but still adopts orphans.
        supervisor.suspend()

    previous = None
    while True:
        table = ProcessTable()
        members = table.family(pid) if pid else set()
        if not (pid and psutil.LINUX):  # Nobody has adopted the orphans.
            members |= table.marked(container)
        # A process can fork and end during a scan, so it takes two that agree.
        if members == previous and not any(map(_alive, members)):
            break
        for process in members:
            with suppress(psutil.Error):
                process.kill()
        previous = members
        _pause(deadline)

    if supervisor:
        supervisor.kill()
        while container.supervisor_pid():
            _pause(deadline)


def _alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _pause(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise BackendError(f"the container's processes outlived KILL by {_KILL_TIMEOUT_S} s")
    time.sleep(0.002)
