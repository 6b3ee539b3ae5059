"""Zipkin v2 JSON spans."""

import re

from otelcost.core.spans import NO_STATUS, Event, Keys, Span
from otelcost.formats.ids import TRACE_DIGITS
from otelcost.formats.plain import PlainCodec, Row, SpanGatherer, as_map, in_range, text
from otelcost.formats.tags import add_tagged

# Each exporter packs an event its own way: {"name": {...}}, "name":{...}, name: {...} or name|{...}|0.
_PACKED_EVENT = re.compile(r'(\{)?"?([^"{|]*)"?(?:: ?|\|)(\{.*\})(?(1)\}|(?:\|\d+)?)', re.DOTALL)
_OWN_KEYS = frozenset(("localEndpoint", "remoteEndpoint", "tags", "annotations", "duration"))
_FOREIGN_KEYS = frozenset(("attributes", "binaryAnnotations", "startTime"))  # the second is version 1's


def is_span(keys: Keys) -> bool:
    return "traceId" in keys and "id" in keys and not _OWN_KEYS.isdisjoint(keys) and _FOREIGN_KEYS.isdisjoint(keys)


def read_span(row: Row, found: SpanGatherer) -> None:
    start = int(row.get("timestamp") or 0) * 1000
    span = Span(
        row["traceId"].zfill(TRACE_DIGITS),
        text(row["id"]),
        text(row.get("parentId", "")),
        text(row.get("name")),
        in_range(start),
        in_range(start + int(row.get("duration") or 0) * 1000),
        "",
        NO_STATUS,
        (),
        row.get("annotations"),
    )
    service = (row.get("localEndpoint") or {}).get("serviceName")
    add_tagged(span, as_map(row.get("tags")), {"service.name": service} if service else None, _CODEC, found)


def _event(annotation: Row) -> Event:
    value = text(annotation.get("value"))
    if packed := _PACKED_EVENT.fullmatch(value):
        try:
            return Event(packed[2], as_map(packed[3]))
        except ValueError:  # cut off at the exporter's length limit
            return Event(packed[2], {})
    return Event(value, {})


_CODEC = PlainCodec(_event)
