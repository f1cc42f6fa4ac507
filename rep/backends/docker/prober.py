"""Probes a container at its own address: from the agent if it can, and else from inside.

Never through a published port, where the engine's proxy accepts with nothing listening.
"""

import json
from collections.abc import Awaitable, Callable

from rep.backends import probing
from rep.backends.docker import locality, reports, toolbox
from rep.backends.docker.engine import Json
from rep.backends.docker.link import Link, new_token
from rep.backends.docker.threads import Threads
from rep.backends.protocol import BackendError, Output, Probe, Process, ProcessSpec, Signal, Stream

_NOBODY = "65534:65534"
_TIMED_OUT = 128 + 10  # Linux's SIGUSR1, which is not this machine's on a Mac.

# The clock runs in the container, so a slow engine costs the probe nothing. With `-e`, nc never
# closes half of the connection, which many servers take for a client that has left. The official
# builds' nc takes descriptor 3 for itself and leaves SIGALRM ignored, so neither is used.
CONNECT = """
$0 nc "$1" "$2" -e $0 sh -c "$5" sh "$3" 7>&1 &
probe=$!
{ read -r -t "$4" _ <&1; kill -USR1 $probe; } &
wait $probe
status=$?
kill $! 2>/dev/null
exit $status
"""

# Has the connection as its stdin and stdout, and writes the final reply's head to descriptor 7.
TALK = """
[ -n "$1" ] || exit 0
trap '' PIPE
printf %s "$1"
while [ $((n += 1)) -le 200 ] && IFS= read -r -n 65536 line; do
    case $line in
    HTTP/1.?' '1*) interim=1 ;;
    '' | ?) [ -n "$interim" ] || break; interim= ;;
    *) [ -n "$interim" ] || printf '%s\\n' "$line" >&7 ;;
    esac
done
trap '' USR1
read -r -d '' -n 65536 -t 0.1 _
exit 0
"""


class Prober:
    def __init__(
        self,
        inspected: Json,
        link: Link,
        threads: Threads,
        run: Callable[[ProcessSpec, Output], Awaitable[Process]],
    ) -> None:
        # As text it takes a quarter of the room, and it is read once at most.
        self._inspected = json.dumps({k: inspected[k] for k in ("Id", "State", "NetworkSettings")})
        self._link = link
        self._threads = threads
        self._run = run
        self._way: tuple[probing.Exchange, str] | None = None
        self._abandoned: list[Process] = []

    async def probe(self, probe: Probe) -> str | None:
        self._way = self._way or await self._find_way()
        self._link.check()  # The address of a container that is gone is soon another's.
        if not self._way:
            return probing.NO_INTERFACE
        return await probing.perform(probe, *self._way, probe.port)

    async def _find_way(self) -> tuple[probing.Exchange, str] | None:
        facts = (await self._link.ask(f"show {locality.FACTS}")).lines
        inspected = json.loads(self._inspected)
        reported = [each.get("IPAddress", "") for each in reports.own_networks(inspected)]
        if not (address := locality.own_address(facts, reported)):
            return None
        near = await self._threads.run(lambda: locality.is_next_door(inspected, address, facts))
        return probing.from_agent if near else self.from_inside, address

    async def from_inside(self, address: str, port: int, request: str, timeout_s: float) -> str:
        """The `Exchange` that runs the toolbox's nc in the container."""
        while self._abandoned:
            process = self._abandoned.pop()
            await process.signal(Signal.KILL)
            await process.wait()
            await process.forget()
        words = (toolbox.BUSYBOX, address, str(port), request, f"{timeout_s:.3f}", TALK)
        spec = ProcessSpec(
            id=f"probe.{new_token()}",
            path=toolbox.SHELL,
            args=("-c", CONNECT, *words),
            user=_NOBODY,
            dir="/",
            is_check=True,
        )
        printed = {stream: bytearray() for stream in Stream}
        process = await self._run(spec, lambda stream, data: printed[stream].extend(data))
        try:
            status = await process.wait()
            await process.forget()
        except BaseException:
            self._abandoned.append(process)
            raise
        complaint = printed[Stream.STDERR].decode(errors="replace").strip()
        match status:
            case 0:
                return printed[Stream.STDOUT].decode("latin-1")
            case 1:  # Some builds of nc are silent about a refusal.
                raise ConnectionError(complaint.rpartition(": ")[2] or "connection refused")
            case _ if status == _TIMED_OUT:
                raise TimeoutError
        raise BackendError(f"the toolbox's nc exited with status {status}: {complaint}")
