"""Removes secrets and overlong strings from a line's data."""

import re
from collections.abc import Sequence

import msgspec

from rep.lager.logger import Data
from rep.model.urls import without_credentials

TRUNCATED = "-(truncated)"
REDACTED = "*REDACTED*"

_CRYPT = "[A-Z0-9./]"
DEFAULT_SECRET_PATTERNS = (
    "AKIA[A-Z0-9]{16}",
    r"""KEY["']?\s*(?::|=>|=)\s*["']?[A-Z0-9/+=]{40}""",
    *(rf"\${kind}\${_CRYPT}{{1,16}}\${_CRYPT}{{{n}}}" for kind, n in ((1, 22), (5, 43), (6, 86))),
    "-----BEGIN.*PRIVATE KEY-----",
)
_SECRET_KEY = re.compile("[Pp]wd|[Pp]ass")


class Sanitizer:
    """Takes credentials out of URLs and cuts long strings. Structs stay structs."""

    def __init__(self, max_length: int) -> None:
        self._max_length = max_length

    def __call__(self, data: Data) -> Data:
        return {key: self._clean(item) for key, item in data.items()}

    def _clean(self, value: object) -> object:
        if isinstance(value, str):
            text = without_credentials(value)
            # A character has at most four bytes, so most strings need no measuring.
            return text if 4 * len(text) <= self._max_length else self._cut(text)
        if isinstance(value, int):
            return value
        if isinstance(value, dict):
            return {key: self._clean(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._clean(item) for item in value]
        if isinstance(value, msgspec.Struct):
            cleaned = {
                name: self._clean(item)
                for name in value.__struct_fields__
                if not isinstance(item := getattr(value, name), int)
            }
            return msgspec.structs.replace(value, **cleaned) if cleaned else value
        return value

    def _cut(self, text: str) -> str:
        if not 0 < self._max_length < len(data := text.encode(errors="replace")):
            return text
        # Go cuts bytes, also in the middle of a character.
        kept = data[: max(0, self._max_length - len(TRUNCATED))]
        return kept.decode(errors="surrogateescape") + TRUNCATED


class Redactor:
    """Masks values whose key looks like a password's, or which match a pattern of secrets.

    As in lager, it turns structs into maps, so their keys come out sorted.
    """

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = [re.compile(each) for each in patterns or DEFAULT_SECRET_PATTERNS]

    def __call__(self, data: Data) -> Data:
        return {key: self._field(key, item) for key, item in data.items()}

    def _field(self, key: str, value: object) -> object:
        return REDACTED if _SECRET_KEY.search(key) else self._redact(value)

    def _redact(self, value: object) -> object:
        if isinstance(value, msgspec.Struct):
            value = dict(
                zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
            )
        if isinstance(value, dict):
            return {key: self._field(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._redact(item) for item in value]
        if isinstance(value, str) and any(pattern.search(value) for pattern in self._patterns):
            return REDACTED
        return value
