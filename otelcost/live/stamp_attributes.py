"""The attributes that put a cost on a span, and how they are written into a request."""

import re
from collections.abc import Iterator, MutableSequence

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from otelcost.core.observations import SpanKey

Stamp = dict[str, str | float | bool]

COST, LOW, HIGH, COMPLETE = "otelcost.cost_usd", "otelcost.low_usd", "otelcost.high_usd", "otelcost.complete"
CLASS, RATE, REASON, ESTIMATE = "otelcost.class", "otelcost.rate", "otelcost.reason", "otelcost.estimate"
CHARGED_TO, CORRECTION = "otelcost.charged_to", "otelcost.correction_usd"

_OURS = {COST, LOW, HIGH, COMPLETE, CLASS, RATE, REASON, ESTIMATE, CHARGED_TO, CORRECTION}
_ANY_OF_OURS = re.compile("|".join(map(re.escape, sorted(_OURS))).encode())


def apply(stamps: dict[SpanKey, Stamp], body: bytes) -> bytes:
    """The request with these stamps in place of any that it had. Fields that are unknown here survive."""
    has_stamps = b"otelcost." in body and _ANY_OF_OURS.search(body)  # the plain search is much the faster
    if not stamps and not has_stamps:
        return body
    left = dict(stamps)
    request = ExportTraceServiceRequest.FromString(body)
    for attributes in _attribute_lists(request) if has_stamps else ():
        for at in reversed([at for at, pair in enumerate(attributes) if pair.key in _OURS]):
            del attributes[at]
    span_ids = {span_id for _, span_id in stamps}
    for of_resource in request.resource_spans:
        for of_scope in of_resource.scope_spans:
            for span in of_scope.spans:
                if (span_id := span.span_id.hex()) in span_ids:
                    _write(span, left.pop((span.trace_id.hex(), span_id), {}))
    return request.SerializeToString()


def _attribute_lists(request: ExportTraceServiceRequest) -> Iterator[MutableSequence[KeyValue]]:
    """Backends copy a resource's and a scope's attributes onto each span, and some store events and links as spans."""
    for of_resource in request.resource_spans:
        yield of_resource.resource.attributes
        for of_scope in of_resource.scope_spans:
            yield of_scope.scope.attributes
            for span in of_scope.spans:
                yield span.attributes
                yield from (each.attributes for each in span.events)
                yield from (each.attributes for each in span.links)


def _write(span: Span, stamp: Stamp) -> None:
    for key, content in stamp.items():
        value = span.attributes.add(key=key).value
        if isinstance(content, str):
            value.string_value = content
        elif isinstance(content, bool):
            value.bool_value = content
        else:
            value.double_value = content
