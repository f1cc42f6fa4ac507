"""Carries over the text that uses the caller's variables, and never prints their values.

A workload file expands nothing. So such a value becomes a bare name in `env`, which `rep apply`
fills in, and a command leaves its variables to the container's shell.
"""

import re
import shlex
from contextlib import suppress
from typing import Any

from rep.workloads import notations
from rep.workloads.compose.notes import Notes

Settings = dict[str, str | None]
"""Variables or build arguments. None takes the caller's value."""

_DOLLAR = re.compile(r"(\$\$|\$\{(?:[^{}]|\{[^{}]*\})*\}|\$[A-Za-z_]\w*)", re.ASCII)
_WITH_DEFAULT = re.compile(r"\$\{\w+:?-(.*)\}", re.DOTALL)
_NAME = re.compile(r"\$\{?([A-Za-z_]\w*)", re.ASCII)


def names_in(written: object) -> list[str]:
    """The variables that a written value uses, at any depth."""
    return list(dict.fromkeys(_NAME.findall(str(written).replace("$$", ""))))


class Variables:
    """Translates one project's settings and commands, and notes what the caller must export."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._exports: dict[str, str] = {}

    def settings(self, key: str, written: Any, resolved: Settings | None) -> Settings:
        """Translates `environment` or `args`. `resolved` may also hold what `env_file` gave."""
        if isinstance(written, list):
            pairs = (each.partition("=") for each in written)
            written = {name: value if equals else None for name, equals, value in pairs}
        settings: Settings = {}
        for name, text in (written or {}).items():
            value = (resolved or {}).get(name)
            if names_in(name):
                self._notes.add(f"{key}.{name}", "left out; a name cannot hold a variable")
            elif text is not None and not names_in(text):
                settings[name] = value
            elif text is not None and _by_default(text) == value:
                settings[name] = value
                self._note_defaults(f"{key}.{name}")
            else:
                settings[name] = None
                self._note_export(f"{key}.{name}", name, text or f"${name}")
        return settings

    def command(
        self, key: str, written: str | list[str], resolved: list[str], env: Settings
    ) -> str | list[str]:
        """Translates a command. Text with a `$` is for a shell, whose variables go into `env`."""
        if not names_in(written):
            return _plainest(resolved)
        words, unquoted = _split(written) if isinstance(written, str) else (written, set())
        if list(map(_by_default, words)) == resolved:
            self._note_defaults(key)
            return _plainest(resolved)
        for name in names_in(written):
            if env.setdefault(name, None) is None:
                self._note_export(key, name, f"${name}")
            else:
                self._notes.add(key, f"gets the service's own ${name} now, and not yours")
        if len(words) == 3 and words[:2] in (["sh", "-c"], [*notations.SHELL]):
            # The shell that it has will do, unless quotes hide the variable from that.
            if "'" not in words[2]:
                return words[2].replace("$$", "$")
        elif key.endswith(".command"):
            self._notes.add(key, "goes to /bin/sh for its variables, after any ENTRYPOINT")
        return " ".join(word if i in unquoted else _for_shell(word) for i, word in enumerate(words))

    def _note_defaults(self, key: str) -> None:
        self._notes.add(key, "has its variable's default; a bare name would take your value")

    def _note_export(self, key: str, name: str, text: str) -> None:
        if re.fullmatch(rf"\${re.escape(name)}|\$\{{{re.escape(name)}(:?[-?].*)?\}}", text):
            text, remark = "", "export these variables before `rep apply`, which reads no .env"
            key = key if key.endswith(f".{name}") else f"{key} ({name})"
        else:
            remark = f"before `rep apply`, export {name}={_for_shell(text)}"
        if self._exports.setdefault(name, text) != text:
            remark = f"needs another {name} than an earlier service; put it in an env_file"
        self._notes.add(key, remark)


def _by_default(text: str) -> str | None:
    """The text as it is when no variable is set. None if one has no default."""
    pieces = _DOLLAR.split(text)
    for i in range(1, len(pieces), 2):
        default = _WITH_DEFAULT.fullmatch(pieces[i])
        value = "$" if pieces[i] == "$$" else _by_default(default[1]) if default else None
        if value is None:
            return None
        pieces[i] = value
    return "".join(pieces)


def _split(text: str) -> tuple[list[str], set[int]]:
    """Splits a command into words, keeping each `${...}` whole.

    Also returns which words are a variable without quotes, whose value is split again.
    """
    variables = iter(_DOLLAR.findall(text))
    # Control characters stand in for them: a 1 between spaces, and a 0 elsewhere.
    masked = re.sub(r"(?<!\S)\0(?!\S)", "\1", _DOLLAR.sub("\0", text))
    try:
        words = shlex.split(masked)
    except ValueError:  # A variable holds the other quote.
        return [*notations.SHELL, text], set()
    whole = [re.sub("[\0\1]", lambda _: next(variables), word) for word in words]
    return whole, {i for i, word in enumerate(words) if word == "\1" and whole[i] != "$$"}


def _for_shell(word: str) -> str:
    """Quotes a written word so that a shell expands its variables, and nothing else."""
    if not names_in(word):
        return shlex.quote(word.replace("$$", "$"))
    pieces = _DOLLAR.split(word)
    pieces[::2] = [re.sub(r'([\\"`$])', r"\\\1", piece) for piece in pieces[::2]]
    quoted = "".join(r"\$" if piece == "$$" else piece for piece in pieces)
    # Text that starts with a dash is given to the image's entrypoint.
    return f'-"{quoted[1:]}"' if word.startswith("-") else f'"{quoted}"'


def _plainest(argv: list[str]) -> str | list[str]:
    """A command as text, if that is read back as exactly these words. Else the list."""
    for text in (*argv[2:3], " ".join(argv)):
        with suppress(ValueError):
            if notations.words(text) == tuple(argv):
                return text
    return argv
