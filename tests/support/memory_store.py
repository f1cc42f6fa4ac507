"""A store for simulated restarts."""

import msgspec

from rep.store.null import NoStore


class MemoryStore(NoStore):
    """Outlives the parts that write to it, so that a simulated restart finds their records."""

    def __init__(self):
        self.tables = {}

    def table(self, name, kind):
        return _Table(self.tables.setdefault(name, {}), kind)


class _Table:
    def __init__(self, rows, kind):
        self._rows = rows
        self._decode = msgspec.json.Decoder(kind).decode

    def load(self):
        # Through JSON, as from disk.
        return {key: self._decode(msgspec.json.encode(row)) for key, row in self._rows.items()}

    def put(self, key, value):
        self._rows[key] = value

    def delete(self, key):
        self._rows.pop(key, None)
