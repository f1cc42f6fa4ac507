"""Keeps a cell's process small. All of this is process-wide, so it is for commands only."""

import importlib
import os
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any


def import_lightly() -> None:
    """Imports two libraries without the parts that no cell uses. Call it before threads start."""
    # structlog would load rich and Pygments, for coloured tracebacks: 3.5 MiB.
    with _for_a_while(sys.modules, "rich", None):
        importlib.import_module("structlog")
    # aiohttp would read the system's authorities into its two default TLS contexts: 2.5 MiB.
    # So every client in a cell must bring a context of its own.
    with _for_a_while(os.environ, "SSL_CERT_FILE", os.devnull):
        importlib.import_module("aiohttp")


@contextmanager
def _for_a_while(mapping: MutableMapping[str, Any], key: str, value: object) -> Iterator[None]:
    before = {key: mapping[key]} if key in mapping else {}
    mapping[key] = value
    try:
        yield
    finally:
        del mapping[key]
        mapping.update(before)
