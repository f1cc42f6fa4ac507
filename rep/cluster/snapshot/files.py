"""Reads what `cfdot cell-states` and `cfdot desired-lrp-scheduling-infos` print. It blocks."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from rep.config.documents import DocumentError, read_text
from rep.config.files import ConfigError
from rep.model.auction import Names, Resources
from rep.model.gojson import Int32
from rep.model.records import TaskState

T = TypeVar("T")

MAX_FILE_BYTES = 256 * 2**20
CELL_STATES, SCHEDULING_INFOS = "cell-states", "desired-lrp-scheduling-infos"

_SUFFIXES = (".json", ".jsonl", ".txt", "")
_SPACE = re.compile(r"\s*")
_LAST_TOKEN = re.compile(r"[-.\\\w]{0,5}\s*")
_Size = Annotated[int, Meta(ge=0, le=2**31 - 1)]


class Reservation(Struct, frozen=True, kw_only=True, gc=False):
    """What one container holds on its cell."""

    memory_mb: _Size = field(name="MemoryMB")
    disk_mb: _Size = field(name="DiskMB")


class HeldInstance(Reservation, frozen=True, kw_only=True):
    instance_guid: str
    process_guid: str
    index: _Size = 0
    state: str = "RUNNING"


class HeldTask(Reservation, frozen=True, kw_only=True):
    guid: str = field(name="TaskGuid")
    domain: str = field(name="Domain", default="")
    rootfs: str = field(name="RootFs", default="")
    state: TaskState = TaskState.RUNNING


class RootFSProvider(Struct, frozen=True):
    stacks: dict[str, Any] | None = field(name="set", default=None)


class PrintedCell(Struct, frozen=True, kw_only=True):
    """The part of a cell's `/state` that a snapshot uses. Other keys differ among releases."""

    total: Resources = field(name="TotalResources")
    cell_id: str
    cell_index: Int32 = 0
    zone: str = field(name="Zone", default="")
    providers: dict[str, RootFSProvider] | None = field(name="RootFSProviders", default=None)
    instances: list[HeldInstance] | None = field(name="LRPs", default=None)
    tasks: list[HeldTask] | None = field(name="Tasks", default=None)
    evacuating: bool = field(name="Evacuating", default=False)
    placement_tags: Names = field(name="PlacementTags", default=None)
    optional_placement_tags: Names = field(name="OptionalPlacementTags", default=None)
    proxy_memory_mb: _Size = field(name="ProxyMemoryAllocationMB", default=0)


class VolumePlacement(Struct, frozen=True):
    driver_names: Names = None


class SchedulingInfo(Struct, frozen=True, kw_only=True):
    """The part of a desired LRP that placement uses."""

    instances: _Size
    process_guid: str
    domain: str
    rootfs: str
    memory_mb: _Size = 0
    disk_mb: _Size = 0
    max_pids: _Size = 0
    placement_tags: Names = None
    volume_placement: VolumePlacement | None = None


def find_listing(directory: Path, command: str) -> Path:
    """The file in `directory` that is named after a command of cfdot."""
    if not os.path.isdir(directory):  # noqa: PTH112 - Path.is_dir can raise.
        raise ConfigError(
            f"snapshot: {directory} is not a directory. "
            f"It must hold {CELL_STATES}.json and {SCHEDULING_INFOS}.json"
        )
    paths = [directory / (command + suffix) for suffix in _SUFFIXES]
    if found := next(filter(os.path.exists, paths), None):
        return found
    raise ConfigError(f"{paths[0]}: there is no such file. Make it with `cfdot {command}`")


def read_listing(path: Path, command: str, into: type[T]) -> list[T]:
    """The records in a file. They may also be indented or in an array, as `jq` leaves them."""
    try:
        text = read_text(path, str(path), limit_bytes=MAX_FILE_BYTES)
    except DocumentError as error:
        raise ConfigError(str(error)) from error
    records, start = [], 0
    try:
        for start, value in _values(text):  # noqa: B007 - The error names the last start.
            records += msgspec.convert(value if isinstance(value, list) else [value], list[into])  # type: ignore[valid-type]
    except json.JSONDecodeError as error:
        # The parser stops at the end, or at the start of a token that reaches the end.
        if error.msg.startswith("Unterminated") or _LAST_TOKEN.fullmatch(text, error.pos):
            problem = "the file is cut short"
        else:
            problem = f"is not JSON ({error.msg.removesuffix(' at')})"
        raise ConfigError(
            f"{path}: line {error.lineno}: {problem}. Save only what `cfdot {command}` prints"
        ) from None
    except (ValueError, RecursionError) as error:
        line, why = text.count("\n", 0, start) + 1, str(error).replace(" - at `$[0]`", "")
        raise ConfigError(
            f"{path}: line {line}: is not what `cfdot {command}` prints: {why[:300]}"
        ) from None
    return records


def _values(text: str) -> Iterator[tuple[int, object]]:
    """Yields each JSON value, and where it starts. One at a time, as a file may be large."""
    decoder, end = json.JSONDecoder(), 0
    while (gap := _SPACE.match(text, end)) and (start := gap.end()) < len(text):
        value, end = decoder.raw_decode(text, start)
        yield start, value
