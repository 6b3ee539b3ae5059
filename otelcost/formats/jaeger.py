"""Jaeger's JSON: the traces of a download, and spans that carry their own process."""

from operator import itemgetter
from typing import Any

from otelcost.core.spans import NO_STATUS, Event, Keys, Span
from otelcost.formats.ids import SPAN_DIGITS, TRACE_DIGITS
from otelcost.formats.plain import PlainCodec, Row, SpanGatherer, in_range, text
from otelcost.formats.tags import add_tagged

_key_and_value = itemgetter("key", "value")


def is_trace(keys: Keys) -> bool:
    return "spans" in keys and "processes" in keys


def is_span(keys: Keys) -> bool:
    return "spanID" in keys and "operationName" in keys


def spans_of(trace: Row) -> list[Any]:
    """The spans of a trace, each with its process in it."""
    processes = {name: _resource(process) for name, process in (trace["processes"] or {}).items()}
    spans: list[Any] = trace["spans"] or []
    for span in spans:
        if type(span) is dict:
            span["resource"] = processes.get(span.get("processID"))
    return spans


def read_span(row: Row, found: SpanGatherer) -> None:
    trace_id = row["traceID"]
    parent = row.get("parentSpanID") or ""
    for reference in row.get("references") or ():
        # The other references are links.
        if reference.get("refType", "CHILD_OF") == "CHILD_OF" and reference.get("traceID", trace_id) == trace_id:
            parent = reference["spanID"]
            break
    start = int(row.get("startTime") or 0) * 1000
    span = Span(
        trace_id.zfill(TRACE_DIGITS),  # Jaeger drops leading zeros
        row["spanID"].zfill(SPAN_DIGITS),
        parent.zfill(SPAN_DIGITS) if parent else "",
        text(row["operationName"]),
        in_range(start),
        in_range(start + int(row.get("duration") or 0) * 1000),
        "",
        NO_STATUS,
        (),
        row.get("logs"),
    )
    add_tagged(span, _tags(row.get("tags")), row.get("resource") or _resource(row.get("process")), _CODEC, found)


def _tags(tags: Any) -> Row:
    try:
        pairs = dict(map(_key_and_value, tags or ()))
    except KeyError:  # a null value was left out
        pairs = {tag["key"]: tag.get("value") for tag in tags}
    "".join(pairs)  # raises TypeError unless every key is text
    return pairs


def _resource(process: Row | None) -> Row:
    return {"service.name": process.get("serviceName"), **_tags(process.get("tags"))} if process else {}


def _event(log: Row) -> Event:
    fields = _tags(log.get("fields"))
    return Event(text(fields.pop("event", "")), fields)


_CODEC = PlainCodec(_event)
