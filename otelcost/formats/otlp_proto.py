"""OTLP protobuf export requests, read through a view that is faster than the generated classes.

The view declares a span's `repeated KeyValue` as one message with repeated keys and repeated values.
Protobuf merges the occurrences of a singular message, so the parser builds both lists by itself.
"""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData, ResourceLogs
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA, MetricsData, ResourceMetrics
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from otelcost.core import token_metrics
from otelcost.core.memo import Memo
from otelcost.core.records import WORD, Record, as_batches, tells_of_a_call
from otelcost.core.spans import NO_STATUS, Batch, Event, Pick, Resource, Scope, Span, Status
from otelcost.formats.limits import UnreadableError

_SHORT_VALUE = 30  # response ids, which never repeat, are longer
_TEXT = 0x0A  # the tag of AnyValue.string_value
_SPANS_PER_PART = 512
_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
_VIEW = {
    "Attributes": {"key": (1, "string[]"), "value": (2, "bytes[]")},
    "Span": {
        "trace_id": (1, "bytes"),
        "span_id": (2, "bytes"),
        "trace_state": (3, "string"),
        "parent_id": (4, "bytes"),
        "name": (5, "string"),
        "kind": (6, "int32"),
        "start": (7, "fixed64"),
        "end": (8, "fixed64"),
        "attributes": (9, "Attributes"),
        "dropped_attributes": (10, "uint32"),
        "events": (11, "bytes[]"),
        "status": (15, "bytes"),
        "flags": (16, "fixed32"),
    },
    "Scope": {"name": (1, "string"), "version": (2, "string")},
    "ScopeSpans": {"scope": (1, "Scope"), "spans": (2, "Span[]")},
    "ResourceSpans": {"resource": (1, "bytes"), "scope_spans": (2, "ScopeSpans[]"), "old": (1000, "ScopeSpans[]")},
    "Request": {"resource_spans": (1, "ResourceSpans[]")},
    # For splitting a request without reading its spans.
    "ScopeOutline": {"scope": (1, "bytes"), "spans": (2, "bytes[]")},
    "ResourceOutline": {
        "resource": (1, "bytes"),
        "scope_spans": (2, "ScopeOutline[]"),
        "old": (1000, "ScopeOutline[]"),
    },
    "Outline": {"resource_spans": (1, "ResourceOutline[]")},
}


def _classes(*names: str) -> list[Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="view.proto", package="view", syntax="proto3")
    for name, fields in _VIEW.items():
        message = file.message_type.add(name=name)
        for field_name, (number, declared) in fields.items():
            kind = declared.removesuffix("[]")
            message.field.add(
                name=field_name,
                number=number,
                label=field.LABEL_OPTIONAL if kind == declared else field.LABEL_REPEATED,
                type=field.TYPE_MESSAGE if kind in _VIEW else getattr(field, f"TYPE_{kind.upper()}"),
                type_name=f".view.{kind}" if kind in _VIEW else None,
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(f"view.{name}")) for name in names]


_Request, _Outline = _classes("Request", "Outline")


class _MisalignedError(Exception):
    """An attribute lacks its key or its value, so the view's two lists do not line up."""


def decode_request(message: bytes) -> list[Batch]:
    """The spans of one request, in their order. A request of logs or metrics gives its usage."""
    try:
        try:
            batches = _batches(_Request.FromString(message))
        except _MisalignedError:
            batches = _batches(_Request.FromString(_with_whole_attributes(message)))
    except DecodeError:
        if (other := _another_signal(message)) is not None:
            return other
        raise UnreadableError("not a valid OTLP protobuf message: it is corrupt or cut off") from None
    has_times = any(span.start for batch in batches for span in batch.spans[:1])
    return batches if has_times or (other := _another_signal(message)) is None else other


def split_request(message: bytes) -> Iterator[bytes]:
    """A large request as small ones that hold the same spans. One that is damaged stays whole."""
    try:
        outline = _Outline.FromString(message)
    except DecodeError:
        yield message
        return
    yield b""  # a request with no spans is still a request
    for of_resource in outline.resource_spans:
        for of_scope in of_resource.scope_spans or of_resource.old:
            for at in range(0, len(of_scope.spans), _SPANS_PER_PART):
                spans = {"scope": of_scope.scope, "spans": of_scope.spans[at : at + _SPANS_PER_PART]}
                part = _Outline(resource_spans=[{"resource": of_resource.resource, "scope_spans": [spans]}])
                yield part.SerializeToString()


def _batches(request: Any) -> list[Batch]:
    batches = []
    for of_resource in request.resource_spans:
        resource = _RESOURCES[of_resource.resource]
        for of_scope in of_resource.scope_spans or of_resource.old:
            spans, keys = [], []
            for span in of_scope.spans[:]:  # a slice is made in one call, where iterating makes one for each
                attributes = span.attributes
                names, values = attributes.key[:], attributes.value
                if len(names) != len(values):
                    raise _MisalignedError
                keys.append(names)
                spans.append(
                    Span(
                        "" if (trace_id := span.trace_id) == _NO_TRACE else trace_id.hex(),
                        "" if (span_id := span.span_id) == _NO_SPAN else span_id.hex(),
                        "" if (parent_id := span.parent_id) == _NO_SPAN else parent_id.hex(),
                        span.name,
                        span.start,
                        span.end,
                        span.trace_state,
                        _STATUSES[span.status],
                        values,
                        span.events,
                        span.dropped_attributes,
                        span.kind,
                        span.flags,
                    )
                )
            batches.append(Batch(resource, Scope(of_scope.scope.name, of_scope.scope.version), spans, keys, _CODEC))
    return batches


def _with_whole_attributes(message: bytes) -> bytes:
    data = trace_pb2.TracesData.FromString(message)
    for of_resource in data.resource_spans:
        for of_scope in of_resource.scope_spans:
            for span in of_scope.spans:
                for pair in span.attributes:
                    pair.key = pair.key or "(no key)"
                    pair.value.SetInParent()
    whole = data.SerializeToString()
    if whole == message:  # the fault is somewhere that the generated classes do not see
        raise DecodeError
    return whole


def _another_signal(message: bytes) -> list[Batch] | None:
    """Protobuf records do not name their signal, and the three share their envelope."""
    try:
        resources = MetricsData.FromString(message).resource_metrics
        metrics = [each for resource in resources for scope in resource.scope_metrics for each in scope.metrics]
        if metrics and all(each.name and each.WhichOneof("data") for each in metrics):
            return _token_metrics(resources)
    except DecodeError:
        pass
    try:
        logged = LogsData.FromString(message).resource_logs
    except DecodeError:
        return None
    logs = [each for resource in logged for scope in resource.scope_logs for each in scope.log_records]
    return (
        _usage_in(logged)
        if logs and all(each.time_unix_nano or each.observed_time_unix_nano for each in logs)
        else None
    )


def decode_logs(message: bytes) -> list[Batch]:
    try:
        return _usage_in(LogsData.FromString(message).resource_logs)
    except DecodeError:
        raise UnreadableError("not a valid OTLP protobuf message: it is corrupt or cut off") from None


def decode_metrics(message: bytes) -> list[Batch]:
    """They are only a cross-check, so no call is lost with a message that is damaged."""
    try:
        return _token_metrics(MetricsData.FromString(message).resource_metrics) if WORD in message else []
    except DecodeError:
        return []


def _token_metrics(measured: Sequence[ResourceMetrics]) -> list[Batch]:
    batches = []
    for of_resource in measured:
        for of_scope in of_resource.scope_metrics:
            for metric in of_scope.metrics:
                kind = metric.WhichOneof("data")
                if kind in ("sum", "histogram", "exponential_histogram") and token_metrics.counts_tokens(metric.name):
                    data = getattr(metric, kind)
                    points = [
                        token_metrics.Point(
                            each.start_time_unix_nano,
                            each.time_unix_nano,
                            float((each.as_int or each.as_double) if kind == "sum" else each.sum),
                            _mapping(each.attributes),
                        )
                        for each in data.data_points
                    ]
                    is_cumulative = data.aggregation_temporality != AGGREGATION_TEMPORALITY_DELTA
                    origin = Resource.of(_mapping(of_resource.resource.attributes)), Scope(of_scope.scope.name)
                    batches.append(token_metrics.as_batch(metric.name, is_cumulative, points, *origin))
    return batches


def _usage_in(logged: Sequence[ResourceLogs]) -> list[Batch]:
    batches = []
    for of_resource in logged:
        resource = Resource.of(_mapping(of_resource.resource.attributes))
        for of_scope in of_resource.scope_logs:
            records = [
                Record(
                    each.event_name,
                    each.time_unix_nano or each.observed_time_unix_nano,
                    each.trace_id.hex() if any(each.trace_id) else "",
                    each.span_id.hex() if any(each.span_id) else "",
                    _mapping(each.attributes),
                )
                for each in of_scope.log_records
                if tells_of_a_call([pair.key for pair in each.attributes])
            ]
            batches += as_batches(records, resource, Scope(of_scope.scope.name, of_scope.scope.version))
    return batches


def _plain(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_plain(each) for each in value.array_value.values]
    if kind == "kvlist_value":
        return _mapping(value.kvlist_value.values)
    if kind == "bytes_value":
        return base64.b64encode(value.bytes_value).decode()  # as OTLP/JSON spells it
    return getattr(value, kind) if kind else None


def _mapping(pairs: Sequence[KeyValue]) -> dict[str, Any]:
    return {pair.key: _plain(pair.value) for pair in pairs}


def _value(encoded: bytes) -> Any:
    if len(encoded) < _SHORT_VALUE:
        return _VALUES[encoded]
    if encoded[0] == _TEXT and encoded[1] < 128:  # then its length takes one byte
        return encoded[2:].decode(errors="replace")
    return _parse_value(encoded)


def _parse_value(encoded: bytes) -> Any:
    try:
        parsed = AnyValue.FromString(encoded)
        return parsed.int_value or _plain(parsed)
    except DecodeError:  # kept as text, so that it shows as a bad count
        return encoded.decode(errors="replace")


def _status(encoded: bytes) -> Status:
    status = trace_pb2.Status.FromString(encoded)
    return Status(status.code, status.message) if encoded else NO_STATUS


_RESOURCES: Memo[bytes, Resource] = Memo(
    lambda encoded: Resource.of(_mapping(resource_pb2.Resource.FromString(encoded).attributes)), limit=1024
)
_STATUSES: Memo[bytes, Status] = Memo(_status, limit=256)
_VALUES: Memo[bytes, Any] = Memo(_parse_value, limit=1 << 16)
_known = _VALUES.get


class _Codec:
    def values(self, span: Span, pick: Pick) -> list[Any]:
        return [_known(each) or _value(each) for each in pick(span.attributes)]

    def events(self, span: Span) -> Sequence[Event]:
        try:
            events = [trace_pb2.Span.Event.FromString(each) for each in span.events]
        except DecodeError:
            return ()
        return [Event(each.name, _mapping(each.attributes)) for each in events]

    def with_events(self, spans: Sequence[Span], word: bytes) -> Sequence[Span]:
        return [span for span in spans if span.events and word in b"".join(span.events)]


_CODEC = _Codec()
