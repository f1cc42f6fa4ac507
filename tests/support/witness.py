"""A server that workloads call, so that what they did is known without asking the agent."""

import asyncio
import ipaddress
import shlex
import sys
from collections import Counter
from contextlib import asynccontextmanager

from tests.support.engine import docker


class Witness:
    def __init__(self):
        self.visits = Counter()
        self.client = ""
        self.host, self.port = "", 0
        self._gates = {}

    @property
    def egress_rule(self):
        """One that lets a container reach it."""
        return {"protocol": "tcp", "destinations": [self.host], "ports": [self.port]}

    def visit(self, name):
        """A shell command, which returns once `name` is not held."""
        return self.client % name

    def hold(self, name):
        self._gates[name] = asyncio.Event()

    def release(self, name):
        self._gates.pop(name).set()

    async def receive(self, reader, writer):
        name = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode().lstrip("/")
        self.visits[name] += 1
        if gate := self._gates.get(name):
            await gate.wait()
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")
        writer.close()


@asynccontextmanager
async def open_witness(backend):
    """Containers reach it at their bridge's gateway."""
    witness, host = Witness(), "127.0.0.1"
    if backend == "docker":
        query = ("network", "inspect", "bridge", "--format={{(index .IPAM.Config 0).Subnet}}")
        subnet = await asyncio.to_thread(docker, *query)
        host = str(next(ipaddress.ip_network(subnet).hosts()))
    server = await asyncio.start_server(witness.receive, host, 0, backlog=1024)
    witness.host, witness.port = host, server.sockets[0].getsockname()[1]
    url = f"http://{host}:{witness.port}/%s"
    if backend == "docker":
        witness.client = f"wget -q -O /dev/null {url}"
    else:
        fetch = (
            "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])"
        )
        witness.client = f'{shlex.quote(sys.executable)} -I -c "{fetch}" {url}'
    try:
        yield witness
    finally:
        server.close()
