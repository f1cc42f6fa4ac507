"""Runs rep's commands in tests, as a person at a terminal would, against a real cluster."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress

import pytest
from click.testing import CliRunner

from rep.cli import main
from rep.testing import assert_conforms
from tests.support.engine import TOOLBOX

REP = (sys.executable, "-m", "rep")
SHORT_INTERVALS = {
    "REP_UNHEALTHY_MONITORING_INTERVAL": "100ms",
    "REP_GRACEFUL_SHUTDOWN_INTERVAL": "5s",
}

on_both_backends = pytest.mark.parametrize(
    "backend", [pytest.param("docker", marks=pytest.mark.docker), "process"]
)
on_docker = pytest.mark.parametrize("backend", [pytest.param("docker", marks=pytest.mark.docker)])


class Terminal:
    """Runs commands against the cluster at `url`."""

    def __init__(self, url):
        self.url = url

    def __call__(self, *args, status=0, stdin=None):
        """Runs a command in this process, which is quick, and checks its exit status."""
        result = CliRunner().invoke(
            main, list(map(str, args)), stdin, {"REP_API": self.url}, catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    def json(self, *args):
        return json.loads(self(*args, "--json").stdout)

    @contextmanager
    def spawn(self, *args, env=None, **options):
        """Runs a command as a child process, for tests of signals, pipes and terminals."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        # A suite that runs in the background has SIGINT ignored, and children inherit that.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        environ = os.environ | {"REP_API": self.url} | (env or {})
        with subprocess.Popen([*REP, *args], env=environ, **pipes | options) as process:
            try:
                yield process
            finally:
                process.kill()

    def page(self, name, path="/"):
        """Fetches a page from the app `name`, through the cluster's router."""
        request = urllib.request.Request(self.url + path, headers={"Host": f"{name}.localhost"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return reply.read().decode()


def on_a_terminal(rep, *args, columns):
    """Runs a command on a pseudo-terminal, and returns the lines that it printed."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    seen, env = b"", {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": ""}
    with rep.spawn(*args, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        with suppress(OSError):  # Linux ends a terminal with EIO.
            while data := os.read(ours, 2**16):
                seen += data
    os.close(ours)
    return seen.decode().splitlines()


class Screen(ExitStack):
    """Runs a command on a pseudo-terminal that a test types on. It must restore the mode."""

    def __init__(self, rep, *args):
        super().__init__()
        self.keyboard, self._theirs = pty.openpty()
        self.callback(os.close, self.keyboard)
        self.callback(os.close, self._theirs)
        termios.tcsetwinsize(self._theirs, (24, 100))
        self._mode, self._seen = termios.tcgetattr(self._theirs), b""
        env = {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "", "LINES": ""}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs)
        self.process = self.enter_context(rep.spawn(*args, env=env, **streams))

    def shows(self, pattern):
        """Reads until the pattern has been printed."""
        while not re.search(pattern, self._seen):
            assert select.select([self.keyboard], [], [], 60)[0], self._seen
            self._seen += os.read(self.keyboard, 2**16)

    def wait(self):
        while self.process.poll() is None:  # It would block on a terminal that nobody reads.
            if select.select([self.keyboard], [], [], 0.02)[0]:
                os.read(self.keyboard, 2**16)
        assert termios.tcgetattr(self._theirs) == self._mode
        return self.process.returncode


def until(probe, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


@contextmanager
def running_cluster(backend, directory, *flags):
    """Runs `rep up`, yields a `Terminal` for it, and afterwards checks the cells' logs."""
    ready = directory / "ready.json"
    environ = {name: value for name, value in os.environ.items() if not name.startswith("REP_")}
    environ |= SHORT_INTERVALS | {"REP_TOOLBOX_IMAGE": TOOLBOX}
    places = ("--listen", "127.0.0.1:0", "--state-dir", directory / "state", "--ready-file", ready)
    command = [*REP, "up", "--backend", backend, *places, *flags]
    with subprocess.Popen(command, env=environ, stdout=subprocess.DEVNULL) as up:
        try:
            until(lambda: ready.exists() or up.poll() is not None, timeout_s=300)  # For a guest.
            yield Terminal(json.loads(ready.read_text())["api_url"])
        finally:
            up.terminate()
    for log in (directory / "state/logs").glob("cell-*.log"):
        if log.stat().st_size:
            assert_conforms(log)
