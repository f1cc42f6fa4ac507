"""Reads a workload file, in whichever syntax it has."""

import re
from decimal import Decimal
from pathlib import Path

from rep.config.documents import DocumentError, Syntax, parse_documents, read_text
from rep.workloads.errors import WorkloadError

MAX_FILE_BYTES = 4 * 2**20

_BY_SUFFIX: dict[str, Syntax] = {".json": "JSON", ".toml": "TOML", ".yml": "YAML", ".yaml": "YAML"}
_TOML_LINE = re.compile(r"""\[\[?[\w."' -]+\]\]?\s*(#|$)|[\w."'-]+\s*=""")


def read_documents(path: Path | None, shown: str, *, yaml_fractions: bool = False) -> list[object]:
    """Parses a file, or stdin if `path` is None. Errors call it `shown`."""
    try:
        text = read_text(path, shown, limit_bytes=MAX_FILE_BYTES)
        syntax = _syntax(path, text)
        # As a `Decimal`, a version such as 1.10 keeps its zero.
        return parse_documents(text, syntax, shown, fraction=Decimal, yaml_fractions=yaml_fractions)
    except DocumentError as error:
        raise WorkloadError(str(error)) from error


def _syntax(path: Path | None, text: str) -> Syntax:
    """Picks the syntax by the file's suffix, or else by how the text starts."""
    if path and (syntax := _BY_SUFFIX.get(path.suffix.lower())):
        return syntax
    if re.match(r'[\s\[]*\{\s*"', text):
        return "JSON"
    lines = (line.strip() for line in text.splitlines())
    first = next((line for line in lines if line and not line.startswith("#")), "")
    return "TOML" if _TOML_LINE.match(first) else "YAML"
