"""Stores files in the cluster's blobs."""

import hashlib
import tempfile
from typing import IO

from rep.cli.status import Status
from rep.web.client import APIError, Client, Upload
from rep.workloads.push.package import Packable


def blob_size(client: Client, name: str) -> int | None:
    """A blob's size, or None if there is no such blob. Asking keeps it for another hour."""
    try:
        with client.stream("HEAD", "blobs", name, endless=False) as reply:
            return int(reply.response().getheader("Content-Length", "0"))
    except APIError as error:
        if error.status != 404:
            raise
        return None


def send_packed(client: Client, status: Status, content: Packable, *, blob: str, what: str) -> int:
    """Packs and sends files whose blob is named by their digest, if need be. Returns its size."""
    if (size_bytes := blob_size(client, blob)) is None:
        with tempfile.TemporaryFile() as file:
            content.write(file, status.transfer(f"Packing {what}"))
            body = Upload(file, status.transfer(f"Sending {what}"))
            client.send("PUT", "blobs", blob, body=body)
        size_bytes = body.size_bytes
    status.clear()
    return size_bytes


def send_file(client: Client, file: IO[bytes]) -> str:
    """Stores a file under its SHA-256, and returns that name."""
    file.seek(0)
    digest = hashlib.sha256()
    while data := file.read(2**20):
        digest.update(data)
    name = f"sha256-{digest.hexdigest()}"
    client.send("PUT", "blobs", name, body=Upload(file, lambda _done, _total: None))
    return name
