"""Write spans as OTLP JSON lines.

The SDK's batch processor drops spans that were not sampled or do not fit its queue, and protobuf's
own JSON has the wrong form of ids, so neither can keep a bill.
"""

import base64
import json
import math
import os
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from opentelemetry.sdk.trace import ReadableSpan

from otelcost.core.errors import OtelcostError
from otelcost.core.memo import Memo
from otelcost.core.spans import STATUS_ERROR, Batch, Codec, Keys, Span
from otelcost.instrumentation.faults import contained
from otelcost.instrumentation.sdk_spans import as_batches, source_of

_BATCHES_PER_LINE = 64
_SHORT = 48  # characters: a longer value seldom comes again
_LONGEST_WAIT = 0.05  # seconds: calls to a real model are further apart, so each is written as it ends


class TraceFile:
    """Replaces the file. Several runs may share one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_bytes(b"")
        except OSError as error:
            raise OtelcostError(f"{path}: cannot write the trace file: {error.strerror}") from None
        self._waiting: deque[Batch | ReadableSpan] = deque()
        self._lock = threading.RLock()  # the garbage collector can end a stream's span during a write
        self._written_at = 0.0

    def add(self, spans: Batch | ReadableSpan) -> None:
        """A batch's values must be decoded."""
        self._waiting.append(spans)
        if len(self._waiting) >= _BATCHES_PER_LINE or time.monotonic() - self._written_at > _LONGEST_WAIT:
            self.flush()

    def flush(self) -> None:
        with self._lock, contained(f"write {self.path}"):
            self._written_at = time.monotonic()
            taken = []
            while self._waiting:
                taken.append(self._waiting.popleft())
            batches = [each for each in taken if isinstance(each, Batch)]
            if batches := batches + as_batches(each for each in taken if not isinstance(each, Batch)):
                line = as_json(batches) + b"\n"
                with self.path.open("ab") as file:
                    file.write(line)


def as_json(batches: list[Batch]) -> bytes:
    return msgspec.json.encode(_request(batches))


def _request(batches: list[Batch]) -> dict[str, Any]:
    resources: dict[int, tuple[Any, dict[Any, list[Any]]]] = {}
    for batch in batches:
        _, scopes = resources.setdefault(batch.resource.digest, (batch.resource.attributes, {}))
        scopes.setdefault(batch.scope, []).extend(map(partial(_span, batch.codec), batch.spans, batch.keys))
    return {
        "resourceSpans": [
            {
                "resource": {"attributes": _pairs(attributes.items())},
                "scopeSpans": [
                    {"scope": {"name": scope.name, "version": scope.version}, "spans": spans}
                    for scope, spans in scopes.items()
                ],
            }
            for attributes, scopes in resources.values()
        ]
    }


def _span(codec: Codec, span: Span, keys: Keys) -> dict[str, Any]:
    source = source_of(span)
    code = STATUS_ERROR if span.status.is_error else int(span.status.code == 1)
    fields = {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "parentSpanId": span.parent_id,
        "traceState": span.trace_state,
        "name": _text(span.name),
        "kind": source and source.kind.value + 1,
        "startTimeUnixNano": str(span.start),
        "endTimeUnixNano": str(span.end),
        "attributes": _pairs(zip(keys, span.attributes, strict=True)),
        "status": code and {"code": code, "message": _text(span.status.message)},
        "events": [
            {
                "timeUnixNano": str(getattr(event, "time", span.end)),
                "name": _text(event.name),
                "attributes": _pairs(event.attributes.items()),
            }
            for event in codec.events(span)
        ],
        "links": [
            {
                "traceId": f"{link.context.trace_id:032x}",
                "spanId": f"{link.context.span_id:016x}",
                "attributes": _pairs((link.attributes or {}).items()),
            }
            for link in (source.links if source else ())
        ],
    }
    return {name: value for name, value in fields.items() if value}


def _pairs(attributes: Iterable[tuple[str, Any]]) -> list[Any]:
    return [
        _ENCODED[pair] if (kind := type(pair[1])) is int or (kind is str and len(pair[1]) <= _SHORT) else _pair(pair)
        for pair in attributes
    ]


def _pair(pair: tuple[str, Any]) -> dict[str, Any]:
    return {"key": _text(pair[0]), "value": _value(pair[1])}


# Most attributes are the same from one call to the next.
_ENCODED: Memo[tuple[str, Any], msgspec.Raw] = Memo(lambda pair: msgspec.Raw(msgspec.json.encode(_pair(pair))))


def _text(text: str) -> str:
    """Python allows lone surrogates and subclasses, and JSON neither."""
    return text if type(text) is str and text.isascii() else text.encode(errors="replace").decode()


def _value(value: Any) -> dict[str, Any]:
    match value:
        case str():
            return {"stringValue": _text(value)}
        case bool():
            return {"boolValue": value}
        case int() if -(2**63) <= value < 2**63:
            return {"intValue": f"{value:d}"}
        case float():
            return {"doubleValue": float(value) if math.isfinite(value) else json.dumps(value)}
        case bytes():
            return {"bytesValue": base64.b64encode(value).decode()}
        case list() | tuple():
            return {"arrayValue": {"values": [_value(each) for each in value]}}
        case Mapping():
            return {"kvlistValue": {"values": _pairs(value.items())}}
    return {} if value is None else {"stringValue": _text(str(value))}
