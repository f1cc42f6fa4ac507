"""A cell that uses none of a foundation's features does not load them."""

import re
from importlib.util import find_spec

from tests.support.agent import agent_process
from tests.support.work import lrp, sh, task

UNUSED = (
    "cryptography",
    "grpclib",
    "h2",
    "rep.agent.forwarding",
    "rep.backends.docker.firewall",
    "rep.backends.docker.iptables",
    "rep.backends.docker.libraries",
    "rep.executor.container_report",
    "rep.executor.extensions.egress",
    "rep.executor.identity",
    "rep.executor.proxy",
    "rep.executor.volumes.client",
    "rep.executor.volumes.discovery",
    "rep.output.loggregator",
)


async def test_a_cell_that_has_run_work_has_imported_none(backend, tmp_path, monkeypatch, capfd):
    assert all(map(find_spec, UNUSED))
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    # Cloud Controller sends these to every cell.
    asks = {
        "log_guid": "app",
        "egress_rules": [{"protocol": "all", "destinations": ["127.0.0.1"]}],
        "certificate_properties": {"organizational_unit": ["app:a"]},
    }
    async with agent_process(backend, tmp_path) as agent:
        await agent.post(lrp("web", sh("exec sleep 600"), ports=[8080], **asks))
        assert (await agent.run(task("t", sh("echo hello"), **asks)))["failure_reason"] == ""
        await agent.lrp_is("web", "RUNNING")
    imported = set(re.findall(r"^import time:.*\| +(\S+)$", capfd.readouterr().err, re.M))
    assert f"rep.backends.{backend}" in imported
    assert imported & set(UNUSED) == set()
