"""A URL as it goes on the wire, and the proxy that it goes through."""

import base64
import ipaddress
import string
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit

from yarl import URL

from rep.executor.transfers.protocol import TransferError


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A URL to request, with its credentials held apart."""

    url: URL = field(repr=False)
    """Has no user or password: those are in `authorization`."""
    authorization: str = field(default="", repr=False)

    @classmethod
    def parse(cls, text: str) -> "Endpoint":
        """Parses a URL. Errors never quote it, as any part of a malformed one may be secret."""
        try:
            parts = urlsplit(text)
            if parts.scheme not in ("http", "https"):
                raise TransferError("Invalid URL: it must start with http:// or https://")
            if not parts.hostname:
                raise TransferError("Invalid URL: it has no host")
            origin = URL.build(scheme=parts.scheme, host=parts.hostname, port=parts.port)
            parts.hostname.encode("idna")  # As the resolver will.
            target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
            # A signature covers the spelling, so escape only what cannot be sent at all.
            target = quote(target, safe=string.punctuation, errors="surrogateescape")
            url = URL(f"{origin}{target}", encoded=True)
            if parts.username is None:
                return cls(url)
            credentials = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
            return cls(url, f"Basic {base64.b64encode(credentials).decode()}")
        except ValueError:
            raise TransferError("Invalid URL: its host, port or encoding is malformed") from None

    @property
    def resource(self) -> str:
        """The URL without its query: what stays the same when it is signed again."""
        return str(self.url).partition("?")[0]

    def redirected(self, location: str) -> "Endpoint":
        """Where a redirect leads. Credentials follow it only within their origin."""
        with suppress(ValueError):  # Left for `parse` to refuse.
            location = urljoin(str(self.url), location)
        target = Endpoint.parse(location)
        if target.url.origin() == self.url.origin() and not target.authorization:
            return replace(target, authorization=self.authorization)
        return target

    def proxy(self, proxies: Mapping[str, str]) -> str | None:
        """The proxy to use, if any, by Go's rules, in which loopback is never proxied.

        The keys of `proxies` are `http`, `https` and `no`.
        """
        proxy = proxies.get(self.url.scheme)
        exempt = ["localhost", "127.0.0.0/8", "::1", *proxies.get("no", "").lower().split(",")]
        if not proxy or any(self._matches(pattern.strip()) for pattern in exempt):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    def _matches(self, pattern: str) -> bool:
        host = self.url.raw_host or ""
        with suppress(ValueError):
            return ipaddress.ip_address(host) in ipaddress.ip_network(pattern, strict=False)
        suffix = "." + pattern.lstrip("*.")
        names = (f".{host}", f".{host}:{self.url.port}")
        return pattern == "*" or (suffix != "." and any(name.endswith(suffix) for name in names))
