"""The root exception, and helpers for the text of errors."""

import difflib
from collections.abc import Iterable


class RepError(Exception):
    """The base of all errors raised on purpose. Its text is fit for a user; a cause is chained."""


def describe(error: BaseException) -> str:
    """An error's text, or its class for those that have none, such as `TimeoutError`."""
    return str(error) or type(error).__name__


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A suggestion to append to an error about `word`, or nothing."""
    by_folded = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower()[:100], by_folded, n=1)
    return f'; did you mean "{by_folded[nearest[0]]}"?' if nearest else ""
