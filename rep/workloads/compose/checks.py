"""Mends the usual health checks that pass too early.

At its first start a database's image runs a temporary server, on a Unix socket alone, to load the
first data. Compose checks so seldom that it mostly misses that server. A cell finds it, and would
start what depends on the database.
"""

import re
from collections.abc import Callable, Container

_PG_ISREADY = re.compile(r"(?<![\w-])pg_isready(?![\w.-])")
_MYSQL_PING = re.compile(r"\b(mysqladmin|mariadb-admin)\b.*\bping\b")
_NAMES_HOST = re.compile(r"\s(-q?h|--host)|\bhost=|://|PGHOST")
_USES_TCP = re.compile(r"127\.0\.0\.1|--protocol")
_HOST = ["-h", "127.0.0.1"]


def over_tcp(
    command: str | list[str], variables: Container[str], note: Callable[[str], None]
) -> str | list[str]:
    """Has `pg_isready` ask over TCP, and notes that, or that MySQL's check should."""
    text = command if isinstance(command, str) else " ".join(command)
    why = "so that the temporary server of its first start does not pass"
    if _MYSQL_PING.search(text) and not _USES_TCP.search(text):
        note(f"add --protocol=tcp, {why}")
    if not _PG_ISREADY.search(text) or _NAMES_HOST.search(text) or "PGHOST" in variables:
        return command
    note(f"has {' '.join(_HOST)} now, {why}")
    if isinstance(command, str):
        return _with_host(command)
    for end, word in enumerate(command, 1):
        if " " not in word and _PG_ISREADY.search(word):
            return [*command[:end], *_HOST, *command[end:]]
    return list(map(_with_host, command))


def _with_host(script: str) -> str:
    return _PG_ISREADY.sub(" ".join(["pg_isready", *_HOST]), script)
