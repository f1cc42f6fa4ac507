"""The buildpacks that a cluster keeps. Each is two blobs: its content, and a record of it."""

import time
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Struct

from rep.base.errors import RepError, did_you_mean
from rep.cli.push.fetching import FetchError, fetched, shown
from rep.cli.push.sending import send_packed
from rep.cli.status import Status
from rep.model.api import Blob
from rep.web.client import Client
from rep.workloads.push.buildpacks import OFFICIAL, Official

_RECORD = "buildpack-record."
_CONTENT = "buildpack-"


class Kept(Struct, frozen=True, kw_only=True):
    """The record of a buildpack, as `rep buildpacks --json` prints it."""

    name: str
    stack: str
    """Empty if it is for any."""
    source: str
    digest: str
    """The SHA-256 of a zip. For a directory, one of its names, modes and content."""
    size: int
    added: bool
    """Whether a user added it. If not, a push fetched it."""
    first_added_at: int

    @property
    def blob(self) -> str:
        return _CONTENT + self.digest

    @property
    def record(self) -> str:
        return f"{_RECORD}{self.name}.{self.stack or 'any'}"


class Shelf:
    def __init__(self, client: Client, status: Status) -> None:
        self._client = client
        self._status = status

    @cached_property
    def kept(self) -> list[Kept]:
        """In the order of detection: users' own as they were added, and then the official ones."""
        blobs = {blob.name for blob in self._client.get("blobs", into=list[Blob])}
        found = (self._read(name) for name in blobs if name.startswith(_RECORD))
        return sorted((each for each in found if each and each.blob in blobs), key=_position)

    def find(self, name: str, stack: str) -> Kept | None:
        fitting = (each for each in self.kept if each.name == name and each.stack in (stack, ""))
        return max(fitting, key=lambda each: each.stack, default=None)

    def add(self, name: str, source: str | Path, *, stack: str, asked: bool = True) -> Kept:
        """Keeps a buildpack. One for any stack replaces all of its name."""
        with fetched(source, self._status) as content:
            digest = content.digest()
            blob = _CONTENT + digest
            size_bytes = send_packed(self._client, self._status, content, blob=blob, what=name)
        replaced = [each for each in self.kept if each.name == name and stack in ("", each.stack)]
        new = Kept(
            name=name,
            stack=stack,
            source=shown(source),
            digest=digest,
            size=size_bytes,
            added=asked,
            first_added_at=replaced[0].first_added_at if replaced else time.time_ns(),
        )
        self._client.send("PUT", "blobs", new.record, body=msgspec.json.encode(new))
        self._drop(replaced, keeping=[new])
        return new

    def add_official(self, official: Official, stack: str, base_url: str, *, asked: bool) -> Kept:
        url = official.url(base_url, stack)
        try:
            return self.add(official.name, url, stack=stack, asked=asked)
        except FetchError as error:
            raise FetchError(
                f"{error}\nGet that file some other way, and add it:\n"
                f"  rep buildpacks add {official.name} {url.rpartition('/')[2]}\n"
                "Or name a mirror with --buildpack-base-url or $REP_BUILDPACK_BASE_URL."
            ) from error

    def remove(self, name: str) -> None:
        if not (gone := [each for each in self.kept if each.name == name]):
            hint = did_you_mean(name, (each.name for each in self.kept))
            raise RepError(f'the cluster keeps no buildpack "{name}"{hint}')
        self._drop(gone, keeping=[])

    def _drop(self, gone: list[Kept], *, keeping: list[Kept]) -> None:
        """Deletes the blobs that only `gone` needs."""
        self.kept = sorted([*(x for x in self.kept if x not in gone), *keeping], key=_position)
        needed = {name for each in self.kept for name in (each.record, each.blob)}
        for name in {name for each in gone for name in (each.record, each.blob)} - needed:
            self._client.send("DELETE", "blobs", name)

    def _read(self, record: str) -> Kept | None:
        try:
            return msgspec.json.decode(self._client.send("GET", "blobs", record), type=Kept)
        except msgspec.DecodeError:  # Somebody has put another blob there.
            return None


def _position(kept: Kept) -> tuple[int, int]:
    official = list(OFFICIAL).index(kept.name) if kept.name in OFFICIAL else -1
    return official, kept.first_added_at
