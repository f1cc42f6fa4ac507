"""The OpenAPI document: the paths of `openapi.yaml`, with schemas derived from the types."""

from importlib.resources import files
from typing import Any

import msgspec

from rep import __version__
from rep.model import api, definitions, explanation, profile, records

_SCHEMAS = "#/components/schemas/"


def openapi_document() -> dict[str, Any]:
    """Builds the document. It reads a file and is slow, so call it off the event loop."""
    import yaml

    source = yaml.safe_load(files(__package__).joinpath("openapi.yaml").read_text())
    del source["x-shared"]
    names: dict[str, None] = {}
    document: dict[str, Any] = _linked(source, names)
    known = {**vars(definitions), **vars(records), **vars(explanation), **vars(api)}
    known["AimedFault"] = profile.AimedFault
    _, schemas = msgspec.json.schema_components(
        [known[name] for name in names],
        ref_template=_SCHEMAS + "{name}",
        schema_hook=lambda _: {"type": "string", "examples": ["30s", "10s..1m"]},
    )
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
