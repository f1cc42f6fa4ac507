"""The headers that the router reads and adds. They are those of Cloud Foundry's router."""

import random
import re
import time

from rep.cluster.routing import Target
from rep.web.messages import MessageError, Request, Response, with_fields

_ORIGIN = re.compile(rb"https?://[^/?]*/?", re.IGNORECASE)
_REPLACED = (
    rb"x-forwarded-for|x-vcap-request-id"
    rb"|x-cf-(?:applicationid|instanceid|instanceindex|app-instance)"
)
_REPLACED_FIELD = re.compile(rb"^(%s):(.*)\n" % _REPLACED, re.IGNORECASE | re.MULTILINE)
_PASSED_ON = {b"x-forwarded-proto", b"x-request-start", b"b3", b"x-b3-traceid", b"cookie"}
_NOTED_FIELD = re.compile(rb"\n(%s|%s):(.*)" % (_REPLACED, b"|".join(_PASSED_ON)))
_APP_INSTANCE = re.compile(rb"([!-~]+):(\d{1,9})")
_SESSION = rb"(?:__Host-)?JSESSIONID="
_SESSION_COOKIE = re.compile(rb"(?:^|;) *%s" % _SESSION)
_INSTANCE_COOKIE = re.compile(rb"(?:^|;) *__VCAP_ID__=([\w-]+)")
_SETS_SESSION = re.compile(rb"\n(?i:set-cookie): *%s[^;\r\n]*([^\r\n]*)" % _SESSION)


class Forwarding:
    """What one request's headers ask of the router, and what it adds to them and to the answer.

    Making one raises `MessageError` if `X-CF-APP-INSTANCE` is malformed.
    """

    def __init__(self, request: Request, address: str) -> None:
        raw, target = request.raw, request.target
        # A client that has us as its HTTP proxy names the origin too.
        if not target.startswith(b"/") and (origin := _ORIGIN.match(target)):
            raw, target = raw.replace(origin[0], b"/", 1), b"/" + target[origin.end() :]
        self.path = target.partition(b"?")[0].lower().decode("latin-1")
        given: dict[bytes, list[bytes]] = {}
        for field in _NOTED_FIELD.finditer(request.lower):
            value = request.raw[field.start(2) : field.end(2)]
            given.setdefault(field[1], []).append(value.strip())
        self.asked_for = _asked_for(given.get(b"x-cf-app-instance"))
        """The app's guid and the index of the only instance that may answer, if one is named."""
        self.session = _session(given.get(b"cookie"))
        """The guid of the instance that has the client's session, if any has."""

        ids = random.getrandbits(192).to_bytes(24).hex()
        trace, span = ids[:32], ids[32:]
        request_id = f"{ids[:8]}-{ids[8:12]}-{ids[12:16]}-{ids[16:20]}-{ids[20:32]}"
        self._request_id = f"X-Vcap-Request-Id: {request_id}\r\n"
        if hops := given.get(b"x-forwarded-for"):
            address = f"{b', '.join(hops).decode('latin-1')}, {address}"
        # A proxy in front of us may have ended the client's TLS, and said so.
        added = "" if b"x-forwarded-proto" in given else "X-Forwarded-Proto: http\r\n"
        added += f"X-Forwarded-For: {address}\r\n{self._request_id}"
        if b"x-request-start" not in given:
            added += f"X-Request-Start: {time.time_ns() // 10**6}\r\n"
        if b"b3" not in given and b"x-b3-traceid" not in given:
            added += f"X-B3-TraceId: {trace}\r\nX-B3-SpanId: {span}\r\nB3: {trace}-{span}\r\n"
        self._added = added.encode("latin-1")
        self._raw = raw if _PASSED_ON.issuperset(given) else _REPLACED_FIELD.sub(b"", raw)

    def request_head(self, target: Target) -> bytes:
        """Returns the request's head as an instance gets it."""
        return with_fields(self._raw, self._added + target.request_fields)

    def response_head(self, response: Response, target: Target) -> bytes:
        """Returns an instance's response head as the client gets it."""
        actual, fields = target.actual, target.response_fields
        if b"\nx-vcap-request-id:" not in response.lower:
            fields += self._request_id.encode()
        begun = _SETS_SESSION.search(response.raw) if b"jsessionid" in response.lower else None
        if begun or self.session not in ("", actual.instance_guid):
            attributes = begun[1] if begun else b"; Path=/; HttpOnly"
            cookie = actual.instance_guid.encode() + attributes
            fields += b"Set-Cookie: __VCAP_ID__=%s\r\n" % cookie
        return with_fields(response.raw, fields)


def _asked_for(values: list[bytes] | None) -> tuple[str, int] | None:
    if not values:
        return None
    if not (named := _APP_INSTANCE.fullmatch(values[0])):
        raise MessageError("X-CF-APP-INSTANCE is not APP-GUID:INDEX")
    return named[1].decode(), int(named[2])


def _session(cookies: list[bytes] | None) -> str:
    if not cookies or not _SESSION_COOKIE.search(jar := b";".join(cookies)):
        return ""
    found = _INSTANCE_COOKIE.search(jar)
    return found[1].decode() if found else ""
