"""Checks that a cell can send to the Loggregator agent."""

from collections.abc import Iterator

from rep.config import tls
from rep.doctor.dial import dial
from rep.doctor.finding import CheckFailedError, Finding
from rep.model.config import Address, Config
from rep.model.loggregator import SERVER_NAME


def check_loggregator(config: Config) -> Iterator[Finding]:
    """Checks the three files, and that the agent answers and accepts them. Sends it nothing."""
    if not config.loggregator.is_on:
        loss = "`cf logs` shows nothing from this cell" if config.bbs_address else "nothing is sent"
        yield Finding("skip", f"loggregator is off, so {loss}")
        return
    try:
        context = tls.loggregator_context(config)
    except tls.TLSError as error:
        fix = "Correct that. Until then the cell starts, but sends no output and no metrics."
        raise CheckFailedError(str(error), fix) from error
    address = Address(*config.loggregator.address)
    ca, cert, _ = tls.LOGGREGATOR_KEYS
    dial(
        address, context, key="loggregator.loggregator_api_port", ca=ca, cert=cert, name=SERVER_NAME
    )
    yield Finding("ok", f"the agent at {address} answers, and accepts the cell's certificate")
