"""Checks that this cell can reach the servers of a real Diego, and be reached by them."""

import asyncio
import ssl
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from rep.agent.joined import advertised_address
from rep.agent.state_dir import stored_identity
from rep.base.errors import RepError
from rep.bbs.errors import BBSError
from rep.bbs.remote.client import open_bbs
from rep.bbs.remote.locket import LocketError, LockNotFoundError, open_locket
from rep.config import tls
from rep.doctor.dial import TIMEOUT_S, dial, resolve
from rep.doctor.finding import EMBEDDED, CheckFailedError, Finding
from rep.doctor.machine import is_local
from rep.lager.render import silent_logger
from rep.model.config import Address, Config
from rep.model.presence import Resource
from rep.store.protocol import StoreError

_NO_CERTIFICATE = Finding("skip", "needs a certificate that loads")


def check_rep_url(config: Config) -> Iterator[Finding]:
    """Checks that the name by which Diego calls this cell leads to its listener."""
    if not config.bbs_address:
        yield EMBEDDED
        return
    host, listener = config.rep_host, Address.parse(config.listen_addr_securable)
    fix = "The BBS and the auctioneer dial that name: add it to DNS, or correct advertise_domain."
    found = resolve(host, fix=fix)
    listened = resolve(listener.host, fix="Correct listen_addr_securable.")
    detail = f"{host} is {', '.join(found)}"
    everywhere = any(ip_address(each).is_unspecified for each in listened)
    if not (everywhere or set(found) & set(listened)):
        fix = (
            f"Set listen_addr_securable to 0.0.0.0:{listener.port}, or correct that name's record."
        )
        yield Finding("fail", f"{detail}, but the cell listens only on {listener.host}", fix)
    elif not any(map(is_local, found)):
        fix = "Unless that address is forwarded here, correct cell_id or that name's record."
        yield Finding("warn", f"{detail}, which is not this machine", fix)
    else:
        yield Finding("ok", detail)


def check_bbs(config: Config) -> Iterator[Finding]:
    """Checks that the BBS, Diego's database of work, answers and accepts the cell's certificate."""
    if not config.bbs_address:
        yield EMBEDDED
        return
    try:
        context = tls.bbs_context(config)
    except tls.TLSError:
        yield _NO_CERTIFICATE
        return
    url = urlsplit(config.bbs_address)
    address = Address(url.hostname or "", url.port or 443)
    dial(address, context, key="bbs_address", ca="ca_cert_file", cert="cert_file")
    fix = "Check that bbs_address names the active BBS, and that it has finished starting."
    try:
        if not asyncio.run(_ping(config, context)):
            raise CheckFailedError(f"the BBS at {address} says that it is not available", fix)
    except BBSError as error:
        raise CheckFailedError(str(error), fix) from error
    yield Finding("ok", f"{address} answers, and accepts the cell's certificate")
    try:
        published = advertised_address(config)
    except RepError as error:
        raise CheckFailedError(str(error), "Ports are published on IPv4 only.") from error
    yield Finding("ok", f"instances will be reported at {published}")


async def _ping(config: Config, context: ssl.SSLContext) -> bool:
    async with open_bbs(
        config.bbs_address, ssl=context, timeout_s=TIMEOUT_S / 2, logger=silent_logger()
    ) as bbs:
        return await bbs.ping()


def check_locket(config: Config) -> Iterator[Finding]:
    """Checks that Locket, Diego's registry of live cells, answers, and who holds the cell id."""
    if not config.bbs_address:
        yield EMBEDDED
        return
    try:
        context = tls.locket_context(config)
    except tls.TLSError:
        yield _NO_CERTIFICATE
        return
    address, (ca, cert, _) = Address.parse(config.locket_address), tls.locket_keys(config)
    context.set_alpn_protocols(["h2"])  # Locket hangs up on any other client.
    dial(address, context, key="locket_address", ca=ca, cert=cert)
    try:
        presence = asyncio.run(_presence(config, context))
    except LocketError as error:
        fix = "Check that locket_address names Locket, and that Locket reaches its database."
        raise CheckFailedError(f"{address}: {error}", fix) from error
    yield Finding("ok", f"{address} answers, and accepts the cell's certificate")
    if presence is None:
        yield Finding("ok", f"the cell id {config.cell_id} is free")
    elif _is_ours(presence, config):
        yield Finding("ok", f"the cell id {config.cell_id} is held by this cell")
    else:
        yield Finding(
            "fail",
            f"the cell id {config.cell_id} is held by another cell, with owner {presence.owner}",
            "Choose another cell_id, or stop that cell and wait for its presence to expire.",
        )


async def _presence(config: Config, context: ssl.SSLContext) -> Resource | None:
    async with open_locket(config.locket_address, ssl=context, timeout_s=TIMEOUT_S) as locket:
        with suppress(LockNotFoundError):
            return await locket.fetch(config.cell_id)
    return None


def _is_ours(presence: Resource, config: Config) -> bool:
    with suppress(StoreError):
        return presence.owner == stored_identity(config)
    return False
