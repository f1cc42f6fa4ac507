"""Resolves `user`, `uid`, `user:group` or `uid:gid` against a container's own files."""

from collections.abc import Iterable
from dataclasses import dataclass

from rep.backends.protocol import BackendError


@dataclass(frozen=True, slots=True)
class User:
    name: str
    uid: int
    gid: int
    home: str


def find_user(text: str, lines: Iterable[str]) -> User:
    """Finds a user in `lines`: /etc/passwd's, of seven fields, and /etc/group's, of four."""
    name, _, group = text.partition(":")
    name = name or "root"
    rows = [line.split(":") for line in lines]
    users = [
        User(row[0], int(row[2]), int(row[3]), row[5] if row[5].startswith("/") else "/")
        for row in rows
        if len(row) >= 6 and _is_id(row[2]) and _is_id(row[3])
    ]
    user = next((user for user in users if name in (user.name, str(user.uid))), None)
    if user is None:
        if name != "root" and not _is_id(name):
            raise BackendError(f"unable to find user {name}: no matching entries in passwd file")
        user = User(name, 0 if name == "root" else int(name), 0, "/")
    if not group:
        return user
    gids = {"root": "0"} | {row[0]: row[2] for row in rows if len(row) == 4}
    if not _is_id(gid := gids.get(group, group)):
        raise BackendError(f"unable to find group {group}: no matching entries in group file")
    return User(user.name, user.uid, int(gid), user.home)


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 10 and int(text) < 2**31
