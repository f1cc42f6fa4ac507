"""Diego's own command line, by which every test acts and observes."""

import json
import os

from tests.diego.harness.programs import diego_program, output_of
from tests.support.waiting import eventually


class Cfdot:
    def __init__(self, *, bbs_url, locket_address, certificates):
        self.environment = {
            "PATH": os.environ["PATH"],
            "BBS_URL": bbs_url,
            "LOCKET_API_LOCATION": locket_address,
            **certificates.keys("CA_CERT_FILE", "CLIENT_CERT_FILE", "CLIENT_KEY_FILE"),
        }

    async def __call__(self, *args):
        """Gives the records that the command printed. A dict argument is passed as JSON."""
        args = [json.dumps(arg) if isinstance(arg, dict) else arg for arg in args]
        printed = await output_of(diego_program("cfdot"), *args, env=self.environment)
        return [json.loads(line) for line in printed.splitlines()]

    async def desire(self, definition):
        await self("create-task" if "task_guid" in definition else "create-desired-lrp", definition)

    async def task(self, guid, state):
        """Waits for it to be in that state."""
        return await self._until(["task", guid], state)

    async def instance(self, guid, state):
        """Waits for one of the LRP's instances to be in that state."""
        return await self._until(["actual-lrps", "--process-guid", guid], state)

    async def _until(self, command, state):
        async def probe():
            return next((each for each in await self(*command) if each["state"] == state), None)

        return await eventually(probe, timeout_s=90, interval_s=0.3)
