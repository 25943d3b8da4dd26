"""Access control: the Host header, the token and the body size are checked before routing."""

import asyncio
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from hmac import compare_digest
from ipaddress import ip_address

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tastemap.errors import TastemapError
from tastemap.serving.schemas import MAX_BODY_BYTES

TOKEN_VARIABLE = "TASTEMAP_TOKEN"
BODY_TOO_LARGE = f"The body is over the limit of {MAX_BODY_BYTES:,} bytes."
HOST_PATTERN = re.compile(r"(?:\[(.+)\]|([^:]+))(?::\d*)?")


@dataclass(frozen=True)
class AccessPolicy:
    host: str = "127.0.0.1"
    """The address that the server listens on."""
    token: str = ""
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.token and not _is_loopback(self.host):
            raise TastemapError(
                f"Lists reveal what users have rated, so listening on {self.host!r} needs a token. "
                f"Set {TOKEN_VARIABLE} to a long random string."
            )

    def is_allowed_host(self, header: str) -> bool:
        """Guard against DNS rebinding, which needs a host name and cannot use an IP address."""
        hostname = _parse_hostname(header)
        allowed = map(_parse_hostname, (self.host, *self.allowed_hosts))
        if hostname in allowed or _is_loopback(hostname):
            return bool(hostname)
        return not _is_loopback(self.host) and _is_ip_address(hostname)

    def is_authorized(self, authorization: bytes) -> bool:
        scheme, _, token = authorization.partition(b" ")
        return scheme.lower() == b"bearer" and compare_digest(token.strip(), self.token.encode())


@dataclass
class AccessMiddleware:
    """Plain ASGI, which has less overhead per request than Starlette's BaseHTTPMiddleware."""

    app: ASGIApp
    policy: AccessPolicy
    public_paths: Collection[str]
    """These contain no data, and a browser cannot send a token for them."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        handler = self._check_request(scope) or self.app
        try:
            await handler(scope, receive, send)
        except asyncio.CancelledError:
            # Uvicorn cancels requests that outlast its shutdown timeout, and would log a traceback.
            await create_error_response(503, "The server is shutting down.")(scope, receive, send)

    def _check_request(self, scope: Scope) -> JSONResponse | None:
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"").decode("latin-1")
        if not self.policy.is_allowed_host(host):
            detail = f"The Host header {host[:99]!r} is not allowed. Add it with --allow-host."
            return create_error_response(400, detail)
        needs_token = self.policy.token and scope["path"] not in self.public_paths
        if needs_token and not self.policy.is_authorized(headers.get(b"authorization", b"")):
            detail = "Send the server's token in the header `Authorization: Bearer TOKEN`."
            return create_error_response(401, detail, {"WWW-Authenticate": "Bearer"})
        if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            return create_error_response(413, BODY_TOO_LARGE)
        return None


def create_error_response(
    status_code: int, detail: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    return JSONResponse({"detail": detail}, status_code, headers)


def _parse_hostname(header: str) -> str:
    match = HOST_PATTERN.fullmatch(header.lower())
    return (match[1] or match[2]) if match else ""


def _is_loopback(hostname: str) -> bool:
    if _is_ip_address(hostname):
        return ip_address(hostname).is_loopback
    return hostname.lower() == "localhost"


def _is_ip_address(hostname: str) -> bool:
    try:
        ip_address(hostname)
    except ValueError:
        return False
    return True
