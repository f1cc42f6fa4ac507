"""The signal that asks a workload to stop. It travels in a definition's `network.properties`."""

import re

STOP_SIGNAL_PROPERTY = "rep.stop_signal"

TERM = 15
LINUX_SIGNALS = dict(
    enumerate(
        """HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT
        STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS""".split(),  # noqa: SIM905
        start=1,
    )
)
"""Names by number, as in a container. The agent's own system may number them otherwise."""

_NUMBERS = {name: number for number, name in LINUX_SIGNALS.items()} | {"RTMIN": 34, "RTMAX": 64}
_SIGNAL = re.compile(r"([0-9]{1,2})|(?:SIG)?([A-Z]+[12]?)((?<=RTM..)[+-][0-9]{1,2})?")


def signal_number(text: str) -> int:
    """Linux's number of a signal, written as for Docker: `SIGQUIT`, `3` or `SIGRTMIN+3`."""
    if found := _SIGNAL.fullmatch(text.strip().upper()):
        digits, name, offset = found.groups()
        number = int(digits or _NUMBERS.get(name, 0)) + int(offset or 0)
        if 1 <= number <= _NUMBERS["RTMAX"]:
            return number
    raise ValueError(f'"{text[:100]}" is not a signal; write one such as SIGQUIT')
