"""Finds the engine as the `docker` command does."""

import json
import os
import ssl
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


def find_endpoint() -> Endpoint:
    """The engine of `DOCKER_HOST`, else `DOCKER_CONTEXT`, else the current context. Blocks."""
    environ = os.environ
    url = environ.get("DOCKER_HOST")
    if not url:
        context = environ.get("DOCKER_CONTEXT") or _current_context() or "default"
        if context != "default":
            return _from_context(context)
        url = DEFAULT_URL
    if "://" not in url:
        url = f"tcp://{url}"
    verify = bool(environ.get("DOCKER_TLS_VERIFY"))
    if url.startswith("tcp://") and (verify or environ.get("DOCKER_TLS")):
        certs = environ.get("DOCKER_CERT_PATH") or environ.get("DOCKER_CONFIG") or "~/.docker"
        return Endpoint(url, _tls(Path(certs).expanduser(), verify))
    return Endpoint(url)


def settings_file() -> Path | None:
    """The file with the `docker` command's logins and context, if there is one. Blocks."""
    given = os.environ.get("DOCKER_CONFIG")
    names = (given and f"{given}/config.json", "~/.docker/config.json", "~/.dockercfg")
    paths = (os.path.expanduser(name) for name in names if name)  # noqa: PTH111 - Path's can raise.
    return next(map(Path, filter(os.path.exists, paths)), None)


def _current_context() -> str | None:
    """What `docker context use` has chosen, if anything."""
    try:
        settings = json.loads(path.read_bytes()) if (path := settings_file()) else None
    except (OSError, ValueError):
        return None
    return settings.get("currentContext") if isinstance(settings, dict) else None


def _from_context(name: str) -> Endpoint:
    # The SDK takes 6 MiB, which a cell on the default context is spared.
    from docker.context import ContextAPI
    from docker.context.config import get_meta_file

    try:
        context = ContextAPI.get_context(name)
        if context is None:
            raise LookupError(name)
        settings = context.endpoints["docker"]
        url, verify = str(settings["Host"]), not settings["SkipTLSVerify"]
    except Exception as error:  # The SDK raises a bare one for a damaged file.
        raise BackendUnavailableError(
            f'cannot find the Docker engine: the context "{name}" is missing or damaged '
            f"({get_meta_file(name)})"
        ) from error
    # The SDK's own `TLSConfig` is left out whenever the context has no client certificate.
    certs = Path(context.tls_path, "docker")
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
