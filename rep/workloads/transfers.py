"""Turns the local paths and blob names in a definition into URLs."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rep.workloads.errors import blaming
from rep.workloads.resolver import Resolver
from rep.workloads.workload import Workload

Table = dict[str, Any]

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_BLOB_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")


def leaves(action: Table, path: str) -> Iterator[tuple[str, Table, str]]:
    """Yields each run, download and upload in a tree of actions: its kind, fields and key."""
    for kind, member in action.items():
        if kind in ("run", "download", "upload"):
            yield kind, member, f"{path}.{kind}"
        elif "action" in member:
            yield from leaves(member["action"], f"{path}.{kind}.action")
        else:
            for i, child in enumerate(member.get("actions", ())):
                yield from leaves(child, f"{path}.{kind}.actions[{i}]")


def link_source(
    table: Table,
    field: str,
    key: str,
    workload: Workload,
    resolver: Resolver,
    *,
    except_for: Sequence[str] = (),
) -> None:
    """Replaces the local path or `blob:NAME` in `table[field]` with a URL. Errors name `key`.

    A directory is sent without the relative paths in `except_for`.
    """
    source = table.get(field)
    if not source or _URL.match(source):
        return
    with blaming(key):
        if source.startswith("blob:"):
            blob = resolver.find_blob(_blob_name(source))
        else:
            path, without = local_path(source, workload.base), workload.own_files
            if except_for:
                without |= {path.resolve() / each for each in except_for}
            blob = resolver.send_files(path, without=without)
    table[field] = blob.url
    if field == "from" and blob.version:  # New content must change the definition.
        table["cache_key"] = "-".join(filter(None, (table.get("cache_key"), blob.version)))


def link_target(upload: Table, key: str, resolver: Resolver) -> None:
    """Replaces the blob name in an upload's `to` with a URL. Errors name `key`."""
    if (target := upload.get("to")) and not _URL.match(target):
        with blaming(key):
            upload["to"] = resolver.upload_url(_blob_name(target))


def _blob_name(text: str) -> str:
    if not _BLOB_NAME.fullmatch(name := text.removeprefix("blob:")):
        raise ValueError(f'"{name[:100]}" cannot name a blob; use up to 200 letters, digits or ._-')
    return name


def local_path(source: str, base: Path) -> Path:
    """The path that `source` names, from `base`. Raises `ValueError` if nothing is there."""
    try:
        path = base / Path(source).expanduser()
        path.stat()
    except OSError as error:
        start = "" if source.startswith(("/", "~")) else f"; paths start at {base.resolve()}"
        raise ValueError(f'cannot read "{source[:300]}": {error.strerror}{start}') from None
    except RuntimeError:
        raise ValueError(f'"{source[:300]}" is in the home of no user here') from None
    return path
