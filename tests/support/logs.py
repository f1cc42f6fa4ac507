import json
import time

from rep.lager.logger import Level
from rep.lager.render import new_logger
from rep.testing import assert_conforms


class CapturedLog:
    """A sink that keeps lager's lines, and a root logger that writes to it."""

    def __init__(self, level=Level.INFO, vocabulary="2016"):
        self.lines = []
        self.logger = new_logger(
            "rep", self, clock=time.time_ns, level=level, vocabulary=vocabulary
        )

    def write(self, line):
        self.lines.append(line)

    @property
    def records(self):
        return [json.loads(line) for line in self.lines]

    @property
    def messages(self):
        return [record["message"] for record in self.records]

    def assert_conforms(self):
        assert not self.find("internal-error")
        assert_conforms(b"".join(self.lines), strict=True)

    def find(self, suffix):
        return [record for record in self.records if record["message"].endswith(suffix)]
