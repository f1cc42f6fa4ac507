"""The parent of one container's processes, which outlives the agent.

It runs as a script in the container's directory, and imports only a little of the standard
library, so that it starts quickly and stays small.

One connection to `SOCKET` stands for one process:

    agent       a `Request`, as a line of JSON
    supervisor  a line: empty if the process exists, now or from before, else why it cannot
    agent       a byte for each signal to send: its number
    supervisor  a byte whenever there is more output, and end of file once there is a status

Output and status go to `process_dir(id)`, so no workload ever waits for the agent. Output is a
series of numbered segments, of which the newest few are kept. A segment holds `FRAME` headers,
each followed by its data, and is complete once it has `SEGMENT_BYTES`.

A request with `stdio` is a session: it gets those files as its streams, and is killed when its
connection closes.

Only a parent can signal without a race: a pid is not reused until it has been reaped, nor while
its group has members.
"""

import fcntl
import json
import os
import resource
import selectors
import signal
import socket
import struct
import subprocess
import sys
import termios
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO, NotRequired, TypedDict

SOCKET = "supervisor.sock"
PID_FILE = "supervisor.pid"
"""Holds the supervisor's pid. It is locked while that lives, so a stale pid is never believed."""
CPU_LINK = "cpu-ns"
"""A symlink whose target is the CPU time of the processes that have ended."""
STATUS_LINK = "status"
LOST_LINK = "lost"
"""Exists if the last of a process's output could not be stored."""
FRAME = struct.Struct(">BI")
"""The header of a piece of output: 1 for stdout, 2 for stderr or `LOSS`, and a length."""
LOSS = 0
SEGMENT_BYTES = 4 * 2**20
SEGMENTS_KEPT = 4

_PIPE_BYTES = 2**20  # One read of this size empties any pipe.
_PR_SET_CHILD_SUBREAPER = 36
_LINGER_POLL_S = 0.02


class Request(TypedDict):
    """The process that the agent wants started, or attached to if its id is known."""

    id: str
    executable: str
    argv: list[str]
    cwd: str
    env: dict[str, str]
    nofile: int | None
    stdio: NotRequired[list[str]]


def process_dir(process_id: str) -> str:
    return f"process-{process_id}"


class _Job:
    """A running process."""

    def __init__(self, directory: Path, child: subprocess.Popen[bytes]) -> None:
        self.directory = directory
        self.child = child
        self.pipes = {n: pipe for n, pipe in ((1, child.stdout), (2, child.stderr)) if pipe}
        self.is_session = not self.pipes
        self.watchers: set[socket.socket] = set()
        self.running = True
        """It has not ended, or something that was signalled with it has not."""
        self._signalled: set[int] = set()
        self._segment = self._offset = 0
        self._has_lost_output = False

    def relay(self, stream: int) -> bool:
        """Stores what the stream holds, and tells the agent. False at end of file.

        What children write after the process has ended is read and dropped.
        """
        try:
            data = os.read(self.pipes[stream].fileno(), _PIPE_BYTES)
        except BlockingIOError:
            return True
        if data and self.running:
            loss = FRAME.pack(LOSS, 0) if self._has_lost_output else b""
            self._has_lost_output = True
            with suppress(OSError):  # A full disk costs output, not the workload.
                self._append(loss + FRAME.pack(stream, len(data)) + data)
            for watcher in self.watchers:
                with suppress(OSError):  # It is gone, or has yet to read the earlier bytes.
                    watcher.send(b".")
        return bool(data)

    def signal(self, number: int) -> None:
        if self.running:
            with suppress(OSError):  # macOS refuses a group of zombies.
                self._signalled |= _members(self.child.pid)
                os.killpg(self.child.pid, number)

    def end_if_over(self) -> None:
        """Ends a reaped process. A shell dies of a signal at once, so its child is waited for."""
        code, group = self.child.returncode, self.child.pid
        if code is None or any(_is_member(pid, group) for pid in self._signalled):
            return
        for stream, pipe in self.pipes.items():
            if not pipe.closed:
                self.relay(stream)
        self.running = False
        with suppress(OSError):
            if self._has_lost_output:
                _publish(self.directory / LOST_LINK, 1)
        with suppress(OSError):
            _publish(self.directory / STATUS_LINK, code if code >= 0 else 128 - code)
        for watcher in self.watchers:
            with suppress(OSError):
                watcher.shutdown(socket.SHUT_WR)

    def _append(self, frame: bytes) -> None:
        with (self.directory / str(self._segment)).open("ab", buffering=0) as segment:
            if segment.write(frame) < len(frame):
                segment.truncate(self._offset)
                return
        self._has_lost_output = False
        self._offset += len(frame)
        if self._offset >= SEGMENT_BYTES:
            self._segment, self._offset = self._segment + 1, 0
            (self.directory / str(self._segment - SEGMENTS_KEPT)).unlink(missing_ok=True)


class _Supervisor:
    """The event loop: takes the agent's requests, stores output, and reaps children."""

    def __init__(self) -> None:
        self._jobs: dict[str, _Job] = {}
        self._selector = selectors.DefaultSelector()

        listener = socket.socket(socket.AF_UNIX)
        listener.bind(SOCKET)
        listener.listen()
        self._watch(listener, partial(self._accept, listener))

        wakeup, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        signal.set_wakeup_fd(self._wakeup_writer.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._watch(wakeup, partial(self._reap, wakeup))

    def serve(self) -> None:
        while True:
            reaped = any(job.child.returncode is not None for job in self._jobs.values())
            for key, _ in self._selector.select(_LINGER_POLL_S if reaped else None):
                key.data()
            for process_id, job in list(self._jobs.items()):
                job.end_if_over()
                if not job.running:
                    del self._jobs[process_id]

    def _watch(self, source: socket.socket | IO[bytes], on_read: Callable[[], None]) -> None:
        os.set_blocking(source.fileno(), False)
        self._selector.register(source, selectors.EVENT_READ, on_read)

    def _drop(self, source: socket.socket | IO[bytes]) -> None:
        self._selector.unregister(source)
        source.close()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(BlockingIOError, ConnectionError):
            agent, _ = listener.accept()
            self._watch(agent, partial(self._read_request, agent, bytearray()))

    def _read_request(self, agent: socket.socket, line: bytearray) -> None:
        data = _receive(agent)
        line += data
        if not data:
            self._drop(agent)
        elif line.endswith(b"\n"):
            self._answer(agent, json.loads(line))

    def _answer(self, agent: socket.socket, request: Request) -> None:
        refusal = ""
        try:
            self._start_once(request)
        except OSError as error:
            refusal = error.strerror or str(error)
        except (ValueError, subprocess.SubprocessError) as error:
            refusal = str(error)
        with suppress(OSError):
            agent.send(f"{refusal}\n".encode())
        if job := self._jobs.get(request["id"]):
            job.watchers.add(agent)
            on_read = partial(self._read_signals, agent, job)
            self._selector.modify(agent, selectors.EVENT_READ, on_read)
        else:
            self._drop(agent)

    def _read_signals(self, agent: socket.socket, job: _Job) -> None:
        numbers = _receive(agent)
        for number in numbers:
            job.signal(number)
        if not numbers:
            job.watchers.remove(agent)
            if job.is_session:
                job.signal(signal.SIGKILL)
            self._drop(agent)

    def _start_once(self, request: Request) -> None:
        directory = Path(process_dir(request["id"]))
        if directory.exists():
            return
        directory.mkdir()
        try:
            job = self._jobs[request["id"]] = _Job(directory, _spawn(request))
        except Exception:
            directory.rmdir()
            raise
        for stream, pipe in job.pipes.items():
            self._watch(pipe, partial(self._relay, job, stream))

    def _relay(self, job: _Job, stream: int) -> None:
        if not job.relay(stream):
            self._drop(job.pipes[stream])

    def _reap(self, wakeup: socket.socket) -> None:
        _receive(wakeup)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                _record_cpu()
                for job in self._jobs.values():
                    if job.child.pid == ended[0]:
                        job.child.returncode = os.waitstatus_to_exitcode(ended[1])


def _members(group: int) -> set[int]:
    """The pids in a process group. Where there is no /proc, its negative stands for them all."""
    if sys.platform != "linux":
        return {-group}
    pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit())
    return {pid for pid in pids if _is_member(pid, group)}


def _is_member(pid: int, group: int) -> bool:
    with suppress(OSError):
        os.kill(pid, 0)
        return pid < 0 or os.getpgid(pid) == group
    return False


def _spawn(request: Request) -> subprocess.Popen[bytes]:
    nofile = request["nofile"]
    streams = [subprocess.DEVNULL, subprocess.PIPE, subprocess.PIPE]
    with ExitStack() as opened:
        for number, path in enumerate(request.get("stdio", ())):
            mode = os.O_WRONLY if number else os.O_RDONLY
            if Path(path).is_char_device():
                mode = os.O_RDWR
            # Must not wait for the other end of a pipe, which a dead agent would never open.
            streams[number] = os.open(path, mode | os.O_NONBLOCK | os.O_NOCTTY)
            opened.callback(os.close, streams[number])
            os.set_blocking(streams[number], True)
        tty = os.isatty(streams[0])
        return subprocess.Popen(
            request["argv"],
            executable=request["executable"],
            cwd=request["cwd"],
            env=request["env"],
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            start_new_session=tty,
            process_group=None if tty else 0,
            preexec_fn=partial(_prepare_child, nofile, tty) if tty or nofile is not None else None,
        )


def _prepare_child(nofile: int | None, tty: bool) -> None:
    if tty:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    if nofile is not None:
        _limit_open_files(nofile)


def _limit_open_files(wanted: int) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = wanted if most == resource.RLIM_INFINITY else min(wanted, most)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))


def _record_cpu() -> None:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    with suppress(OSError):
        _publish(CPU_LINK, round((used.ru_utime + used.ru_stime) * 1e9))


def _publish(link: str | Path, number: int) -> None:
    """Stores a number as a symlink's target, which appears whole and needs no free disk block."""
    draft = Path(f"{link}.new")
    draft.symlink_to(str(number))
    draft.replace(link)


def _receive(source: socket.socket) -> bytes:
    try:
        return source.recv(2**16)
    except ConnectionError:
        return b""


def _reset_signals() -> None:
    """Unblocks signals and stops ignoring them, or workloads would inherit the agent's settings.

    SIGPIPE and SIGXFSZ are left for `Popen` to reset.
    """
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def _adopt_orphans() -> None:
    """Keeps even a daemon below the supervisor, where `destroy` finds it."""
    if sys.platform == "linux":
        with suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def main() -> None:
    if os.fork():  # Leaves the agent no child to reap.
        os._exit(0)
    os.setsid()
    _reset_signals()
    _adopt_orphans()
    with Path(PID_FILE).open("w") as pid_file:
        print(os.getpid(), file=pid_file, flush=True)
        fcntl.flock(pid_file, fcntl.LOCK_EX)
        supervisor = _Supervisor()
        print("ready", flush=True)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The agent reads to end of file.
        supervisor.serve()


if __name__ == "__main__":
    main()
