"""Send a request on, once. Queueing and retry are the sender's, so a failure goes back to it as a refusal."""

import asyncio
import gzip
import io
import math
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import aiohttp
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo  # type: ignore[import-untyped]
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
_MOST_WAIT_SECONDS = 24 * 60 * 60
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
    def parse(cls, url: str, headers: list[str], gzip: bool, seconds: float) -> Downstream:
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
                reply = await _body(response)
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = "no answer in time" if isinstance(error, TimeoutError) else "no connection"
            if isinstance(error, aiohttp.ClientConnectorCertificateError):
                cause = _UNTRUSTED.format("SSL_CERT_FILE")
            elif isinstance(error, OSError) and error.strerror:
                cause = error.strerror
            raise _failure(downstream, cause, retry=True, waits=[]) from None
        if response.status // 100 == 2:
            return _receipt(downstream, reply)
        status = _status(reply)
        waits = _retry_after(response.headers) + _status_waits(status)
        raise _failure(
            downstream, f"HTTP {response.status} {status.message}", response.status in _RETRYABLE_HTTP, waits
        )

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
            waits = []
            for key, value in error.trailing_metadata() or ():
                if key == "grpc-status-details-bin" and isinstance(value, bytes):
                    waits += _status_waits(_status(value))
                elif key == "google.rpc.retryinfo-bin" and isinstance(value, bytes):
                    waits += _retry_info(value)
            retry = code in _RETRYABLE_GRPC or (code == "RESOURCE_EXHAUSTED" and bool(waits))
            detail = f"{code} {error.details()}"
            if "CERTIFICATE_VERIFY_FAILED" in detail:
                detail = _UNTRUSTED.format("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH")
            raise _failure(downstream, detail, retry, waits) from None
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


async def _body(response: aiohttp.ClientResponse) -> bytes:
    """A plain read gives only the first packet, and a status that is cut short cannot be decoded."""
    try:
        return await response.content.readexactly(_MOST_REPLY_BYTES)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


def _receipt(downstream: Downstream, reply: bytes) -> Receipt:
    try:
        partial = ExportTraceServiceResponse.FromString(reply).partial_success
    except DecodeError:  # the status has said that it was accepted
        return Receipt()
    return Receipt(partial.rejected_spans, downstream.without_keys(partial.error_message))


def _status(data: bytes) -> Status:
    try:
        return Status.FromString(data)
    except DecodeError:  # such as a proxy's error page
        return Status()


def _status_waits(status: Status) -> list[float]:
    return [wait for each in status.details if each.Is(RetryInfo.DESCRIPTOR) for wait in _retry_info(each.value)]


def _retry_info(data: bytes) -> list[float]:
    try:
        delay = RetryInfo.FromString(data).retry_delay
    except DecodeError:
        return []
    return [delay.seconds + delay.nanos / 1e9]


def _retry_after(headers: Mapping[str, str]) -> list[float]:
    value = headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return [float(value)]
    if (until := _timestamp(value)) is None:
        return []
    # The date is by the downstream's clock, which may differ from ours.
    return [until - (_timestamp(headers.get("Date", "")) or time.time())]


def _timestamp(http_date: str) -> float | None:
    try:
        date = parsedate_to_datetime(http_date)
    except ValueError, OverflowError:
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()  # one form of HTTP date names no zone


def _failure(downstream: Downstream, detail: str, retry: bool, waits: list[float]) -> RefusedError:
    """`waits` are the seconds that the downstream asked for, in each place where it can ask."""
    cause = Cause.UNAVAILABLE if retry else Cause.REFUSED_DOWNSTREAM
    seconds = math.ceil(min(max([RETRY_SECONDS, *waits]), _MOST_WAIT_SECONDS))
    return RefusedError(cause, f"{downstream} did not take the spans: {downstream.without_keys(detail)}", seconds)
