"""The Output tab, with real programs: it shows what a terminal would, and marks what it lacks."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.pages import output, set_hidden
from tests.support.work import sh, sim

AS_A_TERMINAL_SHOWS = {
    "\x1b[1;32mgreen\x1b(B\x1b[m\n": "green\n",
    "10%\r55%\r100%\n": "100%\n",
    "a long line\rA\n": "A long line\n",
    "a long line\r\x1b[Kshort\n": "short\n",
    "old\x1b[2K\x1b[1Gnew\n": "new\n",
    "abc\x1b[2D\x1b[1K\n": "  c\n",
    "a\x1b[3Cb\n": "a   b\n",
    "one\r\ntwo\r\r\n": "one\ntwo\n",
    "|\b/\b-\bdone\n": "done\n",
    "\x1b]0;title\x07a\x1b]8;;http://x\x1b\\b\x1bPq\x1b\\\n": "ab\n",
    "\x1b]never ended\nnext\n": "never ended\nnext\n",
    "\x1b7\x1b=\x1b[?25la\x1b8\x0f\x07\x00\tb\n": "a\tb\n",
    "😀é漢\rx\n": "xé漢\n",
    "no end": "no end",
}
DRAW = """async ([bytes, step]) => {
  const { Decoder, Line } = await import("/ui/static/parts/terminal.js");
  const [decoder, line] = [new Decoder(), new Line()];
  let shown = "";
  for (let at = 0; at < bytes.length; at += step) {
    shown += line.write(decoder.decode(bytes.slice(at, at + step)));
  }
  return shown + line.text;
}"""


@pytest.fixture
def real(own, tmp_path):
    """A cluster of one cell that runs real processes."""
    own.start("--backend", "process", "--cells", "1", "--state-dir", tmp_path / "state")
    return own


def until_exists(path):
    return f"until [ -e {path} ]; do sleep 0.05; done"


def lines(tab):
    return output(tab).text_content().splitlines()


def test_escapes_and_returns_come_out_as_on_a_terminal_wherever_a_frame_ends(up, tab):
    tab.goto(up.url)
    for written, shown in AS_A_TERMINAL_SHOWS.items():
        binary = written.encode().decode("latin-1")
        for step in (1, 1000):
            assert tab.evaluate(DRAW, [binary, step]) == shown, (written, step)


def test_a_progress_bar_stays_one_line_and_a_long_log_marks_its_dropped_head(real, tab, tmp_path):
    go, again = tmp_path / "go", tmp_path / "again"
    script = rf"printf '\033(B\033[mload 1\rload 2'; {until_exists(go)}; printf '\rloaded\n'"
    script += f"; {until_exists(again)}; seq 200000; sleep 600"
    real.task("job", action=sh(script))
    tab.goto(f"{real.url}/#/tasks/job")
    expect(output(tab)).to_have_text("load 2")
    go.touch()
    expect(output(tab)).to_have_text("loaded")

    again.touch()

    expect(output(tab).locator("div").last).to_contain_text("200000")
    notice, *numbers = output(tab).inner_text().split("\n")
    numbers = [int(each) for each in numbers if each]
    assert notice.startswith("[earlier output is not shown")
    assert numbers == list(range(numbers[0], 200_001))

    # The cluster has dropped the head too, so a new stream starts at another byte.
    with tab.expect_response(re.compile("/api/output/job")):
        set_hidden(tab, False)
    real.call("POST", "/api/tasks/job/cancel")
    expect(output(tab)).to_have_attribute("data-state", "ended")
    expect(output(tab).locator("div").last).to_contain_text("200000")
    numbers = [int(each) for each in output(tab).inner_text().split("\n") if each.isdigit()]
    assert numbers[1:] == list(range(numbers[1], 200_001))


def test_a_hidden_tab_catches_up_on_the_instances_that_came_and_went(real, tab, tmp_path):
    count = tmp_path / "count"
    script = f'echo >>{count}; n=$(($(wc -l <{count}))); trap "echo bye $n; exit" TERM'
    real.lrp("web", action=sh(f"{script}; echo hello $n; while :; do sleep 0.05; done"))
    tab.goto(f"{real.url}/#/lrps/web/output")
    expect(output(tab)).to_have_text("[0] hello 1")

    set_hidden(tab, True)
    for number in (2, 3):
        real.call("DELETE", "/api/lrps/web/instances/0")
        real.printed("web", f"hello {number}")
    real.until(
        "/ui/departed?guid=web&since_ms=0", lambda view: all(row["ended"] for row in view["rows"])
    )
    assert lines(tab) == ["[0] hello 1"]
    set_hidden(tab, False)

    expect(output(tab)).to_contain_text("hello 3")
    said = [line for line in lines(tab) if "Terminated" not in line]
    assert said == [f"[0] {each}" for each in ("hello 1", "bye 1", "hello 2", "bye 2", "hello 3")]


def test_a_stopped_app_has_its_last_output_after_a_restart(own, tab, tmp_path):
    kept = ("--cells", "1", "--state-dir", tmp_path / "state")
    own.start(*kept)
    own.lrp("web", action=sim(hold=True, says="last words"))
    own.printed("web", "last words")
    own.call("PATCH", "/api/lrps/web", {"instances": 0})
    own.until("/api/instances", lambda found: not found)
    own.stop()
    own.start(*kept)

    tab.goto(f"{own.url}/#/lrps/web/output")

    expect(output(tab)).to_have_text("[0] last words")
