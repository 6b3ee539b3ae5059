"""OTLP over HTTP."""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from google.protobuf import json_format
from google.protobuf.message import Message

from otelcost.core.errors import OtelcostError
from otelcost.live import access, exports, replies
from otelcost.live.access import Address, Tls
from otelcost.live.glimpse import HEAD_BYTES, Glimpse
from otelcost.live.intake import Intake
from otelcost.live.refusals import Cause, RefusedError

HEALTH = "/healthz"

_BODY_SECONDS = 30
_GLIMPSE = web.RequestKey("glimpse", Glimpse)
_INFLATER = ThreadPoolExecutor(1, "otelcost-inflate")  # one at a time, since the output's size is not yet known


def _without_the_bytes(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback that quotes what was sent, which may hold a prompt or a token."""
    if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError):
        record.msg = "refused what is not plain HTTP/1: check the sender's protocol and port, and whether it uses TLS"
        record.args, record.exc_info = (), None
    return True


_log = logging.getLogger(__name__)
_log.addFilter(_without_the_bytes)


@asynccontextmanager
async def http_receiver(
    intake: Intake,
    address: Address | socket.socket,
    routes: Iterable[web.RouteDef] = (),
    token: str | None = None,
    tls: Tls | None = None,
) -> AsyncIterator[Address]:
    """Serve the three signals and these routes. Gives the address that was bound."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path != HEALTH or request.method == "POST":
                access.check_origin(token, request.headers)
                access.check_token(token, request.headers.get("Authorization", ""))
            if request.method == "POST":
                request[_GLIMPSE] = await _glimpse(request)
                if request.match_info.http_exception:
                    raise _misdirected(request)
            return await handler(request)
        except RefusedError as refusal:
            refusal.glimpse = request.get(_GLIMPSE)
            is_of_metrics = request.path == f"/v1/{exports.METRICS}" and refusal.cause is not Cause.NOT_FOUND
            may_hold_calls = request.method == "POST" and not is_of_metrics
            return _refuse(request, await intake.refuse(refusal) if may_hold_calls else refusal)

    async def receive(request: web.Request) -> web.Response:
        if request.content_type not in (replies.PROTOBUF, replies.JSON):
            raise RefusedError(Cause.UNSUPPORTED, f"Content-Type must be {replies.PROTOBUF} or {replies.JSON}")
        loop, glimpse = asyncio.get_running_loop(), request[_GLIMPSE]
        with intake.place(partial(loop.call_soon_threadsafe, request.content.set_exception, TimeoutError())) as place:
            reserve = partial(intake.reserve, place)
            body = await _read(request, glimpse.head, reserve)
            with intake.admit(place):
                body = await _inflated(request, body, reserve)
                is_json, signal = bool(body) and request.content_type == replies.JSON, request.path.removeprefix("/v1/")
                receipt = await intake.accept(exports.Export(body, is_json, signal, glimpse))
        return _reply(request, replies.acceptance(receipt))

    application = web.Application(middlewares=[guard])
    application.add_routes([*(web.post(f"/v1/{signal}", receive) for signal in exports.SIGNALS), *routes])
    runner = web.AppRunner(
        application, logger=_log, access_log=None, auto_decompress=False, shutdown_timeout=1, read_bufsize=1 << 20
    )
    context = _tls_context(tls) if tls else None
    await runner.setup()
    try:
        if isinstance(address, socket.socket):
            await web.SockSite(runner, address).start()
            yield Address(*address.getsockname())
            return
        try:
            await web.TCPSite(runner, *address, ssl_context=context).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
            raise OtelcostError(f"cannot listen on {address}: {cause.lower()}. Choose another with --http") from None
        yield Address(address.host, runner.addresses[0][1])
    finally:
        await runner.cleanup()


def _misdirected(request: web.Request) -> RefusedError:
    """An exporter that is given an endpoint in code posts to just that, so spans often come to `/`."""
    if not request.path.rstrip("/").endswith(("/metrics", "/profiles")):
        return RefusedError(Cause.NOT_FOUND, "spans go to /v1/traces, and logs to /v1/logs: end the endpoint with that")
    return RefusedError(Cause.NOT_TRACES, "only /v1/traces, /v1/logs and /v1/metrics are taken")


def _tls_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(*tls, password="")
    except OSError as error:
        raise OtelcostError(
            f"{tls.certificate} and {tls.key} are not a PEM certificate and its unencrypted key: {error.strerror}"
        ) from None
    return context


@asynccontextmanager
async def _arriving() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            yield
    except OSError, web.RequestPayloadError:
        raise RefusedError(Cause.UNAVAILABLE, "the body did not arrive whole: try again") from None


async def _glimpse(request: web.Request) -> Glimpse:
    head = b""
    async with _arriving():
        while len(head) < HEAD_BYTES and (more := await request.content.read(HEAD_BYTES - len(head))):
            head += more
    return Glimpse(head, request.content_length or 0, request.content_type in (replies.PROTOBUF, replies.JSON))


async def _read(request: web.Request, head: bytes, reserve: Callable[[int], None]) -> bytes:
    if (request.content_length or 0) > exports.MOST_BYTES:
        raise exports.too_large()
    chunks, size = [head], len(head)
    reserve(size)
    async with _arriving():
        async for chunk in request.content.iter_any():
            if (size := size + len(chunk)) > exports.MOST_BYTES:
                raise exports.too_large()
            reserve(len(chunk))
            chunks.append(chunk)
    return b"".join(chunks)


async def _inflated(request: web.Request, sent: bytes, reserve: Callable[[int], None]) -> bytes:
    encoding = request.headers.get("Content-Encoding", "").strip().lower()
    if encoding in ("", "identity") or not sent:
        return sent

    def inflate() -> bytes:
        body = exports.decompress(sent, encoding)
        reserve(max(len(body) - len(sent), 0))
        return body

    return await asyncio.get_running_loop().run_in_executor(_INFLATER, inflate)


def _reply(request: web.Request, message: Message, status: int = 200) -> web.Response:
    if request.content_type == replies.PROTOBUF:
        return web.Response(status=status, body=message.SerializeToString(), content_type=replies.PROTOBUF)
    text = json_format.MessageToJson(message, indent=None)
    return web.Response(status=status, body=text.encode(), content_type=replies.JSON)


def _refuse(request: web.Request, refusal: RefusedError) -> web.Response:
    response = _reply(request, replies.status(refusal), refusal.cause.http)
    if refusal.retry_seconds is not None:
        response.headers["Retry-After"] = str(refusal.retry_seconds)
    if refusal.cause is Cause.UNAUTHENTICATED:
        response.headers.extend([("WWW-Authenticate", f'{scheme} realm="otelcost"') for scheme in ("Bearer", "Basic")])
    return response
