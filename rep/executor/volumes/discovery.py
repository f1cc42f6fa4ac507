"""Finds volume drivers by the files that they put in `volman_driver_paths`."""

import asyncio
import ssl
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, field

from rep.base.errors import describe
from rep.base.nursery import for_all
from rep.base.tls import client_context
from rep.config.documents import DocumentError, read_text
from rep.executor.volumes.client import HTTPDriver
from rep.executor.volumes.protocol import DriverError, Found
from rep.model import gojson

_MAX_FILE_BYTES = 2**20


class _TLS(Struct, frozen=True, rename="pascal"):
    ca_file: str = field(name="CAFile", default="")
    cert_file: str = ""
    key_file: str = ""
    insecure_skip_verify: bool = False


class _Spec(Struct, frozen=True, rename="pascal"):
    """A driver's `.json` file."""

    addr: str = ""
    tls: _TLS | None = field(name="TLSConfig", default=None)
    unique_volume_ids: bool = False


async def activate(files: Sequence[Path]) -> Found:
    """Asks each file's driver whether it works. Of several with one name, the first that does."""
    found = Found()

    async def try_files(name: str) -> None:
        problems = []
        for file in (file for file in files if file.stem == name):
            try:
                driver = await asyncio.to_thread(_read, file)
                await driver.activate()
            except DriverError as error:
                problems.append(f"{file}: {error}")
            else:
                found.drivers[name] = driver
                return
        found.problems[name] = "; ".join(problems)

    await for_all(dict.fromkeys(file.stem for file in files), try_files)
    return found


def _read(file: Path) -> HTTPDriver:
    if file.suffix == ".sock":
        return HTTPDriver(f"unix://{file}")
    try:
        text = read_text(file, "it", limit_bytes=_MAX_FILE_BYTES).strip()
        spec = _Spec(text.partition("\n")[0])
        if file.suffix == ".json":
            spec = gojson.decode(text.encode(), _Spec)
        tls = _context(spec.tls) if spec.tls else None
    except (DocumentError, gojson.DecodeError) as error:
        raise DriverError(str(error)) from error
    except (OSError, ValueError) as error:
        raise DriverError(f"cannot load the files in TLSConfig: {describe(error)}") from error
    if not (address := spec.addr.strip().removeprefix("tcp://")):
        raise DriverError("it names no address")
    if "://" not in address:
        scheme = "unix" if address.startswith("/") else "https" if tls else "http"
        address = f"{scheme}://{address}"
    return HTTPDriver(address, tls, spec.unique_volume_ids)


def _context(files: _TLS) -> ssl.SSLContext:
    context = client_context(Path(files.ca_file) if files.ca_file else None)
    if files.cert_file:
        context.load_cert_chain(files.cert_file, files.key_file or None, password="")
    if files.insecure_skip_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
