"""Send a request on, once. Queueing and retry are the sender's, so a failure goes back to it as a refusal."""

import asyncio
import gzip
import io
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import aiohttp
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otelcost.core.errors import OtelcostError
from otelcost.live.access import Address
from otelcost.live.exports import SIGNALS, TRACES, Receipt
from otelcost.live.refusals import RETRY_SECONDS, Cause, RefusedError
from otelcost.live.replies import GRPC_SERVICES, PROTOBUF

Send = Callable[[bytes, str], Awaitable[Receipt]]  # a request, and its signal

_DEFAULT_PORTS = {"http": 80, "https": 443, "grpc": 4317, "grpcs": 443}
_RETRYABLE_HTTP = (429, 502, 503, 504)
_RETRYABLE_GRPC = ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")
_MOST_REPLY_BYTES = 1 << 16
_UNTRUSTED = "its certificate cannot be verified: check the host name, or name a private authority's PEM file in {}"
_HEADER = re.compile(r"([\w.-]+)\s*=\s*([ -~]*)", re.ASCII)


class Downstream(NamedTuple):
    scheme: str
    address: Address
    path: str
    headers: dict[str, str]
    gzip: bool
    seconds: float

    @classmethod
    def parse(cls, url: str, headers: list[str], gzip: bool, seconds: float) -> "Downstream":
        """Neither the address nor a header is quoted in an error, as they may hold keys."""
        try:
            parts = urlsplit(url)
            address = Address(parts.hostname or "", parts.port or _DEFAULT_PORTS.get(parts.scheme, 0))
        except ValueError:
            parts = None
        if not parts or parts.scheme not in _DEFAULT_PORTS or not address.host:
            raise OtelcostError("--forward needs http://, https://, grpc:// or grpcs:// and a host")
        if parts.username:
            raise OtelcostError("--forward has a user name: send it as an Authorization header instead")
        pairs = [_HEADER.fullmatch(unquote(each).strip()) for each in headers if each.strip()]
        if not all(pairs):
            raise OtelcostError("a header to forward is not NAME=VALUE in plain ASCII")
        path = parts.path.rstrip("/")
        path += ("" if path.endswith("/traces") else "/v1/traces") + (f"?{parts.query}" if parts.query else "")
        return cls(parts.scheme, address, path, {pair[1].lower(): pair[2] for pair in pairs if pair}, gzip, seconds)

    def without_keys(self, said: str) -> str:
        """What the downstream said, fit for our log and our senders. A backend may quote the key that it refuses."""
        values = [*self.headers.values(), *(value for _, value in parse_qsl(self.path.partition("?")[2]))]
        for word in sorted({word for value in values for word in value.split()}, key=len, reverse=True):
            said = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", "***", said)
        return said.strip()[:200]

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address}"


@asynccontextmanager
async def connect(downstream: Downstream) -> AsyncIterator[Send]:
    async with (_over_grpc if downstream.scheme.startswith("grpc") else _over_http)(downstream) as send:
        yield send


@asynccontextmanager
async def _over_http(downstream: Downstream) -> AsyncIterator[Send]:
    path, mark, query = downstream.path.partition("?")
    urls = {signal: f"{downstream}{path.removesuffix(TRACES)}{signal}{mark}{query}" for signal in SIGNALS}
    headers = (
        downstream.headers | {"content-type": PROTOBUF} | ({"content-encoding": "gzip"} if downstream.gzip else {})
    )

    async def send(body: bytes, signal: str) -> Receipt:
        if downstream.gzip:
            body = await asyncio.to_thread(gzip.compress, body, 1)
        try:
            async with session.post(urls[signal], data=io.BytesIO(body), allow_redirects=False) as response:
                reply = await response.content.read(_MOST_REPLY_BYTES)
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = "no answer in time" if isinstance(error, TimeoutError) else "no connection"
            if isinstance(error, aiohttp.ClientConnectorCertificateError):
                cause = _UNTRUSTED.format("SSL_CERT_FILE")
            elif isinstance(error, OSError) and error.strerror:
                cause = error.strerror
            raise _failure(downstream, cause, retry=True) from None
        if response.status // 100 == 2:
            return _receipt(downstream, reply)
        detail = ""
        with suppress(DecodeError):
            detail = Status.FromString(reply).message
        wait = response.headers.get("Retry-After", "")
        seconds = int(wait) if wait.isdecimal() and len(wait) < 6 else RETRY_SECONDS
        raise _failure(downstream, f"HTTP {response.status} {detail}", response.status in _RETRYABLE_HTTP, seconds)

    async with aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(downstream.seconds)) as session:
        yield send


@asynccontextmanager
async def _over_grpc(downstream: Downstream) -> AsyncIterator[Send]:
    import grpc  # slow to import

    async def send(body: bytes, signal: str) -> Receipt:
        try:
            reply = await exports[signal](body, timeout=downstream.seconds, metadata=tuple(downstream.headers.items()))
        except grpc.aio.AioRpcError as error:
            code = error.code().name
            has_hint = any("RetryInfo" in str(value) or "retryinfo" in key for key, value in error.trailing_metadata())
            retry = code in _RETRYABLE_GRPC or (code == "RESOURCE_EXHAUSTED" and has_hint)
            detail = f"{code} {error.details()}"
            if "CERTIFICATE_VERIFY_FAILED" in detail:
                detail = _UNTRUSTED.format("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH")
            raise _failure(downstream, detail, retry) from None
        return _receipt(downstream, reply)

    target, options = str(downstream.address), [("grpc.max_reconnect_backoff_ms", 2000), ("grpc.enable_http_proxy", 0)]
    compression = grpc.Compression.Gzip if downstream.gzip else None
    if downstream.scheme == "grpcs":
        channel = grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(), options, compression)
    else:
        channel = grpc.aio.insecure_channel(target, options, compression)
    async with channel:
        exports: dict[str, grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]] = {
            signal: channel.unary_unary(f"/{service}/Export") for signal, service in GRPC_SERVICES.items()
        }
        yield send


def _receipt(downstream: Downstream, reply: bytes) -> Receipt:
    try:
        partial = ExportTraceServiceResponse.FromString(reply).partial_success
    except DecodeError:  # the status has said that it was accepted
        return Receipt()
    return Receipt(partial.rejected_spans, downstream.without_keys(partial.error_message))


def _failure(downstream: Downstream, detail: str, retry: bool, seconds: int = RETRY_SECONDS) -> RefusedError:
    cause = Cause.UNAVAILABLE if retry else Cause.REFUSED_DOWNSTREAM
    return RefusedError(cause, f"{downstream} did not take the spans: {downstream.without_keys(detail)}", seconds)
