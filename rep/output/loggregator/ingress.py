"""The gRPC connection to the Loggregator agent."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from ssl import SSLContext
from typing import Any, Protocol

from grpclib import GRPCError
from grpclib.client import Channel, StreamUnaryMethod, UnaryUnaryMethod
from grpclib.config import Configuration

from rep.base.errors import RepError, describe
from rep.model.config import Address
from rep.model.loggregator import SERVER_NAME
from rep.output.loggregator.wire import EmptyResponse, EncodedBatch

TIMEOUT_S = 30

Send = Callable[[Any], Awaitable[None]]
"""Sends an `EncodedBatch`, and returns once the agent has it. Raises `IngressError`."""


class IngressError(RepError):
    """The agent cannot be reached, or has stopped reading."""


class Ingress(Protocol):
    """The way to the agent."""

    def stream(self) -> AbstractAsyncContextManager[Send]:
        """Gives a stream that connects at its first batch. After an error, open another."""


class GRPCIngress:
    """Sends batches down one long `BatchSender` stream, as Diego does."""

    def __init__(self, address: Address, ssl: SSLContext) -> None:
        self._address = address
        self._ssl = ssl

    @asynccontextmanager
    async def stream(self) -> AsyncIterator[Send]:
        named = Configuration(ssl_target_name_override=SERVER_NAME)
        with closing(Channel(*self._address, ssl=self._ssl, config=named)) as channel:
            service, types = "/loggregator.v2.Ingress", (EncodedBatch, EmptyResponse)
            receipt = UnaryUnaryMethod(channel, f"{service}/Send", *types)
            opening = StreamUnaryMethod(channel, f"{service}/BatchSender", *types).open()
            async with opening as stream:

                async def send(batch: Any) -> None:
                    try:
                        async with asyncio.timeout(TIMEOUT_S):
                            await stream.send_message(batch)
                            # The stream has no receipts. But any answer to a later call on the
                            # same connection, even a refusal, shows that the batch was read.
                            with suppress(GRPCError):
                                await receipt(EncodedBatch())
                    except TimeoutError as error:
                        raise IngressError(f"{self._address}: no answer in {TIMEOUT_S}s") from error
                    except Exception as error:  # Those of sockets, TLS and grpclib share no root.
                        raise IngressError(f"{self._address}: {describe(error)}") from error

                yield send
                # Hanging up would discard what the agent has read and not yet handled.
                with suppress(Exception):  # The real agent ends every stream with an error.
                    async with asyncio.timeout(TIMEOUT_S):
                        await stream.end()
                        await stream.recv_message()
                channel.close()  # So that leaving the stream waits for nothing more.
