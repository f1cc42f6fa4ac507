"""The `CallbackClient` that makes real HTTP requests."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from ssl import SSLContext

import aiohttp
from aiohttp.http import HttpProcessingError

from rep.base.errors import RepError, describe
from rep.base.tls import system_context
from rep.bbs.embedded.callbacks import CallbackError
from rep.model.urls import without_credentials

TIMEOUT_S = 10
_BAD_URL = "the callback's URL is not valid"
_POST_ELSEWHERE = (HTTPStatus.TEMPORARY_REDIRECT, HTTPStatus.PERMANENT_REDIRECT)


class HTTPCallbacks:
    """Posts each callback on a connection of its own, so there is nothing to close."""

    def __init__(self, make_context: Callable[[], SSLContext] = system_context) -> None:
        """`make_context` may block. It is called at the first callback: most clusters make none."""
        self._make_context = make_context
        self._tls: SSLContext | None = None

    async def post(self, url: str, body: bytes) -> int:
        """Follows redirects as Go does: 307 and 308 get the body again, and the others a GET."""
        headers = {"Content-Type": "application/json"}
        try:
            self._tls = self._tls or await asyncio.to_thread(self._make_context)
            async with (
                asyncio.timeout(TIMEOUT_S),
                aiohttp.ClientSession(headers=headers) as session,
                session.post(url, data=body, ssl=self._tls) as reply,
            ):
                status = reply.status
        except TimeoutError:
            raise
        except aiohttp.RedirectClientError as error:
            raise CallbackError("the callback was redirected to a URL that is not valid") from error
        except aiohttp.TooManyRedirects as error:
            raise CallbackError("the callback was redirected too many times") from error
        except (aiohttp.ClientError, OSError, RepError) as error:
            if isinstance(error, aiohttp.InvalidURL):
                raise CallbackError(_BAD_URL) from error
            if isinstance(error.__cause__, HttpProcessingError):  # Its text may quote a cookie.
                raise CallbackError("the reply's headers are malformed or too large") from error
            raise CallbackError(without_credentials(describe(error))) from error
        except ValueError as error:  # Last, because a refused certificate is a ValueError too.
            raise CallbackError(_BAD_URL) from error
        if status in _POST_ELSEWHERE:
            raise CallbackError(f"status {status} with no Location")
        return status
