"""Unpacks tars in a container, with the toolbox's `tar`."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from rep.backends.docker.engine import Engine
from rep.backends.docker.execs import INPUT_CUT, execute
from rep.backends.docker.tar_parts import Part, divide, read_part
from rep.backends.docker.threads import Threads
from rep.backends.docker.users import User
from rep.backends.protocol import BackendError, BackendUnavailableError

_BLOCK_BYTES = 64 * 1024
_CHUNK_BYTES = 512 * 1024

# An earlier attempt at the same archive may still be writing, fed by a connection that lags, so
# it is killed first. It is known by the key in the first line of its command. One that starts
# late kills nothing, since it never gets its first line of input.
#
# As in Garden, root makes the missing directories and gives them to the user, and a line on stdout
# says so. Then tar gets exactly $4 blocks. On failure they are read all the same, or the engine
# would drop the message.
_UNPACK = f"""
read -r _ || exit {INPUT_CUT}
for other in /proc/[0-9]*; do
    read -r -n 200 line <"$other/cmdline" && [ "$other" != "/proc/$$" ] || continue
    case $line in *"$5"*) kill -KILL "-${{other#/proc/}}" ;; esac
done 2>/dev/null
make() {{
    [ -d "$1/" ] || {{ make "${{1%/*}}" && {{ [ -d "$1" ] || own "$1"; }}; }}
}}
own() {{ $0 mkdir -p "$1" && $0 chown -h "$owner" "$1"; }}
owner=$2:$3
$0 dd bs={_BLOCK_BYTES} count="$4" iflag=fullblock 2>/dev/null | {{
    make "$1" && echo && $6 tar -xof - -C "$1"
    status=$?
    $0 cat >/dev/null
    exit $status
}}
status=$?
read -r _ || exit {INPUT_CUT}
exit $status
"""


class Unpacker:
    """Unpacks tars in one container: a large one in two parts at once."""

    def __init__(self, engine: Engine, threads: Threads, container_id: str) -> None:
        self._engine = engine
        self._threads = threads
        self._container_id = container_id
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._making = asyncio.Lock()
        """Held while directories are made, or another `tar` could find one still root's."""

    async def unpack(self, tar: Path, directory: str, owner: User) -> None:
        size, parts = await self._threads.disk(lambda: (tar.stat().st_size, divide(tar)))
        identity = ascii((directory, owner.uid, owner.gid, size))
        key = hashlib.sha256(identity.encode()).hexdigest()[:16]
        part_keys = [f"{key}-{n}" for n in range(len(parts))]
        send = partial(self._send, tar, directory, owner)
        async with self._locks.setdefault(key, asyncio.Lock()):
            sending = (send(part, [each]) for part, each in zip(parts, part_keys, strict=True))
            outcomes = await asyncio.gather(*sending, return_exceptions=True)
            for outcome in outcomes:
                if outcome and not _is_refusal(outcome):
                    raise outcome
            # Parts may fail where the whole would not, as for lack of pids.
            if not parts or any(outcomes):
                await send([range(size)], [key, *part_keys])

    async def _send(
        self, tar: Path, directory: str, owner: User, part: Part, keys: list[str]
    ) -> None:
        """Runs one `tar`. It ends earlier ones by its first key, and is found by any of them."""
        size = sum(map(len, part))
        padding = -size % _BLOCK_BYTES
        count = (size + padding) // _BLOCK_BYTES
        args = [directory, str(owner.uid), str(owner.gid), str(count), keys[0], owner.become]
        async with self._threads.open(tar, "rb") as file, AsyncExitStack() as making:
            chunks = read_part(file, part, _CHUNK_BYTES)

            async def blocks() -> AsyncIterator[bytes]:
                await making.enter_async_context(self._making)
                yield b"\n"
                while chunk := await self._threads.disk(lambda: next(chunks, b"")):
                    yield chunk
                yield bytes(padding) + b"\n"

            script = f": {' '.join(keys)}{_UNPACK}"
            await execute(
                self._engine,
                self._container_id,
                script,
                args,
                stdin=blocks(),
                stdout=lambda _made: making.aclose(),
            )


def _is_refusal(error: BaseException) -> bool:
    """Whether the engine or `tar` said no. An outage is for the caller to wait out."""
    return isinstance(error, BackendError) and not isinstance(error, BackendUnavailableError)
