"""Parses YAML without guessing types: `no`, `1.10`, `0755` and `80:22` stay text."""

import re
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import yaml

MAX_ALIASED_VALUES = 500_000
MAX_ALIASED_CHARS = 16 * 2**20
"""The limits on what all the aliases of a file stand for."""

_MAX_DEPTH = 400
_MAX_NUMBER_CHARS = 100
_TAG = "tag:yaml.org,2002:"
_FRACTION = re.compile(r"-?(0|[1-9][0-9]{0,6})\.(0|(?!0000)[0-9]{0,7}[1-9])")
"""A number with a dot that is written back as it was read, unlike `1.10`."""
_FRACTION_TAG = "a fraction"


class _Size(NamedTuple):
    """How large a node is, with its aliases expanded."""

    values: int
    chars: int
    depth: int


class _Loader(yaml.SafeLoader):
    """A safe loader that knows only the implicit types which are added below.

    It counts what each alias stands for as it reads, and so stops at the one that is too much.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def __init__(self, text: str, fraction: Callable[[str], object] | None) -> None:
        super().__init__(text)
        self._fraction = fraction
        self._sizes: dict[yaml.Node, _Size] = {}
        self._aliased_values = self._aliased_chars = 0

    def compose_document(self) -> yaml.Node | None:
        self._sizes.clear()
        return super().compose_document()

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        line = event.start_mark.line + 1
        node = super().compose_node(parent, index)
        if isinstance(event, yaml.AliasEvent):
            self._count_alias(node, line)
        elif isinstance(node, yaml.ScalarNode):
            _check_number(node)
        else:
            self._measure(node)
        return node

    def resolve(self, kind: type, value: str, implicit: Any) -> Any:
        is_bare = kind is yaml.ScalarNode and implicit[0]
        if self._fraction and is_bare and _FRACTION.fullmatch(value):
            return _FRACTION_TAG
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if self._fraction and node.tag == _FRACTION_TAG:
            return self._fraction(node.value)
        return super().construct_object(node, deep)

    def _size(self, node: yaml.Node) -> _Size:
        if isinstance(node, yaml.ScalarNode):
            return _Size(1, len(node.value), 0)
        # A node that is not measured yet is still being read, so it holds an alias to itself.
        return self._sizes.get(node) or _Size(MAX_ALIASED_VALUES + 1, 0, 0)

    def _measure(self, node: yaml.Node) -> None:
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
            children = [child for pair in node.value for child in pair]
        values, chars, depths = zip(_Size(1, 0, 0), *map(self._size, children), strict=True)
        if max(depths) >= _MAX_DEPTH:
            raise ValueError(f"line {node.start_mark.line + 1}: it is nested too deeply")
        self._sizes[node] = _Size(sum(values), sum(chars), max(depths) + 1)

    def _count_alias(self, node: yaml.Node, line: int) -> None:
        size = self._size(node)
        self._aliased_values += size.values
        self._aliased_chars += size.chars
        if self._aliased_values > MAX_ALIASED_VALUES:
            limit = f"{MAX_ALIASED_VALUES:,} values"
        elif self._aliased_chars > MAX_ALIASED_CHARS:
            limit = f"{MAX_ALIASED_CHARS // 2**20} MiB of text"
        else:
            return
        raise ValueError(f"line {line}: the file grows by over {limit} once aliases are expanded")


for _kind, _pattern in (
    ("null", "~|null|Null|NULL|"),
    ("bool", "true|false"),
    ("int", "0|-?[1-9][0-9]{0,18}"),
    ("merge", "<<"),
):
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)


def yaml_documents(text: str, fraction: Callable[[str], object] | None = None) -> list[object]:
    """The documents in `text`, without empty ones. Raises a `ValueError` that names the line.

    `fraction` reads a number such as `0.5`, which otherwise stays text.
    """
    try:
        loader = _Loader(text, fraction)
        documents = []
        while loader.check_node():
            if node := loader.get_node():
                documents.append(loader.construct_document(node))
    except yaml.MarkedYAMLError as error:
        raise ValueError(_explain(error, text)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ValueError(f"line {line}: remove the character U+{error.character:04X}") from None
    except (LookupError, AttributeError):
        raise ValueError("a value does not fit its !! tag; remove the tag") from None
    return [document for document in documents if document is not None]


def _check_number(node: yaml.ScalarNode) -> None:
    """Refuses a long number with an explicit tag. One in base 60 would take minutes to read."""
    if node.tag in (_TAG + "int", _TAG + "float") and len(node.value) > _MAX_NUMBER_CHARS:
        raise ValueError(f"line {node.start_mark.line + 1}: the number is too long")


def _check_keys(node: yaml.MappingNode) -> None:
    """Refuses a repeated key, and makes every key text."""
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
            if key.value in seen:
                line = key.start_mark.line + 1
                raise ValueError(f'line {line}: "{key.value[:100]}" is given twice; remove one')
            seen.add(key.value)
            key.tag = _TAG + "str"


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    mark = error.problem_mark or error.context_mark
    if mark is None:
        return str(error)
    remedy = "check the indentation, and quote a value that holds a colon or starts with a sign"
    if text[mark.index : mark.index + 1] == "\t":
        remedy = "use spaces, not tabs"
    return f"line {mark.line + 1}, column {mark.column + 1}: {error.problem}; {remedy}"
