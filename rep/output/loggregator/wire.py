"""Loggregator's protobuf messages, built from the descriptors that `make proto` compiles."""

from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from rep.backends.protocol import Stream
from rep.output.loggregator.parcel import Parcel

_MAX_BATCH_BYTES = 2**20
"""gRPC servers refuse a message of over 4 MiB, which a hundred long lines would be."""

_COMPILED = (resources.files(__package__) / "ingress.binpb").read_bytes()
_CLASSES = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(_COMPILED).file)

EnvelopeBatch: Any = _CLASSES["loggregator.v2.EnvelopeBatch"]
EncodedBatch: Any = _CLASSES["loggregator.v2.EncodedBatch"]
Envelope: Any = _CLASSES["loggregator.v2.Envelope"]
EmptyResponse: Any = _CLASSES["loggregator.v2.SendResponse"]


def encode(at_ns: int, ids: Mapping[str, str], tags: Mapping[str, str], **content: object) -> bytes:
    """One envelope. `ids` has its `source_id` and its `instance_id`."""
    source_id, instance_id = ids["source_id"], ids["instance_id"]
    envelope = Envelope(
        timestamp=at_ns, source_id=source_id, instance_id=instance_id, tags=tags, **content
    )
    encoded: bytes = envelope.SerializeToString()
    return encoded


def batches(parcels: Iterable[Parcel], most: int) -> Iterator[Any]:
    """The parcels' envelopes, in batches of at most so many. Each is made when it is asked for."""
    envelopes, size_bytes = [], 0
    for parcel in parcels:
        for envelope in _envelopes(parcel):
            envelopes.append(envelope)
            size_bytes += len(envelope)
            if len(envelopes) >= most or size_bytes >= _MAX_BATCH_BYTES:
                yield EncodedBatch(batch=envelopes)
                envelopes, size_bytes = [], 0
    if envelopes:
        yield EncodedBatch(batch=envelopes)


def _envelopes(parcel: Parcel) -> Iterator[bytes]:
    if not parcel.guid:
        yield parcel.data
        return
    # Protobuf reads two messages in a row as one, so the tags are encoded only once.
    common = encode(0, parcel.tags, parcel.tags)
    own = Envelope(log={"type": "ERR" if parcel.stream is Stream.STDERR else "OUT"})
    log = own.log
    for at_ns, line in enumerate(parcel.lines(), parcel.at_ns):
        own.timestamp, log.payload = at_ns, line
        yield common + own.SerializeToString()
