"""Profiles: how slow and how unreliable simulated containers are.

`load_profile` reads one of the files beside this one, or the user's own.
"""

from pathlib import Path

from rep.config.files import ConfigError, find_file, read_table, typed
from rep.model.profile import Profile

SHIPPED = Path(__file__).parent


def load_profile(given: object, *, base: Path = Path()) -> Profile:
    """Loads a profile from a shipped one's name, a path from `base`, or a table. It blocks."""
    if isinstance(given, dict):
        return typed(given, Profile)
    if not isinstance(given, str):
        raise ConfigError("must be a profile's name, a file or a table")
    path = find_file(given, shipped=SHIPPED, base=base, what="profile")
    if not (fields := read_table(path)):
        raise ConfigError(f"{path}: sets nothing")
    return typed(fields, Profile, prefix=f"{path}: ")
