"""Guids name containers and directories, so only Diego's own alphabet is let in."""

import random
import re
import uuid

MAX_GUID_LENGTH = 255
GUID_RULE = f'1 to {MAX_GUID_LENGTH} letters, digits, "-" or "_"'

_GUID = re.compile(rf"[A-Za-z0-9_-]{{1,{MAX_GUID_LENGTH}}}")


def is_guid(text: str) -> bool:
    return _GUID.fullmatch(text) is not None


def new_guid(rng: random.Random) -> str:
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))
