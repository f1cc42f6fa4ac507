"""The `CallbackClient` that makes real HTTP requests."""

import asyncio
from ssl import SSLContext

import aiohttp

from rep.base.errors import describe
from rep.base.tls import system_context
from rep.bbs.embedded.callbacks import CallbackError
from rep.model.urls import without_credentials

TIMEOUT_S = 10


class HTTPCallbacks:
    """Posts each callback on a connection of its own, so there is nothing to close."""

    def __init__(self, *, ssl: SSLContext | None = None) -> None:
        self._ssl = ssl

    async def post(self, url: str, body: bytes) -> int:
        headers = {"Content-Type": "application/json"}
        tls = self._ssl or await asyncio.to_thread(system_context)
        try:
            async with (
                asyncio.timeout(TIMEOUT_S),
                aiohttp.ClientSession(headers=headers) as session,
                session.post(url, data=body, ssl=tls, allow_redirects=False) as reply,
            ):
                return reply.status
        except TimeoutError:
            raise
        except ValueError as error:
            raise CallbackError("the callback's URL is not valid") from error
        except aiohttp.ClientResponseError:  # Its text quotes the header, which may be a cookie.
            raise CallbackError("the reply's headers are malformed or too large") from None
        except (aiohttp.ClientError, OSError) as error:
            raise CallbackError(without_credentials(describe(error))) from error
