"""Jaeger and Zipkin have no scope, status or trace state, so OpenTelemetry stores those among a span's tags."""

from typing import Any

from otelcost.core.memo import Memo
from otelcost.core.spans import Span, Status
from otelcost.formats.plain import PlainCodec, Row, SpanGatherer, status_of, text

_STATUSES: Memo[tuple[Any, Any], Status] = Memo(lambda fields: status_of(*fields), limit=256)


def add_tagged(span: Span, tags: Row, resource: Any, codec: PlainCodec, found: SpanGatherer) -> None:
    if "otel.scope.name" in tags:
        scope = {"name": tags["otel.scope.name"], "version": tags.get("otel.scope.version")}
    else:
        scope = {"name": tags.get("otel.library.name"), "version": tags.get("otel.library.version")}
    if "error" in tags and (error := tags["error"]) not in (False, "false"):
        # Jaeger's is a flag, and Zipkin's is the message.
        message = tags.get("otel.status_description") or (None if error in (True, "true") else error)
        span.status = _STATUSES[tags.get("otel.status_code", "ERROR"), message]
    elif "otel.status_code" in tags:
        span.status = _STATUSES[tags["otel.status_code"], tags.get("otel.status_description")]
    if "w3c.tracestate" in tags:
        span.trace_state = text(tags["w3c.tracestate"])
    found.add(span, tags, resource, scope, codec)
