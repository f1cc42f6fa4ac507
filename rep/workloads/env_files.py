"""Reads `.env` files as Compose does.

python-dotenv does not fit: it leaves `$NAME` alone, expands inside single quotes, and skips the
lines that it cannot read.
"""

import re
from collections import ChainMap
from collections.abc import Mapping

MAX_EXPANDED_CHARS = 4 * 2**20

_BETWEEN = re.compile(r"(?:[\s\ufeff]+|#.*)*+")
_NAME = re.compile(r"(?:export[ \t]+)?([\w.\[\]-]+)[^\S\n]*+(?:([=:])[^\S\n]*+|(?=\n|\Z))")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|\"(?:[^"\\]|\\.)*+\"""", re.DOTALL)
_REST = re.compile(r".*")
_NOTHING_MORE = re.compile(r"[^\S\n]*+(?:#.*)?(?=\n|\Z)")
_ESCAPE = re.compile(r'\\([abfnrtv$"\\]|0[0-3][0-7]{2})')
_ESCAPED = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True)) | {"$": "$$"}
_REFERENCE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{(?:([A-Za-z_]\w*)(\}|:?[-+?]))?)", re.ASCII)
_BRACE = re.compile(r"[{}]")
_LITERAL = "put the value in single quotes if the $ is a part of it"


def parse_env(
    text: str, environ: Mapping[str, str], earlier: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The variables that a file sets.

    A `$NAME` is looked up in `environ`, then in the file, and then in what `earlier` files set.
    Raises a `ValueError` that names the line, and never quotes a value.
    """
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    found: dict[str, str] = {}
    scope, at, size = ChainMap(dict(environ), found, dict(earlier or {})), 0, 0
    while (gap := _BETWEEN.match(text, at)) and (at := gap.end()) < len(text):
        try:
            name, value, end = _statement(text, at, scope)
            if (size := size + len(value or "")) > MAX_EXPANDED_CHARS:
                raise _too_large()
        except (ValueError, RecursionError) as error:
            why = error if isinstance(error, ValueError) else "is nested too deeply"
            line = text.count("\n", 0, at) + 1
            raise ValueError(f"line {line}: {why}") from None
        if value is not None:
            found[name] = value
        at = end
    return found


def _statement(text: str, at: int, scope: Mapping[str, str]) -> tuple[str, str | None, int]:
    """Reads the variable that starts at `at`. Gives its name, its value, and where it ends."""
    if not (head := _NAME.match(text, at)):
        raise ValueError("is not NAME=value; a comment starts with #")
    name, at = head[1], head.end()
    if not head[2]:
        return name, scope.get(name), at
    if text.startswith(("'", '"'), at):
        value, at = _quoted(text, at, scope)
    else:
        rest = _REST.match(text, at)
        assert rest
        if rest[0].startswith(("\u2018", "\u201c")):
            raise ValueError("has curly quotes; write ' or \" in their place, or around them")
        value, at = _expand(rest[0].partition(" #")[0].rstrip(), scope), rest.end()
    if "\0" in value:
        raise ValueError("has a NUL, which no variable can hold")
    return name, value, at


def _quoted(text: str, at: int, scope: Mapping[str, str]) -> tuple[str, int]:
    if not (quoted := _QUOTED.match(text, at)):
        raise ValueError(f"its opening {text[at]} is never closed")
    if not (tail := _NOTHING_MORE.match(text, quoted.end())):
        raise ValueError(f"has text after its closing {text[at]}")
    inner = quoted[0][1:-1]
    if text[at] == "'":
        return re.sub(r"\\(.)", lambda m: m[1] if m[1] == "'" else m[0], inner), tail.end()
    return _expand(_ESCAPE.sub(_unescape, inner), scope), tail.end()


def _unescape(escape: re.Match[str]) -> str:
    return _ESCAPED.get(escape[1]) or chr(int(escape[1], 8))


def _expand(text: str, scope: Mapping[str, str]) -> str:
    """Replaces `$$`, `$NAME`, `${NAME}`, and `${NAME:-default}` with its relatives."""
    pieces, at, size = [], 0, 0
    while reference := _REFERENCE.search(text, at):
        pieces.append(text[at : reference.start()])
        name, operator, at = reference[1] or reference[2], reference[3] or "}", reference.end()
        if reference[0] == "$$":
            value = "$"
        elif not name:
            raise ValueError(f"has a ${{ that names no variable; {_LITERAL}")
        elif operator != "}":
            end = _closing_brace(text, at)
            value, at = _choose(name, operator, text[at:end], scope), end + 1
        elif name in scope:
            value = scope[name]
        else:  # Compose warns and leaves it out, which would cut a password short.
            raise ValueError(f"${name[:100]} is not set; set it, write ${{NAME:-}}, or {_LITERAL}")
        pieces.append(value)
        if (size := size + len(value)) > MAX_EXPANDED_CHARS:
            raise _too_large()
    return "".join((*pieces, text[at:]))


def _choose(name: str, operator: str, word: str, scope: Mapping[str, str]) -> str:
    """The value of `${NAME-word}`, `+` or `?`. After a colon, an empty variable counts as unset."""
    is_set = bool(scope.get(name)) if operator.startswith(":") else name in scope
    if operator.endswith("+"):
        return _expand(word, scope) if is_set else ""
    if is_set:
        return scope[name]
    if operator.endswith("?"):
        raise ValueError(f"${name[:100]} is not set{word and ': '}{word[:200]}")
    return _expand(word, scope)


def _closing_brace(text: str, at: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, at):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return brace.start()
    raise ValueError(f"has a ${{ that is never closed; {_LITERAL}")


def _too_large() -> ValueError:
    return ValueError(f"expands to over {MAX_EXPANDED_CHARS // 2**20} MiB")
