"""Calls the auctioneer that is on trial."""

import asyncio
import ssl
from contextlib import suppress

import aiohttp
from yarl import URL

from rep.base.errors import RepError, describe
from rep.bbs.remote.auctioneer import TIMEOUT_S
from rep.conformance.record import quoted
from rep.conformance.results import Exchange
from rep.model.urls import without_credentials

_POLL_S = 0.1
_ANSWER_BYTES = 100


class AuctioneerGoneError(RepError):
    """No connection to the auctioneer can be made."""


class Caller:
    """Sends an auctioneer the BBS's requests."""

    def __init__(self, url: str, http: aiohttp.ClientSession, tls: ssl.SSLContext) -> None:
        self._url = url.rstrip("/")
        self._http = http
        self._tls = tls

    async def wait_until_listening(self, timeout_s: float) -> None:
        url, problem = URL(self._url), "no answer"
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while True:
                    try:
                        _, writer = await asyncio.open_connection(url.host, url.port)
                        writer.close()
                        return
                    except OSError as error:
                        problem = describe(error)
                    await asyncio.sleep(_POLL_S)
        raise AuctioneerGoneError(
            f"no auctioneer listens at {without_credentials(self._url)} after {timeout_s:g}s: "
            f"{problem}"
        )

    async def post(self, exchange: Exchange, body: bytes) -> None:
        """Sends the request, and writes the answer to `exchange`."""
        try:
            async with (
                asyncio.timeout(TIMEOUT_S),
                self._http.post(
                    self._url + exchange.path,
                    data=body,
                    headers={"Content-Type": "application/json"},
                    ssl=self._tls,
                    allow_redirects=False,
                ) as reply,
            ):
                start = await reply.content.read(_ANSWER_BYTES)
                exchange.status = reply.status
                exchange.answer = quoted(start.decode(errors="replace").strip())
        except TimeoutError:
            exchange.answer = f"no answer in {TIMEOUT_S}s"
        except aiohttp.ClientConnectorError as error:
            exchange.answer, exchange.shows_why = quoted(describe(error.__cause__ or error)), True
            raise AuctioneerGoneError("the auctioneer cannot be reached") from error
        except (aiohttp.ClientError, OSError) as error:
            exchange.answer = quoted(without_credentials(describe(error)))
