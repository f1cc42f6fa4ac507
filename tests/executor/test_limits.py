"""Log rate limits and CPU weights, on the simulator and in virtual time."""

import pytest

from tests.support.simulated import simulated_cell
from tests.support.work import emit_progress, lrp, serial, sim, task

pytestmark = pytest.mark.looptime

BYTES = "app instance exceeded log rate limit (10 bytes/sec)\n"
LINES = "app instance exceeded log rate limit (2 log-lines/sec) set by platform operator\n"


@pytest.mark.parametrize(
    ("byte_limit", "line_limit", "writes", "expected"),
    [
        (None, 0, ["x" * 9999], "x" * 9999),
        (-1, 0, ["x" * 9999], "x" * 9999),
        (0, 0, ["a\n", "b\n", "c\n"], ""),
        (10, 0, ["12345\n67890\n", "123456\n"], "12345\n67890\n123456\n"),
        (10, 0, ["12345\n678901\na\n", "silenced\n", "heard\n"], f"12345\n{BYTES}heard\n"),
        (10, 0, ["", "", "12345678901\n"], BYTES),
        (10, 0, ["123456789", "123456789"], f"123456789\n{BYTES}"),
        (10, 0, ["\n" * 99], "\n" * 10 + BYTES),
        (None, 2, ["a\nb\rc\n", "silenced\n", "d\ne\n"], f"a\nb\r{LINES}d\ne\n"),
    ],
    ids=range(9),
)
async def test_output_is_held_to_its_rate(byte_limit, line_limit, writes, expected):
    """The writes are 0.7 seconds apart."""
    limit = None if byte_limit is None else {"bytes_per_second": byte_limit}
    action = serial(*(sim(says=text, after="700ms") for text in writes))
    async with simulated_cell(max_log_lines_per_second=line_limit) as cell:
        await cell.run(task("t", action, log_rate_limit=limit))
        assert await cell.output("t") == expected
        assert not cell.log.find("unsupported-feature")


async def test_a_limit_covers_progress_messages_and_spares_the_cells_remarks():
    async with simulated_cell() as cell:
        await cell.run(task("t", emit_progress(sim(3), start_message="Go"), log_rate_limit={}))
        assert await cell.output("t") == ""
        assert "Exit status 3\n" in await cell.output("t", verbose=True)


@pytest.mark.parametrize(
    ("by_memory", "memory_mb", "shares"), [(False, 300, 512), (True, 300, 300), (True, 0, 512)]
)
async def test_cpu_shares_follow_the_weight_or_the_memory(by_memory, memory_mb, shares):
    async with simulated_cell(set_cpu_weight=by_memory) as cell:
        create, specs = cell.backend.create, []
        cell.backend.create = lambda spec: specs.append(spec) or create(spec)
        await cell.post(lrp("web", sim(), cpu_weight=50, item={"MemoryMB": memory_mb}))
        await cell.lrp_is("web", "RUNNING")
        assert specs[-1].cpu_shares == shares
