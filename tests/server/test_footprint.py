"""What a cell's process leaves out, to stay small."""

import json
import os
import subprocess
import sys

from tests.diego.harness.certificates import Certificates

LISTING_REP = """
import atexit, json, os, sys

@atexit.register
def report():
    import aiohttp.connector
    default = aiohttp.connector._SSL_CONTEXT_VERIFIED
    facts = {"modules": list(sys.modules), "cert_file": os.environ.get("SSL_CERT_FILE")}
    facts |= {"authorities": len(default.get_ca_certs()), "verify": default.verify_mode.name}
    print(json.dumps(facts))

from rep.cli import main
main()
"""


def test_a_joined_cell_on_docker_loads_only_what_it_uses(tmp_path):
    """It starts as far as its first call to the engine, which is not there."""
    certificates = Certificates(tmp_path)
    settings = {
        "cell_id": "cell-1",
        "bbs_address": "https://127.0.0.1:1",
        "locket_address": "127.0.0.1:1",
        "listen_addr": "127.0.0.1:0",
        "listen_addr_securable": "127.0.0.1:0",
        "state_dir": str(tmp_path / "state"),
        **certificates.keys("ca_cert_file", "cert_file", "key_file"),
    }
    (path := tmp_path / "rep.json").write_text(json.dumps(settings))
    env = {"DOCKER_HOST": f"unix://{tmp_path}/none", "SSL_CERT_FILE": settings["ca_cert_file"]}
    command = [sys.executable, "-c", LISTING_REP, "-config", path]
    ran = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=60)

    assert "no Docker engine answers" in ran.stderr
    facts = json.loads(ran.stdout.splitlines()[-1])
    modules = set(facts["modules"])
    assert {"aiohttp", "structlog", "grpclib", "rep.backends.docker"} <= modules
    unused = {"docker", "requests", "rich", "pygments", "psutil", "yaml", "cryptography"}
    assert not modules & (unused | {"rep.bbs.embedded", "rep.api.single_cell", "rep.lager.pretty"})
    assert (facts["authorities"], facts["verify"]) == (0, "CERT_REQUIRED")
    assert facts["cert_file"] == settings["ca_cert_file"]
