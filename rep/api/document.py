"""The OpenAPI document: the paths of the two YAML files, with schemas derived from the types."""

from importlib.resources import files
from typing import Any

import msgspec

from rep import __version__
from rep.model import api, auction, definitions, explanation, profile, records, versions
from rep.model.volumes import Volume

_SCHEMAS = "#/components/schemas/"


def openapi_document() -> dict[str, Any]:
    """Builds the document. It reads a file and is slow, so call it off the event loop."""
    import yaml

    source, for_auctioneers = (
        yaml.safe_load(files(__package__).joinpath(name).read_text())
        for name in ("openapi.yaml", "auction.yaml")
    )
    del source["x-shared"]
    source["tags"] = for_auctioneers["tags"]
    source["paths"] |= for_auctioneers["paths"]
    names: dict[str, None] = {}
    document: dict[str, Any] = _linked(source, names)
    known = {
        **vars(auction),
        **vars(definitions),
        **vars(records),
        **vars(explanation),
        **vars(versions),
        **vars(api),
    }
    known["Volume"] = Volume
    known["AimedFault"] = profile.AimedFault
    _, schemas = msgspec.json.schema_components(
        [known[name] for name in names],
        ref_template=_SCHEMAS + "{name}",
        schema_hook=lambda _: {"type": "string", "examples": ["30s", "10s..1m"]},
    )
    for name in ("Work", "LRPItem", "TaskItem"):
        del schemas[name]["additionalProperties"]  # Only a fast path refuses unknown keys.
    document["info"]["version"] = __version__
    # Through JSON, which turns the tuples among the defaults into lists.
    return document | {"components": {"schemas": msgspec.json.decode(msgspec.json.encode(schemas))}}


def _linked(node: Any, names: dict[str, None]) -> Any:
    """Copies `node` with each `$ref: Name` made a full reference, and adds the names to `names`."""
    if isinstance(node, list):
        return [_linked(each, names) for each in node]
    if not isinstance(node, dict):
        return node
    if name := node.get("$ref"):
        names[name] = None
        return {"$ref": _SCHEMAS + name}
    return {key: _linked(value, names) for key, value in node.items()}
