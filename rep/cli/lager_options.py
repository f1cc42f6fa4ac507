"""The options and the input and output that the commands of `rep lager` share."""

import functools
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from rep.base.text import one_line
from rep.cli.terminal import BadUsageError, notice

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

files_argument = click.argument("files", nargs=-1, required=True, metavar="FILE...")
color_option = click.option(
    "--color",
    type=click.Choice(["auto", "always", "never"]),
    default="auto",
    help="When to use colour. auto means on a terminal, unless NO_COLOR is set.  [default: auto]",
)


def _moment(_ctx: click.Context, _param: click.Parameter, text: str | None) -> int | None:
    """Reads a date and time, Unix seconds or a time ago, as nanoseconds since the epoch."""
    from rep.model.duration import parse_duration

    if text is None:
        return None
    if re.fullmatch(r"[0-9]{9,10}(\.[0-9]+)?", text):
        return int(Decimal(text) * 10**9)
    if re.fullmatch(r"[0-9]{19}", text):  # As `--json` prints them.
        return int(text)
    with suppress(ValueError, OverflowError):
        return time.time_ns() - round(parse_duration(text) * 1e9)
    try:
        moment = datetime.fromisoformat(text.upper().removesuffix("UTC").strip())
        since_epoch = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    except ValueError:
        raise click.BadParameter(
            f'"{one_line(text)}" is not a time such as "2024-10-01 12:30", "1727785800" or "15m"'
        ) from None
    nanoseconds = re.search(r"[.,][0-9]{6}([0-9]{1,3})", text)  # Python stops at microseconds.
    rest = int(nanoseconds[1].ljust(3, "0")) if nanoseconds else 0
    return since_epoch // timedelta(microseconds=1) * 1000 + rest


def scope_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--since`, `--until`, `--cell` and `--trace-id`, and passes them on as `scope`."""

    @click.option(
        "--since",
        metavar="TIME",
        callback=_moment,
        help='Start at this time: "2024-10-01 12:30" in UTC, RFC 3339, Unix seconds, or 15m ago.',
    )
    @click.option("--until", metavar="TIME", callback=_moment, help="End at this time.")
    @click.option(
        "--cell",
        "cells",
        metavar="NAME",
        multiple=True,
        help="Show only the cell with this id, host or file name. May be repeated.",
    )
    @click.option(
        "--trace-id",
        metavar="ID",
        help="Show only this request and the containers that it touched.",
    )
    @functools.wraps(command)
    def scoped(
        since: int | None,
        until: int | None,
        cells: tuple[str, ...],
        trace_id: str | None,
        **others: Any,
    ) -> None:
        from rep.lager.scope import Scope, plain_trace_id

        if since is not None and until is not None and since > until:
            raise click.UsageError("--since is later than --until")
        trace_id = trace_id and plain_trace_id(trace_id)
        command(
            scope=Scope(since_ns=since, until_ns=until, cells=cells, trace_id=trace_id), **others
        )

    return scoped


def wants_color(choice: str = "auto") -> bool:
    if choice != "auto":
        return choice == "always"
    declined = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stdout.isatty() and not declined


@contextmanager
def reading() -> Iterator[None]:
    """Exits with status 2 if a log cannot be read, and 130 on Ctrl-C."""
    from rep.lager.lines import LogReadError

    try:
        yield
    except (LogReadError, OSError) as error:
        raise BadUsageError(one_line(str(error))) from error
    except KeyboardInterrupt:
        sys.exit(130)


def print_chunks(chunks: Iterable[bytes], *, promptly: bool = False) -> bool:
    """Writes to stdout, and returns whether there was anything. A closed pipe is no error."""
    out, printed = sys.stdout.buffer, False
    try:
        for chunk in chunks:
            out.write(chunk)
            printed = True
            if promptly:
                out.flush()
        out.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())  # Python flushes again at exit.
        if isinstance(error, BrokenPipeError):
            sys.exit(0)
        raise BadUsageError(f"cannot write to stdout: {error.strerror}") from error
    return printed


def protect_logs(option: str, path: Path | None, files: Sequence[str]) -> None:
    """Refuses to write a report over a log, which `--html *.log` would otherwise do."""
    if path is None or not path.is_file():
        return
    with reading(), path.open("rb") as file:
        is_given = any(Path(each).exists() and path.samefile(each) for each in files)
        start = file.read(4096)
    if (
        is_given
        or (b"timestamp" in start and not start.startswith(b"<?xml"))
        or start[:1] == b"\x1f"
    ):
        raise click.UsageError(one_line(f"{option} would overwrite the log {path}"))


def save(option: str, path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadUsageError(one_line(f"{option}: cannot write {path}: {error.strerror}")) from error
    notice(f"wrote {path}")
