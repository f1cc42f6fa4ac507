"""Whatever a file holds, each tool gives its result or a `LogReadError`."""

import gzip
import io
import json
import re
import subprocess
from contextlib import suppress
from functools import cache

from hypothesis import given, settings
from hypothesis import strategies as st

from rep.lager import LogReadError, check_log
from rep.lager.check import diff, diff_views
from rep.lager.lines import read_lines
from rep.lager.merge import Logs
from rep.lager.pretty import Selection, pretty
from rep.lager.scope import Scope
from rep.lager.summary import page as summary_page
from rep.lager.summary.reader import summarize
from rep.lager.summary.terminal import report as summary_lines
from rep.lager.timeline.document import document
from rep.lager.timeline.page import page
from rep.lager.timeline.reader import read_containers
from rep.lager.timeline.terminal import bars
from tests.support.agent import REP
from tests.support.mutations import with_a_value_changed, with_bytes_changed

CONTROL = re.compile("[\0-\t\v-\x1f\x7f-\x9f]")
FORMS = [
    bytes,
    lambda log: gzip.compress(log, mtime=0),
    lambda log: log.decode().encode("utf-16"),
    lambda log: re.sub(rb"(?m)^(?=.)", b"<14>Oct  1 10:00:00 cell rep[7]: ", log),
    lambda log: b"".join(
        b'{"log":%s}\n' % json.dumps(line).encode() for line in log.decode().splitlines(True)
    ),
]


@cache
def push():
    return subprocess.check_output([*REP, "lager", "generate", "--scenario=push", "--seed=1"])


@st.composite
def damaged_files(draw):
    return draw(with_bytes_changed(draw(st.sampled_from(FORMS))(push())))


@st.composite
def damaged_records(draw):
    lines = push().splitlines()
    places = st.integers(0, len(lines) - 1)
    for at in draw(st.lists(places, min_size=10, max_size=30, unique=True)):
        lines[at] = draw(with_a_value_changed(lines[at]))
    for _ in range(draw(st.integers(0, 3))):
        lines.insert(draw(places), lines.pop(draw(places)))
    return b"\n".join(lines)


def run_every_tool(data):
    with suppress(LogReadError):
        report = check_log(io.BytesIO(data))
        assert report.conforms == all(each.severity == "warning" for each in report.findings)
        assert all(str(finding).encode() and finding.line > 0 for finding in report.findings)
    with suppress(LogReadError):
        shown = "".join(pretty(read_lines(io.BytesIO(data)), Selection(), color=False))
        assert not CONTROL.search(shown.encode().decode())
    with suppress(LogReadError):
        containers = list(read_containers(io.BytesIO(data)))
        assert len(json.loads(b"".join(document(containers)))["containers"]) == len(containers)
        assert not CONTROL.search("".join(bars(containers, width=80, color=False, every=True)))
        assert b"<script>x" not in page(containers, title="log", every=True).encode()
    with suppress(LogReadError):
        summary = summarize(Logs.open([io.BytesIO(data)]), Scope())
        assert not CONTROL.search("".join(summary_lines(summary, width=80, color=False)))
        assert b"<script>" not in summary_page.page(summary, title="log").encode()
    with suppress(LogReadError):
        difference = diff.compare(*(diff.vocabulary_of_log(io.BytesIO(data)),) * 2)
        assert "".join(diff_views.as_text(difference, color=False)).endswith("no difference.\n")


@settings(max_examples=60)
@given(st.binary() | damaged_files())
def test_damaged_bytes(data):
    run_every_tool(data)


@settings(max_examples=40)
@given(damaged_records())
def test_damaged_records(data):
    run_every_tool(data)
