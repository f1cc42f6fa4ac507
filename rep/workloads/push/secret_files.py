"""Reads the files that hold an app's secrets: those of its services and of its variables."""

import re
from collections.abc import Callable
from pathlib import Path

from rep.config.documents import DocumentError, Syntax, parse_documents, read_text
from rep.workloads.errors import WorkloadError


def read_secret_file(
    path: Path, *, limit_bytes: int, fraction: Callable[[str], object] = float
) -> list[object]:
    """Parses YAML or JSON. Raises a `WorkloadError` that quotes none of the file."""
    try:
        text = read_text(path, str(path), limit_bytes=limit_bytes)
    except DocumentError as error:
        raise WorkloadError(str(error)) from error
    syntax: Syntax = "JSON" if path.suffix.lower() == ".json" else "YAML"
    try:
        return parse_documents(text, syntax, "", fraction=fraction, yaml_fractions=True)
    except DocumentError as error:  # Its text may quote a password.
        place = re.search(r"line \d+(, column \d+)?", str(error))
        raise WorkloadError(
            f"{path}: invalid {syntax}{f' at {place[0]}' if place else ''}; check the indentation, "
            "and quote a value that holds a colon or starts with a sign"
        ) from None
