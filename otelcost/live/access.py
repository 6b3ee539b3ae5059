"""Where the server listens, and who may talk to it."""

import hmac
import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from aiohttp import BasicAuth

from otelcost.core.errors import OtelcostError
from otelcost.live.refusals import Cause, RefusedError

LOOPBACK = "127.0.0.1"

_FROM_A_CONTAINER = "host.docker.internal"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        """HOST:PORT, or a port alone on loopback."""
        host, _, port = text.strip().rpartition(":")
        if not port.isdecimal() or int(port) > 65535 or "/" in host:
            raise OtelcostError(f"{text!r} is not HOST:PORT, as in 127.0.0.1:4318")
        return cls(host.strip("[]") or LOOPBACK, int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Tls(NamedTuple):
    certificate: Path
    key: Path


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_token(token: str | None, authorization: str) -> None:
    """A browser cannot be told to send a bearer token, so the token is also taken as a Basic password."""
    if token is None:
        return
    # Some senders pass on OTEL_EXPORTER_OTLP_HEADERS without decoding it.
    scheme, _, given = authorization.replace("Bearer%20", "Bearer ", 1).partition(" ")
    if scheme.lower() != "bearer":
        given = ""
        with suppress(ValueError):
            given = BasicAuth.decode(authorization).password
    if not hmac.compare_digest(given.strip().encode(errors="replace"), token.encode(errors="replace")):
        raise RefusedError(Cause.UNAUTHENTICATED, "send the server's token as 'Authorization: Bearer TOKEN'")


def check_origin(token: str | None, headers: Mapping[str, str]) -> None:
    """Refuse what a page on another site makes a browser send."""
    host = headers.get("Host", "")
    origin = headers.get("Origin")
    is_foreign = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    is_link = headers.get("Sec-Fetch-Dest") == "document"
    if (origin is not None and origin.partition("://")[2] != host) or (is_foreign and not is_link):
        raise RefusedError(Cause.FORBIDDEN, "requests from web pages on other origins are refused")
    # A site can point its own name at loopback, and is then its own origin.
    if token is None and host and not _names_this_machine(host):
        raise RefusedError(Cause.FORBIDDEN, "with no token, the server answers only to localhost: see --token-env")


def _names_this_machine(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    return is_loopback(name) or name in (_FROM_A_CONTAINER, "0.0.0.0")
