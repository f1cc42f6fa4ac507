"""`rep up --tls`, as Diego's programs see it."""

import json
import os
import re
import shlex
from contextlib import asynccontextmanager

from tests.diego.harness.certificates import Certificates
from tests.diego.harness.programs import Program
from tests.support.agent import REP


class ClusterCertificates(Certificates):
    """Those that the cluster made."""

    def __init__(self, exports):
        names = ("CA_CERT_FILE", "CLIENT_CERT_FILE", "CLIENT_KEY_FILE")
        self.ca, self.cert, self.key = (exports[name] for name in names)


class Cluster:
    def __init__(self, directory, flags):
        self._ready = directory / "ready.json"
        where = ("--state-dir", directory / "state", "--ready-file", self._ready)
        command = [*REP, "up", "--tls", "--listen", "127.0.0.1:0", *where, *flags]
        self.program = Program("rep-up", command, directory, ready=self._is_ready)

    async def _is_ready(self):
        return self._ready.exists()

    @property
    def urls(self):
        return json.loads(self._ready.read_text())

    @property
    def exports(self):
        """What the cluster told its user to paste into a shell."""
        lines = re.findall(r"^ *export (.*)", self.program.logs[-1].read_text(), re.M)
        return dict(shlex.split(line)[0].split("=", 1) for line in lines)

    @property
    def environment(self):
        return {"PATH": os.environ["PATH"], **self.exports}


@asynccontextmanager
async def running_cluster(directory, *flags):
    cluster = Cluster(directory, flags)
    try:
        await cluster.program.start()
        yield cluster
    finally:
        status = await cluster.program.stop()
    assert status == 0, cluster.program.stderr
