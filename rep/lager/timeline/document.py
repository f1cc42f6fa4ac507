"""The timeline as one JSON document, written a container to a line as they come."""

from collections.abc import Iterable, Iterator

import msgspec

from rep.lager.timeline.model import Container


def document(containers: Iterable[Container]) -> Iterator[bytes]:
    # Nothing is written before the log has proved readable.
    opening, separator = b'{"containers":[', b""
    for container in containers:
        longest = container.longest()
        fields = {
            **msgspec.structs.asdict(container),
            "wait_ns": container.wait_ns,
            "longest": longest and longest.name,
        }
        yield opening + separator + b"\n" + msgspec.json.encode(fields)
        opening, separator = b"", b","
    yield opening + b"\n]}\n"
