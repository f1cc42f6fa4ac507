"""Parses YAML without guessing types: `no`, `1.10`, `0755` and `80:22` stay text."""

import re
from typing import Any, ClassVar

import yaml

MAX_VALUES = 500_000
"""The most values that a document may hold once its aliases are expanded."""

_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """A safe loader that knows only the implicit types which are added below."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for _kind, _pattern in (
    ("null", "~|null|Null|NULL|"),
    ("bool", "true|false"),
    ("int", "0|-?[1-9][0-9]{0,18}"),
    ("merge", "<<"),
):
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)


def yaml_documents(text: str) -> list[object]:
    """The documents in `text`, without empty ones. Raises a `ValueError` that names the line."""
    try:
        loader = _Loader(text)
        documents = []
        while loader.check_node():
            if node := loader.get_node():
                _check(node, {})
                documents.append(loader.construct_document(node))
    except yaml.MarkedYAMLError as error:
        raise ValueError(_explain(error, text)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ValueError(f"line {line}: remove the character U+{error.character:04X}") from None
    except (KeyError, AttributeError):
        raise ValueError("a value does not fit its !! tag; remove the tag") from None
    return [document for document in documents if document is not None]


def _check(node: yaml.Node, sizes: dict[int, int]) -> int:
    """Counts a node's values, with aliases expanded. Refuses repeated keys and runaway aliases."""
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in sizes:
        sizes[id(node)] = MAX_VALUES  # So that an alias to itself goes over the limit.
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
            children = [child for pair in node.value for child in pair]
        sizes[id(node)] = 1 + sum(_check(child, sizes) for child in children)
    if sizes[id(node)] > MAX_VALUES:
        raise ValueError(f"it holds more than {MAX_VALUES:,} values once aliases are expanded")
    return sizes[id(node)]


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
