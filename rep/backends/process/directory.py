"""What is on disk for one container, and the way to its supervisor. Every call blocks."""

import fcntl
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rep.backends.process import supervisor
from rep.backends.process.files import Root
from rep.backends.protocol import BackendError, ContainerNotFoundError

SUPERVISOR_TIMEOUT_S = 30


class Record(msgspec.Struct, frozen=True):
    """A container's `container.json`. Written last and removed first, it marks a whole one."""

    host_ports: list[tuple[int, int]]
    """Container port and host port, in the order asked for."""
    mounted_bytes: int
    """The size of the mounts' copies, which does not count as disk usage."""
    ports: list[tuple[int, str]] = []
    """Every host port that it holds, with its protocol."""


@dataclass(frozen=True, slots=True)
class ContainerDir:
    """One container's directory: its root, its record, and its supervisor's files."""

    path: Path

    @property
    def handle(self) -> str:
        return self.path.name

    @property
    def root(self) -> Root:
        return Root(self.path / "root")

    @property
    def record_file(self) -> Path:
        return self.path / "container.json"

    def not_found(self) -> ContainerNotFoundError:
        return ContainerNotFoundError(f'container "{self.handle}" not found')

    def record(self) -> Record | None:
        try:
            return msgspec.json.decode(self.record_file.read_bytes(), type=Record)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def require_record(self) -> Record:
        """Returns the record, or raises `ContainerNotFoundError` unless the container is alive."""
        record = self.record()
        if record is None or self.supervisor_pid() is None:
            raise self.not_found()
        return record

    def status(self, process_id: str) -> int | None:
        """Returns the process's exit status, or None if it has not exited."""
        return read_number(self.path / supervisor.process_dir(process_id) / supervisor.STATUS_LINK)

    def start_supervisor(self) -> None:
        log_file = self.path / "supervisor.log"
        try:
            with log_file.open("wb") as log:
                started = subprocess.run(
                    [sys.executable, "-I", "-S", "-X", "utf8", supervisor.__file__],
                    cwd=self.path,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    start_new_session=True,
                    timeout=SUPERVISOR_TIMEOUT_S,
                )
        except subprocess.TimeoutExpired:
            raise BackendError("the container's supervisor did not start in time") from None
        if not started.stdout:
            last_line = log_file.read_text(errors="replace").strip().rpartition("\n")[2]
            raise BackendError(f"the container's supervisor did not start: {last_line}")

    def supervisor_pid(self) -> int | None:
        """Returns the supervisor's pid, or None if it is dead, whoever has that pid now."""
        try:
            with (self.path / supervisor.PID_FILE).open() as pid_file:
                try:
                    fcntl.flock(pid_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return int(pid_file.read())
        except FileNotFoundError:
            pass
        return None

    def ended_cpu_ns(self) -> int:
        return read_number(self.path / supervisor.CPU_LINK) or 0

    def connect(self, client: socket.socket) -> None:
        """Connects the socket to the supervisor."""
        # A socket's address holds about 100 bytes, so the way there is a short link.
        with tempfile.TemporaryDirectory(dir="/tmp", prefix="rep-") as shortcuts:
            shortcut = Path(shortcuts, "socket")
            shortcut.symlink_to(self.path / supervisor.SOCKET)
            client.settimeout(SUPERVISOR_TIMEOUT_S)
            try:
                client.connect(str(shortcut))
            except (FileNotFoundError, ConnectionRefusedError) as error:
                raise self.not_found() from error


def read_number(link: Path) -> int | None:
    """Reads a number that the supervisor has published as a symlink, if there is one."""
    try:
        return int(link.readlink().name)
    except FileNotFoundError:
        return None
