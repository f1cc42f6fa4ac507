"""Turns a process's spec into the script that the supervisor's `launch` reads."""

import posixpath
import re
from collections.abc import Iterable, Mapping

from rep.backends.docker import toolbox
from rep.backends.docker.users import User
from rep.backends.protocol import BackendError, ProcessSpec

_USER_PATH = "/usr/local/bin:/usr/bin:/bin"
_ROOT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# Linux refuses longer ones, and a failed exec would look like an exit status.
_MAX_WORD_BYTES = 128 * 1024 - 1
_MAX_COMMAND_BYTES = 1024 * 1024

_NEEDS_ESCAPE = re.compile(rb"[^ -~]|['\\]")


def resolve(path: str, user: User) -> str:
    """A path in the container, as an absolute one."""
    encode(path)
    return posixpath.join(user.home, path)


def launch_script(spec: ProcessSpec, user: User, image_env: Mapping[str, str]) -> str:
    """One line of shell, which sets what `launch` needs. Raises if Linux would refuse it."""
    default_path = _USER_PATH if user.uid else _ROOT_PATH
    env = {"HOME": user.home, "USER": user.name, "PATH": default_path, **image_env, **spec.env}
    if "" in env:
        raise BackendError("an environment variable has no name")
    if spec.path == toolbox.SHELL:
        env["PATH"] += f":{toolbox.APPLETS_DIR}"
    variables = [f"{name}={value}" for name, value in env.items()]
    # Each word also costs its terminator and a pointer.
    if sum(len(encode(word)) + 9 for word in (*variables, *spec.args)) > _MAX_COMMAND_BYTES:
        raise BackendError(f"the arguments and variables exceed {_MAX_COMMAND_BYTES} bytes")

    directory = resolve(spec.dir, user)
    settings = {
        "uid": str(user.uid),
        "gid": str(user.gid),  # For the supervisor of format 1.
        "become": user.become,
        "nofile": "" if spec.nofile is None else str(spec.nofile),
        "dir": directory,
        "fallback_dir": directory if spec.dir else "/",  # System users often have no home.
        "path": env["PATH"],
        "name": spec.path,
    }
    if all(spec.terminal_size):
        settings["window"] = "rows {} cols {}".format(*spec.terminal_size)
    return (
        " ".join(f"{name}={_quote([value])}" for name, value in settings.items())
        + f'; with_env() {{ "$@" {_quote(variables)}; }}'
        + f'; with_args() {{ "$@" {_quote(spec.args)}; }}'
    )


def encode(word: str) -> bytes:
    """Checks that Linux takes a word. The errors leave it out, since it may be a secret."""
    data = word.encode(errors="replace")
    if b"\0" in data:
        raise BackendError("a path, an argument or a variable contains a NUL character")
    if len(data) > _MAX_WORD_BYTES:
        raise BackendError(f"a path, an argument or a variable exceeds {_MAX_WORD_BYTES} bytes")
    return data


def _quote(words: Iterable[str]) -> str:
    """Quotes words as one line of printable ASCII, in which the shell expands nothing."""
    escaped = (_NEEDS_ESCAPE.sub(lambda byte: b"\\%03o" % byte[0][0], encode(w)) for w in words)
    return " ".join(f"$'{word.decode()}'" for word in escaped)
