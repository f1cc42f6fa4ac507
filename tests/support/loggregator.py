"""A stand-in for the Loggregator agent, on loopback with mutual TLS.

async with open_receiver(tmp_path) as metron:
    async with running_agent("sim", tmp_path, loggregator=metron.settings) as agent: ...
"""

import asyncio
import ssl
from contextlib import asynccontextmanager

import trustme
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler

from rep.output.loggregator.wire import EmptyResponse, EnvelopeBatch
from tests.support.fake_diego import GRPCFront


class Envelopes:
    """What a receiver has been sent."""

    def __init__(self):
        self.envelopes = []

    def of(self, kind, source_id=None):
        found = (each for each in self.envelopes if each.WhichOneof("message") == kind)
        return [each for each in found if source_id in (None, each.source_id)]

    def logs(self, source_id):
        return [
            (each.tags["source_type"], ("OUT", "ERR")[each.log.type], each.log.payload.decode())
            for each in self.of("log", source_id)
        ]

    def lines(self, source_id):
        return [text for *_, text in self.logs(source_id)]

    def gauges(self, name):
        return [each for each in self.of("gauge") if name in each.gauge.metrics]

    def values(self, name):
        return [each.gauge.metrics[name].value for each in self.gauges(name)]

    def counters(self, name):
        return [each for each in self.of("counter") if each.counter.name == name]


class Receiver(Envelopes, GRPCFront):
    """Like the real agent, it ends each stream with an error. Unlike it, it serves no `Send`."""

    def __init__(self, files):
        Envelopes.__init__(self)
        GRPCFront.__init__(self)
        self.reading = asyncio.Event()
        """Clear it, and the receiver stops reading its streams."""
        self.reading.set()
        self.batch_sizes = []
        self._files = files

    @property
    def settings(self):
        return {"loggregator_use_v2_api": True, "loggregator_api_port": self.port, **self._files}

    def __mapping__(self):
        handler = Handler(self._read, Cardinality.STREAM_UNARY, EnvelopeBatch, EmptyResponse)
        return {"/loggregator.v2.Ingress/BatchSender": handler}

    async def _read(self, stream):
        async for batch in stream:
            self.envelopes += batch.batch
            self.batch_sizes.append(len(batch.batch))
            await self.reading.wait()
        raise GRPCError(Status.UNKNOWN, "EOF")


def write_certificates(directory, name="metron"):
    """The three files of the settings, with one certificate for both the agent and the cell."""
    authority = trustme.CA()
    leaf = authority.issue_cert(name)
    blobs = {"ca": authority.cert_pem, "cert": leaf.cert_chain_pems[0], "key": leaf.private_key_pem}
    for kind, blob in blobs.items():
        blob.write_to_path(directory / f"{name}-{kind}.pem")
    return {f"loggregator_{kind}_path": str(directory / f"{name}-{kind}.pem") for kind in blobs}


@asynccontextmanager
async def open_receiver(directory, name="metron"):
    files = write_certificates(directory, name)
    ca, cert, key = files.values()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca)
    context.load_cert_chain(cert, key)
    context.verify_mode = ssl.CERT_REQUIRED
    async with Receiver(files).serving(context) as receiver:
        yield receiver
