"""The checksum that a download must have, with Diego's error texts."""

import re
from dataclasses import dataclass

from rep.executor.transfers.protocol import Source, TransferError

_HEX_DIGITS = {"md5": 32, "sha1": 40, "sha256": 64}


@dataclass(frozen=True, slots=True)
class Checksum:
    algorithm: str
    value: str

    @classmethod
    def of(cls, source: Source) -> "Checksum | None":
        """A source's checksum, if any. One that no file could have is refused before a download."""
        algorithm, value = source.checksum_algorithm.lower(), source.checksum_value.strip('"')
        if not algorithm and not value:
            return None
        if algorithm not in _HEX_DIGITS:
            raise _failed("algorithm invalid", "md5, sha1 or sha256", source.checksum_algorithm)
        digits = _HEX_DIGITS[algorithm]
        if len(value) != digits or not re.fullmatch("[0-9a-fA-F]+", value):
            raise _failed("checksum missing or invalid", f"{digits} hex digits", value)
        return cls(algorithm, value.lower())

    def verify(self, actual: str) -> None:
        if actual != self.value:
            raise _failed("checksum mismatch", self.value, actual)


def _failed(what: str, expected: str, got: str) -> TransferError:
    return TransferError(f"Checksum failed: '{what}', expected '{expected}', got '{got[:200]}'")
