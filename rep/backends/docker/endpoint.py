"""Finds the engine as the `docker` command does."""

import hashlib
import json
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from rep.backends.protocol import BackendUnavailableError
from rep.base.tls import client_context

DEFAULT_URL = "unix:///var/run/docker.sock"


@dataclass(frozen=True, slots=True, kw_only=True)
class TLS:
    verify: bool = True
    ca: Path | None = None
    cert_and_key: tuple[Path, Path] | None = None

    def context(self) -> ssl.SSLContext:
        context = client_context(self.ca)
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if self.cert_and_key:
            context.load_cert_chain(*self.cert_and_key)
        return context


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str
    """`unix://PATH` or `tcp://HOST[:PORT]`."""
    tls: TLS | None = None

    def __post_init__(self) -> None:
        if self.url.startswith("ssh://"):
            raise BackendUnavailableError(
                f"cannot use the Docker engine at {self.url}: ssh is not supported; forward its "
                "socket with `ssh -NL /tmp/docker.sock:/var/run/docker.sock HOST` and set "
                "DOCKER_HOST=unix:///tmp/docker.sock"
            )
        try:
            valid = self.socket_path or (self.url.startswith("tcp://") and self.address)
        except ValueError:
            valid = False
        if not valid:
            raise BackendUnavailableError(
                f"cannot use the Docker engine at {self.url}: expected unix://PATH or tcp://HOST:PORT"
            )

    @property
    def socket_path(self) -> str | None:
        return self.url.removeprefix("unix://") if self.url.startswith("unix://") else None

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return parts.hostname or "localhost", parts.port or (2376 if self.tls else 2375)

    @property
    def http_url(self) -> str:
        if self.socket_path:
            return "http://localhost"
        host, port = self.address
        return f"{'https' if self.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def find_endpoint(environ: Mapping[str, str]) -> Endpoint:
    """From `DOCKER_HOST`, else `DOCKER_CONTEXT`, else the current context. Reads files."""
    config_dir = Path(environ.get("DOCKER_CONFIG") or Path("~/.docker").expanduser())
    url = environ.get("DOCKER_HOST")
    if not url:
        context = environ.get("DOCKER_CONTEXT") or _current_context(config_dir)
        if context != "default":
            return _from_context(config_dir, context)
        url = DEFAULT_URL
    if "://" not in url:
        url = f"tcp://{url}"
    verify = bool(environ.get("DOCKER_TLS_VERIFY"))
    if url.startswith("tcp://") and (verify or environ.get("DOCKER_TLS")):
        return Endpoint(url, _tls(Path(environ.get("DOCKER_CERT_PATH") or config_dir), verify))
    return Endpoint(url)


def _current_context(config_dir: Path) -> str:
    try:
        return str(
            json.loads((config_dir / "config.json").read_bytes())["currentContext"] or "default"
        )
    except (OSError, ValueError, LookupError, TypeError):
        return "default"


def _from_context(config_dir: Path, name: str) -> Endpoint:
    digest = hashlib.sha256(name.encode()).hexdigest()
    meta = config_dir / "contexts/meta" / digest / "meta.json"
    try:
        settings = json.loads(meta.read_bytes())["Endpoints"]["docker"]
        url, verify = str(settings["Host"]), not settings.get("SkipTLSVerify")
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise BackendUnavailableError(
            f'cannot find the Docker engine: the context "{name}" is missing or damaged ({meta})'
        ) from error
    certs = config_dir / "contexts/tls" / digest / "docker"
    if url.startswith("tcp://") and (certs.is_dir() or not verify):
        return Endpoint(url, _tls(certs, verify))
    return Endpoint(url)


def _tls(directory: Path, verify: bool) -> TLS:
    ca, cert, key = (directory / f"{name}.pem" for name in ("ca", "cert", "key"))
    return TLS(
        verify=verify,
        ca=ca if ca.exists() else None,
        cert_and_key=(cert, key) if cert.exists() else None,
    )
