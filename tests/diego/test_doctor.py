"""`rep doctor` reads the real BBS and Locket rightly."""

import asyncio
import json
import subprocess

from tests.diego.harness.certificates import Certificates
from tests.support.agent import REP


async def failures(cell, **changes):
    """By check, with the cell's configuration so changed."""
    path = cell.config.with_name("doctor.json")
    path.write_text(json.dumps(json.loads(cell.config.read_text()) | changes))
    command = [*REP, "doctor", "--config", path, "--json"]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True)
    findings = map(json.loads, done.stdout.splitlines())
    failed = {each["check"]: each["detail"] for each in findings if each["status"] == "fail"}
    assert (done.returncode, done.stderr) == (1 if failed else 0, b"")
    return failed


async def test_doctor(plane, start_cell, tmp_path):
    cell = await start_cell()
    assert await failures(cell) == {}

    twin = await failures(cell, state_dir=str(tmp_path / "twin"))
    assert "already in use" in twin["ports"]
    assert "held by another cell" in twin["locket"]

    foreign = Certificates(tmp_path)
    refused = await failures(
        cell,
        cert_file=foreign.cert,
        key_file=foreign.key,
        locket_client_cert_file=foreign.cert,
        locket_client_key_file=foreign.key,
    )
    # Locket's files are the cell's, and one bad file is reported once.
    assert set(refused) == {"cell-cert", "bbs", "locket"}
    assert "does not accept cert_file" in refused["bbs"]
    assert "does not accept locket_client_cert_file" in refused["locket"]

    await cell.stop()
    await plane.bbs.stop()
    assert set(await failures(cell)) == {"bbs"}
