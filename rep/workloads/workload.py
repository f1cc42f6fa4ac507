"""Reads a workload as it is written: in Diego's own keys, our short keys, or a mix of both."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct

from rep.model.definitions import DesiredLRP, TaskDefinition
from rep.model.placement_table import PlacementTable
from rep.model.records import Task
from rep.model.validation import InvalidDefinitionError
from rep.workloads.coercion import Fields, coerce_table, fields_of, folded
from rep.workloads.errors import BadKeyError, WorkloadError
from rep.workloads.files import read_documents
from rep.workloads.other_tools import (
    advice_on_directory,
    advice_on_document,
    advice_on_long_form,
    advice_on_name,
)

DEFAULT_FILES = ("rep.yml", "rep.yaml")
MAX_WORKLOADS = 10_000

Command = str | list[str]


class Build(Struct, frozen=True, kw_only=True):
    """How to build a workload's image."""

    context: str = "."
    dockerfile: str = ""
    args: list[str] | dict[str, str] = []
    target: str = ""


class CommandCheck(Struct, frozen=True, kw_only=True):
    """A health check that runs a command in the container."""

    command: Command = ""
    timeout: str = "30s"


class EnvFile(Struct, frozen=True, kw_only=True):
    """An item of `env_file`, in full."""

    path: str = ""
    required: bool = True


class Short(Struct, frozen=True, kw_only=True):
    """The short keys that tasks and LRPs share. `definition` translates them into Diego's."""

    name: str = ""
    kind: str = ""
    image: str = ""
    build: str | Build | None = None
    platform: str = ""
    stack: str = ""
    command: Command | None = None
    entrypoint: Command | None = None
    dir: str = ""
    workdir: str = ""
    user: str = ""
    stop_signal: str = ""
    memory: str = ""
    disk: str = ""
    depends_on: list[str] = []
    placement: PlacementTable = PlacementTable()
    volumes: list[str] = []
    env_file: list[str | EnvFile] = []
    secrets: dict[str, str] = {}

    @property
    def env_files(self) -> list[EnvFile]:
        return [EnvFile(path=each) if isinstance(each, str) else each for each in self.env_file]

    def settings_files(self, base: Path) -> list[Path]:
        """The env files and the secret files, whether they exist or not."""
        names = *(each.path for each in self.env_files), *self.secrets.values()
        return [expanded(name, base) for name in names]


class ShortTask(Short, frozen=True):
    """The short keys of a task."""

    timeout: str = ""
    uploads: dict[str, str] = {}


class ShortLRP(Short, frozen=True):
    """The short keys of an LRP."""

    ports: list[str] | None = None
    check: str | CommandCheck = ""
    route: list[str] = []
    internal_routes: list[str] = []
    start_timeout: str = ""


_KINDS = {"task": "task", "lrp": "lrp", "app": "lrp", "service": "lrp"}
_TASK_ONLY_KEYS = set(Task.__struct_fields__) - set(TaskDefinition.__struct_fields__)
_STATE_KEYS = set(map(folded, _TASK_ONLY_KEYS)) - {"taskguid", "domain"}
_EXCLUSIVE_KEYS = (
    ("name", "task_guid", "process_guid"),
    ("image", "stack", "rootfs"),
    ("build", "stack", "rootfs"),
    ("command", "action"),
    ("entrypoint", "action"),
    ("memory", "memory_mb"),
    ("disk", "disk_mb"),
    ("start_timeout", "start_timeout_ms"),
    ("check", "check_definition"),
)
_FLAGS = {
    "buildpacks": "--buildpack",
    "command": "command",
    "docker": "--docker-image",
    "env_file": "--env-file",
    "labels": "--label",
    "secrets": "--secret",
    "uploads": "--upload",
    "volume_mounts": "--volume",
    "volumes": "--volume",
}
"""What `rep run` calls a key, where that is not the key with two hyphens before it."""
_OTHER_TOOLS = {
    "aliases": "write internal_routes",
    "args": "put the arguments in command",
    "cmd": "write command",
    "environment": "write env",
    "healthcheck": "write check: {command: ...}",
    "labels": "put it under placement",
    "path": "write dir",
    "replicas": "write instances",
    "services": "list them under workloads, each with a name",
    "workingdir": "write workdir",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Workload:
    """One task or LRP as the user wrote it, before any default is filled in."""

    short: ShortTask | ShortLRP
    given: dict[str, Any]
    """The keys that are Diego's own, coerced to their types."""
    name: str
    origin: str
    """What errors call the file. Empty if the workload came from flags."""
    base: Path
    """The directory that local paths are relative to."""
    own_files: frozenset[Path] = frozenset()
    """The workload file, with all its env files and secrets. No container gets a copy."""
    contents: dict[str, bytes] = field(default_factory=dict, repr=False, compare=False)
    """The env files and secrets that have been read so far, by their paths as written."""

    @classmethod
    def of(cls, document: object, *, origin: str, base: Path, name: str = "") -> Self:
        """Reads a parsed document. `name` is used if the document gives none."""
        with located(origin):
            short, given = _split(document)
        name = short.name or given.get("task_guid") or given.get("process_guid") or name
        own = _real_paths(short.settings_files(base))
        return cls(short=short, given=given, name=name, origin=origin, base=base, own_files=own)

    @property
    def is_task(self) -> bool:
        return isinstance(self.short, ShortTask)


def read_workloads(argument: str) -> list[Workload]:
    """Reads a file, a directory's `rep.yml`, or stdin for `-`. Raises `WorkloadError`."""
    path = None if argument == "-" else _file(Path(argument))
    shown = str(path) if path else "stdin"
    documents = [each for whole in _own_documents(path, shown) for each in _listed(whole, shown)]
    if not documents:
        raise WorkloadError(f"{shown}: holds no workload; the least is a command or an image")
    if len(documents) > MAX_WORKLOADS:
        raise WorkloadError(f"{shown}: holds more than {MAX_WORKLOADS:,} workloads; split it")
    file = path.resolve() if path and path.is_file() else None
    base = path.parent if path and file else Path()
    if len(documents) == 1:
        name = _name_after(path) if path and file else ""
        workloads = [Workload.of(documents[0], origin=shown, base=base, name=name)]
    else:
        workloads = [
            Workload.of(document, origin=f"{shown}, workload {n}", base=base)
            for n, document in enumerate(documents, 1)
        ]
    own = frozenset([file] if file else []).union(*(each.own_files for each in workloads))
    return [replace(each, own_files=own) for each in workloads]


def expanded(written: str, base: Path) -> Path:
    """The path that an env file or a secret is written as."""
    return base / os.path.expanduser(written)  # noqa: PTH111 - that one may raise.


def _real_paths(paths: Iterable[Path]) -> frozenset[Path]:
    """Where a walk through a directory meets these files. For a link, that is two places."""
    found = set()
    for path in paths:
        with suppress(OSError, ValueError, RuntimeError):  # Reading the file says what is wrong.
            found |= {path.parent.resolve() / path.name, path.resolve()}
    return frozenset(found)


@contextmanager
def located(origin: str) -> Iterator[None]:
    """Turns an error in a key into a `WorkloadError` that names the file, or with none the flag."""
    try:
        yield
    except BadKeyError as error:
        raise WorkloadError(_blamed(origin, error.key, error.why)) from error
    except InvalidDefinitionError as error:
        lines = [_blamed(origin, problem.path, problem.why) for problem in error.problems]
        raise WorkloadError("\n".join(lines) or _blamed(origin, "", str(error))) from error


def _blamed(origin: str, key: str, why: str) -> str:
    """One line of an error: the file and the key, or else the flag, and then why."""
    if key and not origin:
        word = re.split(r"[.\[]", key.removeprefix("placement."))[0]
        key = _FLAGS.get(word, f"--{word}")
    return ": ".join(filter(None, (origin, key, why)))


def _file(path: Path) -> Path:
    try:
        if not path.is_dir():
            return path
        return next(path / name for name in DEFAULT_FILES if (path / name).exists())
    except OSError as error:
        raise WorkloadError(f"cannot read {path}: {error.strerror}") from error
    except StopIteration:
        advice = advice_on_directory(path) or "write one, or name a file"
        raise WorkloadError(
            f"there is no {DEFAULT_FILES[0]} in {path.resolve()}; {advice}"
        ) from None


def _own_documents(path: Path | None, shown: str) -> list[object]:
    """Parses a file, and refuses one that is meant for another command."""
    try:
        documents = read_documents(path, shown)
    except WorkloadError as error:  # Compose has YAML tags of its own.
        if path and (advice := advice_on_name(path)) and path.is_file():
            raise WorkloadError(f"{error}\nBy its name, it {advice}.") from error
        raise
    if documents and (advice := advice_on_document(documents[0], path)):
        raise WorkloadError(f"{shown}: {advice}")
    return documents


def _name_after(path: Path) -> str:
    """The default name of a file's workload: the file's, or for `rep.yml` its directory's."""
    stem = path.parent.resolve().name if path.name in DEFAULT_FILES else path.stem
    plain = "".join(c for c in unicodedata.normalize("NFKD", stem) if not unicodedata.combining(c))
    return re.sub(r"[^a-z0-9_-]+", "-", plain.lower()).strip("-")


def _listed(document: object, shown: str) -> list[object]:
    """The workloads in a document, which is one workload, a list, or a `workloads` table."""
    if isinstance(document, dict) and "workloads" in map(folded, document):
        # As in Compose, an x- key is a place for YAML's anchors.
        values = [value for key, value in document.items() if not str(key).startswith("x-")]
        if len(values) != 1 or not isinstance(values[0], list):
            raise WorkloadError(f"{shown}: workloads: must be a list, with no other key beside it")
        return values[0]
    return document if isinstance(document, list) else [document]


def _split(document: object) -> tuple[ShortTask | ShortLRP, dict[str, Any]]:
    """Splits a document into its short keys and Diego's own."""
    if not isinstance(document, dict):
        raise BadKeyError("", 'must hold keys and values, such as "command: echo hello"')
    written = {folded(key): key for key in document}
    is_task = _is_task(written, document)
    short_type: type[ShortTask | ShortLRP] = ShortTask if is_task else ShortLRP
    keys = _keys(is_task=is_task)
    if "taskguid" in written:  # cfdot prints a task's state too, which is not in a definition.
        document = {key: value for key, value in document.items() if folded(key) not in _STATE_KEYS}
    if "port" in written and "ports" not in written and not is_task:
        document = {"ports" if folded(key) == "port" else key: v for key, v in document.items()}
    _refuse_misplaced(document, is_task=is_task)
    for key, value in document.items():
        if advice := advice_on_long_form(folded(key), value):
            raise BadKeyError(key, advice)
    fields = coerce_table(document, keys)
    for group in _EXCLUSIVE_KEYS:
        if len(both := [key for key in group if key in fields]) > 1:
            raise BadKeyError(both[0], f"cannot be given with {both[1]}; keep one")
    short = {key: fields.pop(key) for key in fields_of(short_type) if key in fields}
    return msgspec.convert(short, short_type), fields


def _is_task(written: Mapping[str, Any], document: Mapping[Any, object]) -> bool:
    if "kind" not in written or document[written["kind"]] is None:
        return bool(written.keys() & {"taskguid", "resultfile", "uploads"})
    if (kind := _KINDS.get(folded(document[written["kind"]]))) is None:
        raise BadKeyError("kind", "must be task, which runs once, or lrp, which is kept running")
    return kind == "task"


@cache
def _keys(*, is_task: bool) -> Fields:
    diego, short = (Task, ShortTask) if is_task else (DesiredLRP, ShortLRP)
    keys = {**fields_of(diego), **fields_of(short)}
    return {key: info for key, info in keys.items() if folded(key) not in _STATE_KEYS}


def _refuse_misplaced(document: Mapping[Any, object], *, is_task: bool) -> None:
    """Refuses a key that belongs to the other kind of workload, or to another tool."""
    known = set(map(folded, _keys(is_task=is_task)))
    unknown = [key for key in document if folded(key) not in known]
    elsewhere = set(map(folded, _keys(is_task=not is_task))) if unknown else set()
    for key in unknown:
        if folded(key) in elsewhere and is_task:
            raise BadKeyError(key, "only an LRP has this, and this is a task; remove it")
        if folded(key) in elsewhere:
            raise BadKeyError(key, 'only a task has this; remove it, or add "kind: task"')
        if remedy := _OTHER_TOOLS.get(folded(key)):
            raise BadKeyError(key, f"unknown key; {remedy}")
