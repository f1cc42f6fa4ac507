"""What a view is asked for, and the cutting of its answer into pages."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from rep.base.errors import RepError

T = TypeVar("T")
View = dict[str, Any]

PAGE_SIZE = 50


class BadQueryError(RepError):
    pass


class NotFoundError(RepError):
    pass


class Query:
    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self.words = self["q"].lower().split()

    def __getitem__(self, name: str) -> str:
        return self._values.get(name, "")

    def number(self, name: str) -> int | None:
        text = self[name]
        if text and not (text.isascii() and text.isdigit() and len(text) < 16):
            raise BadQueryError(f'{name} must be a whole number, not "{text[:40]}"')
        return int(text) if text else None

    def matches(self, *texts: str) -> bool:
        """Whether every word of the filter is in one of `texts`."""
        if not self.words:
            return True
        text = " ".join(texts).lower()
        return all(word in text for word in self.words)

    def page(self, items: Sequence[T], show: Callable[[T], object]) -> View:
        """Past the end it gives the last page, since a list can shrink under its reader."""
        last = max(1, -(-len(items) // PAGE_SIZE))
        page = min(self.number("page") or 1, last)
        start = (page - 1) * PAGE_SIZE
        rows = [show(item) for item in items[start : start + PAGE_SIZE]]
        return {"rows": rows, "total": len(items), "page": page, "pages": last, "start": start}
