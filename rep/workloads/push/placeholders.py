"""Fills in a manifest's `((name))` placeholders, from `--var` and `--vars-file`."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path

from rep.workloads.errors import WorkloadError
from rep.workloads.files import MAX_FILE_BYTES
from rep.workloads.push.secret_files import read_secret_file

MAX_FILLED_CHARS = 16 * 2**20

_PLACEHOLDER = re.compile(r"\(\(!?([-/.\w]+)\)\)")
_MISSING = object()


def read_variables(files: Sequence[Path], assignments: Sequence[str]) -> dict[str, object]:
    """Merges the files in order, and then each `NAME=VALUE`."""
    variables: dict[str, object] = {}
    for path in files:
        for document in read_secret_file(path, limit_bytes=MAX_FILE_BYTES, fraction=Decimal):
            if not isinstance(document, dict):
                raise WorkloadError(f'{path}: must hold names and values, such as "instances: 2"')
            variables |= document
    for text in assignments:
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise WorkloadError(f'--var: "{name[:100]}" is not NAME=VALUE')
        variables[name] = value
    return variables


def filled_in(document: object, variables: Mapping[str, object], shown: str) -> object:
    """Copies a document with its placeholders replaced. The error lists all that have no value."""
    filler = _Filler(variables, shown)
    try:
        filled = filler.fill(document)
    except RecursionError:
        raise WorkloadError(f"{shown}: is nested too deeply") from None
    if filler.missing:
        names = ", ".join(f"(({name[:100]}))" for name in list(filler.missing)[:20])
        raise WorkloadError(f"{shown}: no value for {names}; give --var NAME=VALUE or --vars-file")
    return filled


class _Filler:
    def __init__(self, variables: Mapping[str, object], shown: str) -> None:
        self.missing: dict[str, None] = {}
        self._variables = variables
        self._shown = shown
        self._chars = 0

    def fill(self, node: object) -> object:
        if isinstance(node, dict):
            return {_PLACEHOLDER.sub(self._text, key): self.fill(v) for key, v in node.items()}
        if isinstance(node, list):
            return [self.fill(each) for each in node]
        if not isinstance(node, str):
            return node
        # A placeholder that stands alone keeps its value's type, which may be a list or a table.
        whole = _PLACEHOLDER.fullmatch(node)
        return self._value(whole[1]) if whole else _PLACEHOLDER.sub(self._text, node)

    def _text(self, found: re.Match[str]) -> str:
        value = self._value(found[1])
        if value is None or isinstance(value, list | dict):
            why = "is part of a longer text, so its value must be text or a number"
            raise WorkloadError(f"{self._shown}: {found[0][:100]} {why}")
        return str(value).lower() if isinstance(value, bool) else str(value)

    def _value(self, name: str) -> object:
        """Looks a name up. `a.b` may also be the key `b` of the table `a`."""
        value = self._variables.get(name, _MISSING)
        if value is _MISSING:
            value = self._variables
            for key in name.split("."):
                value = value.get(key, _MISSING) if isinstance(value, Mapping) else _MISSING
        if value is _MISSING:
            self.missing[name] = None
            return ""
        self._chars += len(str(value))
        if self._chars > MAX_FILLED_CHARS:
            limit = f"{MAX_FILLED_CHARS // 2**20} MiB"
            raise WorkloadError(f"{self._shown}: its variables fill in over the limit of {limit}")
        return value
