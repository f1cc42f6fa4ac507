"""Parses TOML, after refusing what `tomllib` would need too much time or memory for.

For each part of a dotted key it keeps all the parts before it, so the cost is their square.
"""

import re
import tomllib
from collections.abc import Callable
from typing import Any

MAX_KEY_PARTS = 128
MAX_DOTS = 50_000
"""The most dots in all the keys and table names of a file. Each may make a table."""

_PART = re.compile(r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?""")
# A string that is not closed matches too, so that no text is read twice.
_TOKEN = re.compile(
    r"#[^\n]*"
    r'|"""(?:[^"\\]|\\[\s\S]?|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    rf"|(?:(?:{_PART.pattern})(?P<dotted>(?:[ \t]*+\.[ \t]*+(?:{_PART.pattern}))++)?)"
    r"(?P<ends_key>[ \t]*+[=\]])?"
)
_LONG_NUMBER = re.compile(r"0[xob]\w{100}")


def toml_document(text: str, fraction: Callable[[str], Any]) -> dict[str, Any]:
    """The table in `text`. Raises a `ValueError` that names the line."""
    dots = 0
    for token in _TOKEN.finditer(text):
        more_parts = len(_PART.findall(token["dotted"] or ""))
        if token["ends_key"]:
            dots += more_parts
        if more_parts >= MAX_KEY_PARTS:
            why = f"a key has more than {MAX_KEY_PARTS} parts"
        elif dots > MAX_DOTS:
            why = f"the keys so far have more than {MAX_DOTS:,} dots"
        elif _LONG_NUMBER.match(token[0]):  # Python would refuse to print it.
            why = "the number is too long"
        else:
            continue
        line = text.count("\n", 0, token.start()) + 1
        raise ValueError(f"line {line}: {why}")
    return tomllib.loads(text, parse_float=fraction)
