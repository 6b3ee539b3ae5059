"""OTLP/JSON export requests."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, field

from otelcost.core.memo import Memo
from otelcost.core.spans import NO_SCOPE, Batch, Event, Pick, Resource, Scope, Span
from otelcost.formats import limits
from otelcost.formats.ids import canonicalise_ids

Time = Annotated[int, Meta(ge=0, le=2**63 - 1)]

_NOTHING = Raw(b"null")


class _Value(Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    """Decoding text at once costs little more than skipping it, and far less than coming back for it."""

    text: str | None = field(default=None, name="stringValue")
    whole: int | None = field(default=None, name="intValue")
    double: float | None = field(default=None, name="doubleValue")
    flag: bool | None = field(default=None, name="boolValue")
    array: Raw = field(default=_NOTHING, name="arrayValue")
    mapping: Raw = field(default=_NOTHING, name="kvlistValue")
    data: str | None = field(default=None, name="bytesValue")


_NO_VALUE = _Value()


class _KeyValue(Struct, gc=False):
    key: str = ""
    value: _Value = _NO_VALUE


# Fields of type None are trip wires: other spellings fail here, and go through `_respell`.
class _Span(Span, gc=False):
    trace_id: str = field(default="", name="traceId")
    span_id: str = field(default="", name="spanId")
    parent_id: str = field(default="", name="parentSpanId")
    start: Time = field(default=0, name="startTimeUnixNano")
    end: Time = field(default=0, name="endTimeUnixNano")
    trace_state: str = field(default="", name="traceState")
    attributes: list[_KeyValue] = field(default_factory=list)
    events: Raw = _NOTHING
    dropped_attributes: int = field(default=0, name="droppedAttributesCount")
    snake_1: None = field(default=None, name="span_id")
    snake_2: None = field(default=None, name="parent_span_id")
    snake_3: None = field(default=None, name="start_time_unix_nano")


class _ScopeSpans[S](Struct, gc=False):
    scope: Scope = NO_SCOPE
    library: Scope | None = field(default=None, name="instrumentationLibrary")
    spans: tuple[S, ...] = ()


class _ResourceSpans[S](Struct, rename="camel", gc=False):
    resource: Raw = _NOTHING
    scope_spans: tuple[_ScopeSpans[S], ...] = ()
    snake: None = field(default=None, name="scope_spans")
    instrumentation_library_spans: tuple[_ScopeSpans[S], ...] = ()  # before OTLP 0.15, and in Tempo's downloads
    spans: None = None
    old_snake: None = field(default=None, name="instrumentation_library_spans")


class _Request[S](Struct, rename="camel", gc=False):
    resource_spans: tuple[_ResourceSpans[S], ...] | None = None
    batches: tuple[_ResourceSpans[S], ...] | None = None  # Tempo's name for them
    snake: None = field(default=None, name="resource_spans")


class _Event(Struct):
    name: str | None = None
    attributes: Any = None


_REQUEST = msgspec.json.Decoder(_Request[_Span], strict=False)
_ENVELOPE = msgspec.json.Decoder(_Request[Raw], strict=False)
_SPAN = msgspec.json.Decoder(_Span, strict=False)
_EVENTS = msgspec.json.Decoder(list[_Event] | None)
_parse = msgspec.json.Decoder().decode

_SPELLINGS = {
    b"resource_spans": b'"resourceSpans"',
    b"scope_spans": b'"scopeSpans"',
    b"instrumentation_library_spans": b'"scopeSpans"',
    b"batches": b'"resourceSpans"',
    b"instrumentation_library": b'"scope"',
    b"trace_id": b'"traceId"',
    b"span_id": b'"spanId"',
    b"parent_span_id": b'"parentSpanId"',
    b"start_time_unix_nano": b'"startTimeUnixNano"',
    b"end_time_unix_nano": b'"endTimeUnixNano"',
    b"trace_state": b'"traceState"',
    b"dropped_attributes_count": b'"droppedAttributesCount"',
    **{b"%s_value" % kind: b'"%sValue"' % kind for kind in b"string int double bool array kvlist bytes".split()},
}
# Inside a string a quote is escaped, so this matches only real keys.
_OTHER_SPELLING = re.compile(b'"(%s)"(?=\\s*:)' % b"|".join(_SPELLINGS))


def decode_request(record: bytes | Raw, damaged: list[str]) -> list[Batch] | None:
    """The spans of one request, or None if it is JSON of another shape.

    A span that cannot be read is described in `damaged` and the others are kept.
    Raises msgspec.DecodeError if the record is not JSON.
    """
    try:
        request = _REQUEST.decode(record)
    except msgspec.ValidationError:
        try:
            request = _REQUEST.decode(record := _respell(record))
        except msgspec.ValidationError:
            if b'"resourceSpans"' not in record or bytes(record).lstrip()[:1] != b"{":
                return None
            request = _span_by_span(repair(record), damaged)
    if request.resource_spans is None and not any(map(_scopes, request.batches or ())):
        return None
    return [
        _batch(_RESOURCES[bytes(of_resource.resource)], of_scope.library or of_scope.scope, of_scope.spans)
        for of_resource in request.resource_spans or request.batches or ()
        for of_scope in _scopes(of_resource)
    ]


def decode_plain_requests(records: list[bytes]) -> list[Batch] | None:
    """Many small requests as a few batches, which is much faster. None unless every one is sound and as usual."""
    gathered: dict[tuple[bytes, Scope], list[_Span]] = defaultdict(list)
    try:
        for request in map(_REQUEST.decode, records):
            if request.resource_spans is None:
                return None
            for of_resource in request.resource_spans:
                resource = bytes(of_resource.resource)
                for of_scope in of_resource.scope_spans or of_resource.instrumentation_library_spans:
                    gathered[resource, of_scope.library or of_scope.scope] += of_scope.spans
        return [_batch(_RESOURCES[resource], scope, spans) for (resource, scope), spans in gathered.items()]
    except ValueError, RecursionError, limits.UnreadableError:
        return None


def _batch(resource: Resource, scope: Scope, spans: Sequence[_Span]) -> Batch:
    canonicalise_ids(spans)
    return Batch(resource, scope, spans, [[each.key for each in span.attributes] for span in spans], _CODEC)


def _scopes[S](of_resource: _ResourceSpans[S]) -> tuple[_ScopeSpans[S], ...]:
    return of_resource.scope_spans or of_resource.instrumentation_library_spans


def repair(record: bytes | Raw) -> bytes:
    """Rewrite what real writers produce and msgspec refuses: null fields, NaN, half a surrogate pair."""
    document = json.loads(
        bytes(record).decode(errors="replace"),
        strict=False,
        parse_constant=str,
        object_hook=lambda fields: {key: value for key, value in fields.items() if value is not None},
    )
    return json.dumps(document, ensure_ascii=False).encode(errors="replace")


def _respell(record: bytes | Raw) -> bytes:
    return _OTHER_SPELLING.sub(lambda found: _SPELLINGS[found[1]], record)


def _span_by_span(record: bytes, damaged: list[str]) -> _Request[_Span]:
    def readable(spans: Sequence[Raw]) -> Iterator[_Span]:
        for span in spans:
            try:
                try:
                    yield _SPAN.decode(span)
                except msgspec.ValidationError:
                    yield _SPAN.decode(_with_values_as_text(span))
            except (ValueError, TypeError, AttributeError) as error:
                damaged.append(f"a span is not valid OTLP and was left out: {error}")

    try:
        envelope = _ENVELOPE.decode(record)
    except msgspec.ValidationError as error:
        raise limits.UnreadableError(f"not a valid OTLP request: {error}") from None
    return _Request(
        tuple(
            _ResourceSpans(
                of_resource.resource,
                tuple(
                    _ScopeSpans(each.scope, each.library, tuple(readable(each.spans))) for each in _scopes(of_resource)
                ),
            )
            for of_resource in envelope.resource_spans or ()
        )
    )


def _with_values_as_text(encoded: Raw) -> bytes:
    """A value of the wrong type becomes text, so that the span is kept and a bad count shows as one."""
    span = _parse(encoded)
    if type(span.get("attributes")) is dict:  # as people write them by hand
        span["attributes"] = [{"key": key, "value": value} for key, value in span["attributes"].items()]
    for pair in span.get("attributes", ()):
        try:
            msgspec.convert(pair, _KeyValue, strict=False)
        except msgspec.ValidationError:
            if type(held := pair.get("value")) is not dict or held.keys().isdisjoint(("arrayValue", "kvlistValue")):
                pair["value"] = {"stringValue": str(plain_value(held))}
    return msgspec.json.encode(span)


def plain_value(value: Any) -> Any:
    """An AnyValue as a Python value. One of the wrong type is kept, so that it shows as a bad count."""
    if type(value) is not dict:
        return value
    for kind, held in value.items():
        if held is None:
            continue
        if kind in ("stringValue", "string_value"):
            return held
        try:
            if kind in ("intValue", "int_value"):
                return int(held) if type(held) is str else held
            if kind in ("doubleValue", "double_value"):
                return float(held)
            if kind in ("arrayValue", "array_value"):
                return [plain_value(each) for each in held.get("values", ())]
            if kind in ("kvlistValue", "kvlist_value"):
                return plain_attributes(held.get("values", ()))
        except ValueError, TypeError, AttributeError, KeyError, OverflowError:
            return str(held)
        return held
    return None


def plain_attributes(pairs: Any) -> dict[str, Any]:
    return {str(pair["key"]): plain_value(pair.get("value")) for pair in pairs}


def _other(value: _Value) -> Any:
    """A value that is neither text nor a whole number, or is an empty one."""
    if value.whole == 0:
        return 0
    for held in (value.double, value.flag, value.text, value.data):
        if held is not None:
            return held
    kind, encoded = ("arrayValue", value.array) if value.mapping is _NOTHING else ("kvlistValue", value.mapping)
    try:
        return plain_value({kind: _parse(encoded)})
    except ValueError, RecursionError:  # bytes that are not UTF-8, or a number out of range
        return bytes(encoded).decode(errors="replace")


def _resource(encoded: bytes) -> Resource:
    try:
        return Resource.of(plain_attributes((_parse(encoded.decode(errors="replace")) or {}).get("attributes") or ()))
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise limits.UnreadableError(f"a resource is not valid OTLP: {error!r}") from None


_RESOURCES: Memo[bytes, Resource] = Memo(_resource, limit=1024)


class _Codec:
    def values(self, span: Span, pick: Pick) -> list[Any]:
        return [(value := each.value).text or value.whole or _other(value) for each in pick(span.attributes)]

    def events(self, span: Span) -> Sequence[Event]:
        try:
            return [
                Event(each.name or "", plain_attributes(each.attributes or ()))
                for each in _EVENTS.decode(span.events) or ()
            ]
        except ValueError, TypeError, KeyError, AttributeError, RecursionError:
            return ()

    def with_events(self, spans: Sequence[Span], word: bytes) -> Sequence[Span]:
        return [span for span in spans if span.events is not _NOTHING and word in bytes(span.events)]


_CODEC = _Codec()
