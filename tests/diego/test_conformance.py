"""Diego's own auctioneer, put on trial by `rep conformance`."""

import asyncio
import json
import sys

from tests.diego.harness.programs import Program, diego_program, listens, reserved_port
from tests.support.waiting import eventually


async def test_the_real_auctioneer_passes_all_that_is_required(tmp_path):
    config = tmp_path / "bench/auctioneer.json"

    async def is_configured():
        return config.exists()

    with reserved_port() as port:
        bench = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "rep", "conformance", "--json", "--tls"),
            *("--auctioneer", f"https://127.0.0.1:{port}", "--listen", "127.0.0.1:0"),
            *("--state-dir", config.parent, "--patience", "5s"),
            stdout=asyncio.subprocess.PIPE,
        )
        command = [diego_program("auctioneer"), "-config", config]
        auctioneer = Program("auctioneer", command, tmp_path, ready=lambda: listens(port))
        try:
            await eventually(is_configured)
            await auctioneer.start()
            verdict = json.loads((await bench.communicate())[0])
        finally:
            await auctioneer.stop()
            if bench.returncode is None:
                bench.kill()
    failed = {each["name"]: each["reason"] for each in verdict["trials"] if each["reason"]}
    assert list(failed) == ["refusal-handled", "stale-state", "repeated-request"], failed
    assert (verdict["passed"], bench.returncode) == (True, 0)
