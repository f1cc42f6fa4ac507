"""Strategies that damage valid input a little, so that it gets past a reader's first checks."""

import copy
import json

from hypothesis import strategies as st

_TOKENS = [
    *(bytes([byte]) for byte in b'"\\{}[],:.-\n\r\0\x1b\xff'),
    *(b"null", b"1e999", b"9" * 5000, b"\\ud800", b"\\u001b", b"\xef\xbb\xbf", b"[" * 2000),
]
_VALUES = st.sampled_from(
    [
        *(None, True, 0, -1, 2**31, 2**63, 10**400, 0.5, 1e308, [], {}, [None], [[]], {"": {}}),
        *("", ".", "1.", "\u00b2", "\0", "\x1b[2J", "\ud800", "<script>x", "9" * 5000),
        *("*REDACTED*", "0.000000000", "9223372036.000000000", "0001-01-01T00:00:00.000000000Z"),
    ]
)


@st.composite
def with_bytes_changed(draw, data):
    changed = bytearray(data)
    for _ in range(draw(st.integers(1, 4))):
        at, lost = draw(st.integers(0, len(changed))), draw(st.integers(0, 8))
        changed[at : at + lost] = draw(st.binary(max_size=8) | st.sampled_from(_TOKENS))
    return bytes(changed[: draw(st.none() | st.integers(0, len(changed)))])


@st.composite
def with_a_value_changed(draw, text):
    """Still JSON, with one value, at any depth, removed or replaced."""
    document = json.loads(text)
    parent, key = draw(st.sampled_from(list(_places(document))))
    if draw(st.integers(0, 5)):
        parent[key] = copy.deepcopy(draw(_VALUES))
    else:
        del parent[key]
    return json.dumps(document, separators=(",", ":")).encode()


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
