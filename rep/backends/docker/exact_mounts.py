"""Checks that a container has the very file or directory that the cell has allowed it.

The engine looks a path up again when it starts the container. By then a part of the path may have
become a link, and on another machine the same path is another file. So the check comes after the
start and before the first process, and looks from inside.
"""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rep.backends.docker.engine import Engine
from rep.backends.docker.execs import execute
from rep.backends.docker.threads import Threads
from rep.backends.protocol import BackendError, Mount

_BOOT_ID = "/proc/sys/kernel/random/boot_id"
_DESCRIBE = f"""$0 stat -L -c '%d %i %s %Y' "$1" && $0 cat {_BOOT_ID}; true"""
_FIND = '[ ! -e "$1" ] || echo found'
_MAX_ANSWER_BYTES = 1000
_TO_LOOK_IN = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


async def require_exact(engine: Engine, threads: Threads, container: str, mount: Mount) -> None:
    """Raises `BackendError` unless the container has `mount.source` itself at the target."""

    async def ask(script: str, path: str) -> list[str]:
        answer = b""

        async def keep(data: bytes) -> None:
            nonlocal answer
            answer = (answer + data)[:_MAX_ANSWER_BYTES]

        await execute(engine, container, script, [path], stdout=keep)
        return answer.decode(errors="replace").split()

    theirs = await ask(_DESCRIBE, mount.target)
    token, marking = f".rep-probe-{secrets.token_hex(8)}", ExitStack()
    try:
        with suppress(OSError):
            if await threads.run(lambda: _is_same(mount.source, theirs)):
                return
            # A virtual machine that shares the directory gives it other numbers.
            await threads.run(lambda: marking.enter_context(_marked(mount.source, token)))
            if await ask(_FIND, f"{mount.target}/{token}"):
                return
    finally:
        await threads.run(marking.close)
    raise BackendError(
        f"cannot mount {mount.source}: the engine has another file there. Either it does not "
        "share this machine's files, or the path changed while the container started"
    )


def _is_same(source: Path, theirs: list[str]) -> bool:
    """Compares `source` with what `_DESCRIBE` printed."""
    with _opened(source.parent) as parent:
        ours = os.stat(source.name or ".", dir_fd=parent, follow_symlinks=False)
    boot_id = Path(_BOOT_ID).read_text().split() if Path(_BOOT_ID).exists() else []
    if theirs[4:] == boot_id:
        return theirs[:2] == [str(ours.st_dev), str(ours.st_ino)]
    # Under another kernel the numbers mean nothing, and a single file has no room for a token.
    return stat.S_ISREG(ours.st_mode) and theirs[2:4] == [
        str(ours.st_size),
        str(int(ours.st_mtime)),
    ]


@contextmanager
def _marked(directory: Path, token: str) -> Iterator[None]:
    """Keeps an empty file in a directory for as long as the context lasts."""
    with _opened(directory) as opened:
        os.close(os.open(token, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o644, dir_fd=opened))
        try:
            yield
        finally:
            with suppress(OSError):
                os.unlink(token, dir_fd=opened)


@contextmanager
def _opened(directory: Path) -> Iterator[int]:
    """Opens a directory one name at a time, and fails at any link."""
    with ExitStack() as stack:
        opened = None
        for name in directory.parts:
            opened = os.open(name, _TO_LOOK_IN, dir_fd=opened)
            stack.callback(os.close, opened)
        assert opened is not None
        yield opened
