"""A small auctioneer that passes every trial of `rep conformance`. docs/conformance.md explains it.

python config/auctioneer.py [PORT]    # It finds the cells at $REP_API.
"""

import asyncio
import logging
import os
import sys
from collections import defaultdict
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web

log = logging.getLogger("auctioneer")
FAILURES = (aiohttp.ClientError, TimeoutError, ValueError)


def key(item):
    """What tells one piece of work from another. A task has no index."""
    return item.get("TaskGuid") or item["process_guid"], item.get("index")


def needs(item):
    return {"MemoryMB": item["MemoryMB"], "DiskMB": item["DiskMB"], "Containers": 1}


class Auctioneer:
    timeout = aiohttp.ClientTimeout(total=3)

    def __init__(self, api, http):
        self.api, self.http = api, http
        self.pending = {}
        self.wake = asyncio.Event()

    # 1. Take requests, and answer at once.

    async def handle(self, request):
        try:
            items = await request.json()
            if request.path == "/v1/lrps":
                items = [{**lrp, "index": i} for lrp in items for i in lrp.pop("indices")]
            self.pending |= {key(item): item for item in items}
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            return web.json_response({"error": repr(error)}, status=400)
        self.wake.set()
        return web.json_response({}, status=202)

    async def run(self):
        """Holds one auction at a time. Two at once would both count on the same free room."""
        while True:
            await self.wake.wait()
            self.wake.clear()
            items, self.pending = list(self.pending.values()), {}
            try:
                await self.auction(items)
            except Exception:
                log.exception("the auction failed; the BBS will ask again")

    # 2. Find out what each cell can take.

    async def call(self, method, url, **options):
        async with self.http.request(method, url, timeout=self.timeout, **options) as reply:
            reply.raise_for_status()
            return await reply.json(content_type=None)  # Cells label their JSON as plain text.

    async def states(self):
        cells = await self.call("GET", f"{self.api}/api/cells?brief=1")
        return [state for state in await asyncio.gather(*map(self.state, cells)) if state]

    async def state(self, cell):
        """The cell's state, or None if it is to get no work."""
        try:
            state = await self.call("GET", f"{cell['rep_url']}/state")
        except FAILURES as error:
            log.warning("skipping %s: %s", cell["cell_id"], type(error).__name__)
            return None
        return state if self.usable(cell, state) else None

    def usable(self, cell, state):
        return state["cell_id"] == cell["cell_id"] and not state["Evacuating"]

    # 3. Choose a cell for each item.

    def suits(self, state, item):
        rootfs = urlsplit(item["RootFs"])
        provider = state["RootFSProviders"].get(rootfs.scheme, {})
        required = set(state["PlacementTags"] or ())
        offered = required | set(state["OptionalPlacementTags"] or ())
        return (
            (provider.get("type") == "arbitrary" or rootfs.path in provider.get("set", ()))
            and required <= set(item["PlacementTags"] or ()) <= offered
            and set(item["VolumeDrivers"] or ()) <= set(state["VolumeDrivers"] or ())
        )

    def fits(self, state, item):
        return all(state["AvailableResources"][name] >= n for name, n in needs(item).items())

    def choose(self, candidates, states, item):
        """The zone and then the cell with the fewest of the LRP's instances, then the emptiest."""
        on_cell, in_zone = {}, defaultdict(int)
        for state in states:
            siblings = [lrp for lrp in state["LRPs"] if key(lrp)[0] == key(item)[0]]
            on_cell[state["cell_id"]] = len(siblings)
            in_zone[state["Zone"]] += len(siblings)

        def rank(state):
            free = state["AvailableResources"]["MemoryMB"]
            return in_zone[state["Zone"]], on_cell[state["cell_id"]], -free

        return min(candidates, key=rank)

    def reserve(self, state, item):
        """Updates our copy of the state, so that the next item sees what this one took."""
        for name, amount in needs(item).items():
            state["AvailableResources"][name] -= amount
        state["Tasks" if "TaskGuid" in item else "LRPs"].append(item)

    def to_place(self, items, states):
        """Leaves out what a cell is starting already, and puts every LRP's first instance first."""
        alive = [
            each
            for state in states
            for each in (*state["LRPs"], *state["Tasks"])
            if each["state"] in ("CLAIMED", "Running")  # A RUNNING instance may be being replaced.
        ]
        placed = set(map(key, alive))
        items = [item for item in items if key(item) not in placed]
        return sorted(items, key=lambda item: (item.get("index", 0), -item["MemoryMB"]))

    async def auction(self, items):
        states = await self.states()
        items = self.to_place(items, states)
        while items:
            plan = defaultdict(list)
            for item in items:
                suited = [state for state in states if self.suits(state, item)]
                if candidates := [state for state in suited if self.fits(state, item)]:
                    self.reserve(chosen := self.choose(candidates, states, item), item)
                    plan[chosen["cell_id"]].append(item)
                else:
                    why = "insufficient resources" if suited else "found no usable, compatible cell"
                    await self.report(item, why)
            offers = (self.offer(state, plan[state["cell_id"]]) for state in states)
            refused = await asyncio.gather(*offers)
            # A cell that refused work was wrong about its room. Try the others.
            states = [state for state, back in zip(states, refused, strict=True) if not back]
            items = [item for back in refused for item in back]

    # 4. Hand the work over, and report what found no cell.

    async def offer(self, state, items):
        """Gives a cell its work, and returns the items that it refused."""
        if not items:
            return []
        try:
            back = await self.post_work(state, items)
        except FAILURES as error:
            # The cell may have taken it all. If not, the BBS will ask again.
            log.warning("no answer from %s: %s", state["cell_id"], type(error).__name__)
            return []
        refused = set(map(key, [*(back["LRPs"] or ()), *(back["Tasks"] or ())]))
        return [item for item in items if key(item) in refused]

    async def post_work(self, state, items):
        work = {
            "LRPs": [item for item in items if "TaskGuid" not in item],
            "Tasks": [item for item in items if "TaskGuid" in item],
            "cell_id": state["cell_id"],
        }
        return await self.call("POST", f"{state['rep_url']}/work", json=work)

    async def report(self, item, why):
        guid, index = key(item)
        if index is None:
            path, body = "/v1/tasks/reject", protobuf(guid, why)
        else:
            path, body = (
                "/v1/actual_lrps/fail",
                protobuf(protobuf(guid, index, item["domain"]), why),
            )
        headers = {"Content-Type": "application/x-protobuf"}
        try:
            async with self.http.post(
                self.api + path, data=body, headers=headers, timeout=self.timeout
            ):
                log.info("no cell for %s: %s", key(item), why)
        except FAILURES as error:
            log.warning("cannot report %s: %s", key(item), type(error).__name__)


def protobuf(*fields):
    """Encodes a message whose fields are numbered from 1: numbers, text or other messages."""
    message = b""
    for number, value in enumerate(fields, 1):
        if isinstance(value, int):
            message += varint(number << 3) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            message += varint(number << 3 | 2) + varint(len(data)) + data
    return message


def varint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


async def main(api, port):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        auctioneer = Auctioneer(api, http)
        app = web.Application()
        app.add_routes(web.post(path, auctioneer.handle) for path in ("/v1/lrps", "/v1/tasks"))
        runner = web.AppRunner(app)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        await auctioneer.run()


if __name__ == "__main__":
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 9016
    asyncio.run(main(os.environ.get("REP_API", "http://127.0.0.1:8889"), port))
