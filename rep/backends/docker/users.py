"""Resolves `user`, `uid`, `user:group` or `uid:gid` against a container's own files."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from rep.backends.docker.toolbox import BUSYBOX
from rep.backends.protocol import BackendError


@dataclass(frozen=True, slots=True)
class User:
    name: str
    uid: int
    gid: int
    home: str
    has_groups: bool = False
    """Whether /etc/group gives it more groups. They do not apply if a group was named."""

    @property
    def become(self) -> str:
        """A command that runs as this user the applet that follows it. No word needs quoting."""
        if self.has_groups:  # The one applet that sets them all, and then only executes.
            return f"{BUSYBOX} start-stop-daemon -Sq -p /.rep/none -c {self.uid} -x {BUSYBOX} --"
        return f"{BUSYBOX} nsenter -S {self.uid} -G {self.gid} {BUSYBOX}"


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
        listed = any(len(row) == 4 and user.name in row[3].split(",") for row in rows)
        # The toolbox finds a user's groups by uid, which gives the first name that has it.
        is_first = user == next((each for each in users if each.uid == user.uid), None)
        return replace(user, has_groups=listed and is_first)
    gids = {"root": "0"} | {row[0]: row[2] for row in rows if len(row) == 4}
    if not _is_id(gid := gids.get(group, group)):
        raise BackendError(f"unable to find group {group}: no matching entries in group file")
    return User(user.name, user.uid, int(gid), user.home)


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 10 and int(text) < 2**31
