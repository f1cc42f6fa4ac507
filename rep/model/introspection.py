"""msgspec's description of a type, worked out once.

Describing a definition takes about 10 ms, which a command would else spend many times over.
"""

from msgspec import inspect as types

_described: dict[type, types.Type] = {}


def type_info(cls: type) -> types.Type:
    """Like `msgspec.inspect.type_info`, but it remembers the type and every struct within it."""
    if cls not in _described:
        _remember(info := types.type_info(cls))
        _described[cls] = info
    return _described[cls]


def _remember(info: types.Type) -> None:
    match info:
        case types.StructType() if info.cls not in _described:
            _described[info.cls] = info
            for field in info.fields:
                _remember(field.type)
        case types.UnionType():
            for choice in info.types:
                _remember(choice)
        case (
            types.Metadata(type=inner)
            | types.CollectionType(item_type=inner)
            | types.DictType(value_type=inner)
        ):
            _remember(inner)
