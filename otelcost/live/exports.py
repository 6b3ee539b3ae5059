"""One OTLP export request, from its bytes to its spans."""

import io
import re
from contextlib import suppress
from typing import NamedTuple

from otelcost.core.spans import Batch
from otelcost.formats import compression, otlp_json, otlp_proto, otlp_signals
from otelcost.formats.limits import UnreadableError
from otelcost.formats.plain import parse
from otelcost.live.glimpse import HEAD_BYTES, PROTOBUF_TIMES, Glimpse
from otelcost.live.refusals import Cause, RefusedError

MOST_BYTES = 64 << 20  # in one request, before and after decompression

SIGNALS = TRACES, LOGS, METRICS = "traces", "logs", "metrics"

_PROTOBUF_IDS = re.compile(rb"\n\x10.{16}\x12\x08", re.DOTALL)  # the first two fields of a span
_JSON_SPANS = re.compile(rb'.{0,64}"resource_?spans"', re.IGNORECASE | re.DOTALL)
_MAGIC = {"gzip": compression.GZIP_MAGIC, "zstd": compression.ZSTD_MAGIC}


class Export(NamedTuple):
    body: bytes
    is_json: bool = False
    signal: str = TRACES
    glimpse: Glimpse | None = None


class Receipt(NamedTuple):
    """OTLP's partial success. The default says that every span was accepted."""

    rejected: int = 0
    message: str = ""


def too_large() -> RefusedError:
    return RefusedError(
        Cause.TOO_LARGE, f"the request is over the limit of {MOST_BYTES >> 20} MiB: send smaller batches"
    )


def decompress(body: bytes, encoding: str) -> bytes:
    if encoding not in _MAGIC:
        raise RefusedError(Cause.UNSUPPORTED, "this Content-Encoding is not supported: use gzip or zstd")
    if not body.startswith(_MAGIC[encoding]):
        raise RefusedError(Cause.UNDECODABLE, f"the body is not {encoding} data, as its Content-Encoding says")
    blocks, size = [], 0
    try:
        for block in compression.decompress(body, io.BytesIO()):
            if (size := size + len(block)) > MOST_BYTES:
                raise too_large()
            blocks.append(block)
    except UnreadableError as error:
        raise RefusedError(Cause.UNDECODABLE, str(error)) from None
    return b"".join(blocks)


def decode(export: Export) -> tuple[list[Batch], Receipt]:
    """The spans that can be read, and a receipt that counts those that cannot."""
    damaged: list[str] = []
    if export.signal != TRACES and _holds_spans(export):
        raise RefusedError(Cause.NOT_FOUND, "these are spans, which go to /v1/traces")
    try:
        if export.signal == METRICS:
            batches = _json_metrics(export.body) if export.is_json else otlp_proto.decode_metrics(export.body)
        elif export.signal == LOGS:
            batches = (
                otlp_signals.read_request(parse(export.body)) if export.is_json else otlp_proto.decode_logs(export.body)
            )
        else:
            batches = _decode_json(export.body, damaged) if export.is_json else otlp_proto.decode_request(export.body)
    except UnreadableError as error:
        raise RefusedError(Cause.UNDECODABLE, str(error)) from None
    except (ValueError, RecursionError) as error:
        raise RefusedError(Cause.UNDECODABLE, f"not valid OTLP: {error!s:.200}") from None
    return batches, Receipt(len(damaged), damaged[0] if damaged else "")


def _holds_spans(export: Export) -> bool:
    if export.is_json:
        return bool(_JSON_SPANS.match(export.body))
    return all(each.search(export.body, 0, HEAD_BYTES) for each in (_PROTOBUF_IDS, PROTOBUF_TIMES))


def _json_metrics(body: bytes) -> list[Batch]:
    with suppress(ValueError, RecursionError, UnreadableError):  # no call is lost with them
        return otlp_signals.read_request(parse(body))
    return []


def _decode_json(body: bytes, damaged: list[str]) -> list[Batch]:
    try:
        batches = otlp_json.decode_request(body, damaged)
    except ValueError:
        batches = otlp_json.decode_request(otlp_json.repair(body), damaged)
    if batches is None and otlp_json.repair(body) != b"{}":
        raise UnreadableError("this JSON is no OTLP trace request: it has no resourceSpans")
    return batches or []
