"""One HTTP request, with a deadline for all of it and a limit on the size of the reply."""

import asyncio
import urllib.request
from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import aiohttp
import msgspec
from yarl import URL

from otelcost.core.version import VERSION
from otelcost.evals.errors import SendError
from otelcost.evals.keys import Redactor

_LARGEST_REPLY = 64 << 20
_LONGEST_HEADER = 64 << 10
_IN_A_URL = "%/:=&?~+!$,;'@()*[]"


class Request(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str]
    body: Any  # sent as JSON, unless it is None


def send(request: Request, seconds: float, hide: Redactor) -> str:
    """The body of a 2xx reply, as it came. Anything else is a SendError, with no secret in its message.

    Each request has a connection of its own: one that the server had closed while idle would look like a lost call.
    """
    # asyncio.run would wait past the deadline for a name lookup that hangs.
    with closing(asyncio.new_event_loop()) as loop:
        return loop.run_until_complete(_send(request, seconds, hide))


async def _send(request: Request, seconds: float, hide: Redactor) -> str:
    url = _exactly(request.url)
    is_connected = False

    async def once(sent: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        try:
            return await handler(sent)
        except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:  # aiohttp would repeat a GET or PUT
            raise aiohttp.ClientError(str(error)) from None

    async def connected(*_: object) -> None:
        nonlocal is_connected
        is_connected = True

    watch = aiohttp.TraceConfig()
    watch.on_connection_create_end.append(connected)
    data = None if request.body is None else msgspec.json.encode(request.body)
    defaults = {"User-Agent": f"otelcost/{VERSION}"} | ({} if data is None else {"Content-Type": "application/json"})
    session = aiohttp.ClientSession(
        headers=defaults,
        timeout=aiohttp.ClientTimeout(),  # its own default would end every request at five minutes
        middlewares=(once,),
        trace_configs=[watch],
        max_field_size=_LONGEST_HEADER,
    )
    try:
        async with session, asyncio.timeout(seconds):
            # A redirect would take the key to an address that the suite does not name.
            response = await session.request(
                request.method, url, headers=request.headers, data=data, allow_redirects=False, proxy=_proxy(url)
            )
            async with response:
                said = await _read(response)
    except TimeoutError:
        message = f"{url.host} did not answer within {seconds:g} s: raise timeout_seconds"
        raise SendError(
            message, "timeout" if is_connected else "no_answer", may_be_billed=is_connected, is_transient=True
        ) from None
    except (aiohttp.ClientError, OSError) as error:
        message = f"no answer from {url.host}: {hide.text(_cause(error)):.300}"
        raise SendError(message, "no_answer", may_be_billed=is_connected, is_transient=True) from None
    if not 200 <= (status := response.status) < 300:
        raise SendError(
            f"the endpoint answered {status}: {' '.join(hide.text(said).split()):.300}".removesuffix(": "),
            str(status),
            may_be_billed=status in (504, 524),  # a gateway gave up waiting, and the provider may have gone on
            is_transient=status in (408, 429) or status >= 500,
            retry_after=response.headers.get("Retry-After"),
        )
    return said


async def _read(response: aiohttp.ClientResponse) -> str:
    content = bytearray()
    async for block in response.content.iter_any():
        content += block
        if len(content) > _LARGEST_REPLY:
            message = f"the reply is over the limit of {_LARGEST_REPLY >> 20} MiB"
            raise SendError(message, "too_large", may_be_billed=True, is_transient=False)
    try:
        return content.decode(response.charset or "utf-8", errors="replace").removeprefix("\ufeff")
    except LookupError:
        return content.decode("utf-8-sig", errors="replace")


def _exactly(url: str) -> URL:
    """Left to itself, aiohttp would decode some of what is percent-encoded."""
    parts = urlsplit(url)
    path, query = quote(parts.path, _IN_A_URL), quote(parts.query, _IN_A_URL)
    return URL(parts._replace(path=path, query=query, fragment="").geturl(), encoded=True)


def _proxy(url: URL) -> str | None:
    """aiohttp's `trust_env` would also send the passwords in ~/.netrc, and ignores ALL_PROXY."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    if proxy.lower().startswith("socks"):
        message = "a SOCKS proxy is not supported: set HTTPS_PROXY to an HTTP one, or add the host to NO_PROXY"
        raise SendError(message, "no_answer", may_be_billed=False, is_transient=False)
    return proxy if "://" in proxy else f"http://{proxy}"


def _cause(error: Exception) -> str:
    """aiohttp's own wording of these quotes a url, which may hold a password."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError):
        return "its url, or that of the proxy, is not valid"
    return error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
