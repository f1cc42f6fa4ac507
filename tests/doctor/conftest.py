import asyncio
import json
import os

import pytest

from rep.doctor import examine
from tests.support.fake_diego import open_diego


class Report(list):
    """A list of (check, finding) pairs."""

    def of(self, check):
        return [finding for name, finding in self if name == check]

    def statuses(self, check):
        return [finding.status for finding in self.of(check)]

    def only(self, check, status):
        """The one finding of that status, as its detail and its fix."""
        (found,) = [each for each in self.of(check) if each.status == status]
        return f"{found.detail} -- {found.fix}"


@pytest.fixture
def doctor(tmp_path):
    async def doctor(**settings):
        free = {"listen_addr": "127.0.0.1:0", "listen_addr_securable": "127.0.0.1:0"}
        path = tmp_path / "rep.json"
        path.write_text(json.dumps({"backend": "sim", **free, **settings}, default=str))
        report = await asyncio.to_thread(Report, examine(path, environ=os.environ))
        for _, finding in report:
            assert "could not run" not in finding.detail
            assert finding.fix or finding.status != "fail"
        return report

    return doctor


@pytest.fixture
async def diego(tmp_path):
    async with open_diego(tmp_path) as diego:
        yield diego


@pytest.fixture
def joined(diego):
    """The settings of a cell whose rep_url is 127.0.0.1."""
    return {
        "cell_id": "127",
        "advertise_domain": "0.0.1",
        "bbs_address": diego.bbs.address,
        "locket_address": diego.locket.address,
        "ca_cert_file": diego.certificates.ca_file,
        **diego.certificates.cell._asdict(),
    }
