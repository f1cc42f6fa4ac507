"""Reads a simulation profile: one of those shipped beside this file, or the user's own."""

from pathlib import Path

from rep.config.files import ConfigError, find_file, read_table, typed
from rep.model.profile import Profile

SHIPPED = Path(__file__).parent


def load_profile(given: object, *, base: Path = Path()) -> Profile:
    """`given` is a shipped profile's name, a path from `base`, or the table itself. Blocks."""
    if isinstance(given, dict):
        return typed(given, Profile)
    if not isinstance(given, str):
        raise ConfigError("must be a profile's name, a file or a table")
    path = find_file(given, shipped=SHIPPED, base=base, what="profile")
    if not (fields := read_table(path)):
        raise ConfigError(f"{path}: sets nothing")
    return typed(fields, Profile, prefix=f"{path}: ")
