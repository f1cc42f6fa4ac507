"""Makes the engine look like one on another machine."""

import asyncio
import json
import re

from tests.support.engine_proxy import EngineProxy, engine_reply

UNREACHABLE_ADDRESS = "192.0.2.7"


class RemoteProxy(EngineProxy):
    """Refuses bind mounts, and reports container addresses that lead nowhere."""

    def __init__(self):
        super().__init__(tcp=True)
        self.refused_binds = 0

    async def relay(self, line, request, reader, writer, fault):
        if line.startswith("POST /containers/create"):
            config = json.loads(request.partition(b"\r\n\r\n")[2])
            if any(mount["Type"] == "bind" for mount in config["HostConfig"]["Mounts"]):
                self.refused_binds += 1
                writer.write(engine_reply(400, {"message": "bind source path does not exist"}))
                return
        if re.fullmatch(r"GET /containers/rep-[^/]+/json", line):
            writer.write(await self._inspect(line))
        else:
            await super().relay(line, request, reader, writer, fault)

    async def _inspect(self, line):
        reader, writer = await asyncio.open_unix_connection(self.engine_socket)
        writer.write(f"{line} HTTP/1.0\r\n\r\n".encode())
        head, _, body = (await reader.read()).partition(b"\r\n\r\n")
        writer.close()
        inspected = json.loads(body)
        if settings := inspected.get("NetworkSettings"):
            settings.pop("IPAddress", None)
            for network in settings["Networks"].values():
                network["IPAddress"] = UNREACHABLE_ADDRESS
        return engine_reply(int(head.split()[1]), inspected)
