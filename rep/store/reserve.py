"""Disk space set aside, so that accepted work can finish on a disk that has filled up."""

import shutil
from contextlib import suppress
from pathlib import Path

RESERVE_BYTES = 16 * 2**20
_BLOCK = bytes(2**20)


def is_full(directory: Path) -> bool:
    try:
        return shutil.disk_usage(directory).free < len(_BLOCK)
    except OSError:
        return False


class Reserve:
    """A file of zeros that is deleted to make room when a write fails. Its methods block."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / "reserve"

    def take(self) -> bool:
        """Creates the file if it is missing and the disk has twice the room. False if it cannot."""
        with suppress(FileNotFoundError):
            if self._path.stat().st_size >= RESERVE_BYTES:
                return True
        try:
            if shutil.disk_usage(self._path.parent).free >= 2 * RESERVE_BYTES:
                with self._path.open("wb") as file:
                    for _ in range(RESERVE_BYTES // len(_BLOCK)):
                        file.write(_BLOCK)
                return True
        except OSError:
            self.give_up()
        return False

    def give_up(self) -> None:
        """Deletes the file, which frees its space."""
        with suppress(OSError):
            self._path.unlink()
