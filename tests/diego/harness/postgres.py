"""The database server under Locket and the BBS."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.diego.harness.programs import reserved_port


def find_postgres():
    """The directory of the server's programs, which Debian keeps off the `PATH`."""
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].resolve().parent if found else None


@dataclass(frozen=True)
class Database:
    server_url: str
    name: str = "postgres"

    @property
    def url(self):
        return f"{self.server_url}/{self.name}"

    def execute(self, sql):
        command = [find_postgres() / "psql", "--no-psqlrc", "-At", "-c", sql, self.url]
        return subprocess.check_output(command, text=True).strip()

    def create_another(self):
        name = f"diego_{secrets.token_hex(4)}"
        self.execute(f"CREATE DATABASE {name}")
        return Database(self.server_url, name)


@contextmanager
def running_postgres():
    programs, password = find_postgres(), secrets.token_hex(16)
    # Not under pytest's directory, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="rep-postgres-") as home, reserved_port() as port:
        Path(home, "password").write_text(password)
        options = {"cwd": home, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (home, Path(home, "password")):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        layout = "-D data -U diego -A scram-sha-256 --pwfile=password -E UTF8 --no-locale --no-sync"
        subprocess.run([programs / "initdb", *layout.split()], check=True, **options)
        address = ["-h", "127.0.0.1", "-p", str(port)]
        serve = [programs / "postgres", "-D", "data", *address, "-k", "", "-c", "fsync=off"]
        with subprocess.Popen(serve, **options) as server:
            try:
                while subprocess.run([programs / "pg_isready", "--quiet", *address]).returncode:
                    assert server.poll() is None, "PostgreSQL exited"
                    time.sleep(0.1)
                yield Database(f"postgres://diego:{password}@127.0.0.1:{port}")
            finally:
                server.send_signal(signal.SIGINT)  # On SIGTERM it would wait for its clients.
