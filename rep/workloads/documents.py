"""Reads JSON, YAML or TOML into plain values."""

import json
import re
import sys
import tomllib
from decimal import Decimal
from pathlib import Path

from rep.base.handwritten import decode_text, syntax_hint, unique_pairs
from rep.workloads.errors import WorkloadError

MAX_FILE_BYTES = 4 * 2**20

_TOML_LINE = re.compile(r"""\[\[?[\w."' -]+\]\]?\s*(#|$)|[\w."'-]+\s*=""")
_BETWEEN_VALUES = re.compile(r"\s*")


def read_documents(path: Path | None, shown: str) -> list[object]:
    """`None` is stdin. A fraction is a `Decimal`, so that a version 1.10 keeps its zero."""
    text = _read(path, shown)
    syntax = _syntax(path, text)
    try:
        if syntax == "JSON":
            return _json_values(text)
        if syntax == "TOML":
            return [tomllib.loads(text, parse_float=Decimal)]
        from rep.workloads.yaml_documents import yaml_documents

        return yaml_documents(text)
    except RecursionError:
        raise WorkloadError(f"{shown}: is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise WorkloadError(
            f"{shown}: invalid JSON at line {error.lineno}, column {error.colno}: {error.msg}. "
            f"JSON needs double quotes, and allows no comment or trailing comma{syntax_hint(text)}"
        ) from None
    except ValueError as error:
        raise WorkloadError(f"{shown}: invalid {syntax}: {error}{syntax_hint(text)}") from None


def _read(path: Path | None, shown: str) -> str:
    try:
        with path.open("rb") if path else sys.stdin.buffer as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise WorkloadError(f"{shown}: is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
        return decode_text(data)
    except OSError as error:
        raise WorkloadError(f"cannot read {shown}: {error.strerror}") from error
    except ValueError as error:
        raise WorkloadError(f"{shown}: {error}") from error


def _syntax(path: Path | None, text: str) -> str:
    by_suffix = {".json": "JSON", ".toml": "TOML", ".yml": "YAML", ".yaml": "YAML"}
    if path and (syntax := by_suffix.get(path.suffix.lower())):
        return syntax
    if re.match(r'[\s\[]*\{\s*"', text):
        return "JSON"
    lines = (line.strip() for line in text.splitlines())
    first = next((line for line in lines if line and not line.startswith("#")), "")
    return "TOML" if _TOML_LINE.match(first) else "YAML"


def _json_values(text: str) -> list[object]:
    """cfdot lists one value a line."""
    decoder = json.JSONDecoder(
        object_pairs_hook=unique_pairs, parse_float=Decimal, parse_constant=str
    )
    values: list[object] = []
    end = 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        value, end = decoder.raw_decode(text, gap.end())
        values.append(value)
    return values
