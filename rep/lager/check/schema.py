"""The catalogue as plain data, for other programs."""

from collections.abc import Mapping
from typing import Any

import msgspec

from rep.lager.check.catalogue import Message, load_catalogue
from rep.lager.check.notation import Key, parse_keys

_VOCABULARIES = {"": "both", "borrowed": "2024", "2024-only": "2024", "own": "diego-rep"}


def schema() -> dict[str, Any]:
    catalogue = load_catalogue()
    document = catalogue.document
    messages = [
        each for _, levels in sorted(catalogue.messages.items()) for each in levels.values()
    ]
    sessions = {each: None for message in messages for each in message.session.lineage()}
    return {
        "rules": [
            {"id": rule, "severity": severity, "summary": summary}
            for rule, (severity, summary) in document.rules.items()
        ],
        "patterns": document.patterns,
        "objects": {name: _keys(parse_keys(text)) for name, text in document.objects.items()},
        "messages": [_message(message) for message in messages],
        "order": [
            {"session": f"rep.{session.prefix[:-1]}", **edge._asdict()}
            for session in sessions
            for edge in session.edges
        ],
        "machines": msgspec.to_builtins(document.machines),
    }


def _message(message: Message) -> dict[str, Any]:
    return {
        "message": f"rep.{message.name}",
        "level": message.level,
        "vocabulary": _VOCABULARIES.get(message.vocabulary, message.vocabulary),
        "session": message.session.shape,
        "data": _keys(dict(sorted(message.keys.items()))),
    }


def _keys(keys: Mapping[str, Key]) -> dict[str, Any]:
    return {name: key._asdict() for name, key in keys.items()}
