import asyncio
import inspect


async def eventually(probe, *, timeout_s=60, interval_s=0.02):
    """Polls `probe`, plain or async, and returns its first true result."""
    async with asyncio.timeout(timeout_s):
        while True:
            found = probe()
            if inspect.isawaitable(found):
                found = await found
            if found:
                return found
            await asyncio.sleep(interval_s)
