"""Rows of `otel_traces` and `otel_logs`, the tables that the Collector's ClickHouse exporter writes."""

import json
import re
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any

from otelcost.core.memo import Memo
from otelcost.core.records import Record, as_batches, tells_of_a_call
from otelcost.core.spans import Event, Span, Status
from otelcost.formats.ids import SPAN_DIGITS, TRACE_DIGITS, canonical_id
from otelcost.formats.plain import (
    PlainCodec,
    Row,
    SpanGatherer,
    as_map,
    hex_id,
    in_range,
    nanoseconds,
    origin_of,
    status_of,
    text,
)

NO_ZONE = (
    "ClickHouse wrote its times with no zone, so they were taken as UTC. If the server is in another zone, calls may "
    "be on the wrong day: export again with SETTINGS date_time_output_format = 'iso', or as Parquet."
)
# All that is read. A log's body is not among them, since it may hold a prompt.
COLUMNS = frozenset(
    """Timestamp Duration TraceId SpanId ParentSpanId TraceState SpanName EventName StatusCode StatusMessage
    ServiceName ResourceAttributes ScopeName ScopeVersion SpanAttributes LogAttributes
    Events Events.Name Events.Attributes""".split()  # noqa: SIM905
)

_TIME = re.compile(r"([^.]+)(?:\.(\d{1,9})\d*(.*))?")
_STATUSES: Memo[tuple[Any, Any], Status] = Memo(lambda fields: status_of(*fields), limit=256)


def is_span(keys: Collection[str]) -> bool:
    return "SpanAttributes" in keys and "SpanId" in keys and "Timestamp" in keys


def is_log(keys: Collection[str]) -> bool:
    return "LogAttributes" in keys


def is_metric(keys: Collection[str]) -> bool:
    return "MetricName" in keys and "TimeUnix" in keys


def read_span(row: Row, found: SpanGatherer) -> None:
    start = _time(row["Timestamp"], found)
    span = Span(
        hex_id(row.get("TraceId"), TRACE_DIGITS),
        hex_id(row["SpanId"], SPAN_DIGITS),
        hex_id(row.get("ParentSpanId"), SPAN_DIGITS),
        text(row.get("SpanName")),
        start,
        in_range((start + int(row.get("Duration") or 0)) % 2**64),  # unsigned, so an end before the start wraps round
        text(row.get("TraceState")),
        _STATUSES[row.get("StatusCode"), row.get("StatusMessage")],
        (),
        _events(row),
    )
    attributes = _attributes(row["SpanAttributes"])
    found.add(span, attributes, _resource(row), _scope(row, attributes), _CODEC)


def read_log(row: Row, found: SpanGatherer) -> None:
    attributes = _attributes(row["LogAttributes"])
    if tells_of_a_call(attributes):
        record = Record(
            text(row.get("EventName")),
            _time(row["Timestamp"], found),
            canonical_id(hex_id(row.get("TraceId"), TRACE_DIGITS), TRACE_DIGITS),
            canonical_id(hex_id(row.get("SpanId"), SPAN_DIGITS), SPAN_DIGITS),
            attributes,
        )
        found.batches += as_batches([record], *origin_of(_resource(row), _scope(row, attributes)))


def _resource(row: Row) -> Row:
    if "ResourceAttributes" in row:
        return {"attributes": row["ResourceAttributes"]}
    return {"service.name": row["ServiceName"]} if row.get("ServiceName") else {}


def _scope(row: Row, attributes: Row) -> Row:
    if "ScopeName" in row:
        return {"name": row["ScopeName"], "version": row.get("ScopeVersion")}
    # The exporter's first tables had no columns for it.
    return {"name": attributes.get("otel.scope.name"), "version": attributes.get("otel.scope.version")}


def _events(row: Row) -> Any:
    """Parallel arrays, or one array of objects in a table that was made with `flatten_nested = 0`."""
    if attributes := row.get("Events.Attributes"):
        return [{"Name": name, "Attributes": held} for name, held in zip(row["Events.Name"], attributes, strict=True)]
    return row.get("Events") or ()


_CODEC = PlainCodec(lambda event: Event(text(event["Name"]), _attributes(event["Attributes"])))


def _time(value: Any, found: SpanGatherer) -> int:
    """To the nanosecond, in each `date_time_output_format`."""
    if type(value) is not str or value.isdigit() or not (parts := _TIME.fullmatch(value)):
        return nanoseconds(value)
    whole, fraction, zone = parts.groups("")
    moment, has_zone = _SECONDS[whole + zone]
    if not has_zone:
        found.notes.add(NO_ZONE)
    return in_range(moment + int(fraction.ljust(9, "0")))


def _second(written: str) -> tuple[int, bool]:
    if written.isdigit():
        return int(written) * 10**9, True
    return nanoseconds(written), datetime.fromisoformat(written).tzinfo is not None


_SECONDS: Memo[str, tuple[int, bool]] = Memo(_second, limit=1024)


def has_json_columns(value: Any) -> bool:
    """Whether this row, or these rows, keep attributes in ClickHouse's JSON type, which nests their dotted names."""
    if type(value) is not dict:
        return False
    if attributes := value.get("SpanAttributes") or value.get("LogAttributes"):
        return type(attributes) is dict and dict in map(type, attributes.values())
    return type(rows := value.get("data")) is list and any(map(has_json_columns, rows))


def parse_json_columns(record: bytes) -> Any:
    """The JSON type writes `a` and `a.b` as `{"a": 1, "a": {"b": 2}}`, and a usual parser drops the first."""
    return json.loads(record, object_pairs_hook=_keep_repeated)


def _keep_repeated(pairs: list[tuple[str, Any]]) -> Row:
    if len(fields := dict(pairs)) == len(pairs):
        return fields
    return {path: leaf for key, value in pairs for path, leaf in _dotted(key, value)}


def _attributes(cell: Any) -> Row:
    """With the dotted names that the JSON type took apart."""
    attributes = as_map(cell)
    if dict not in map(type, attributes.values()):
        return attributes
    return {path: leaf for key, value in attributes.items() for path, leaf in _dotted(key, value)}


def _dotted(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if type(value) is dict:
        for name, held in value.items():
            yield from _dotted(f"{key}.{name}", held)
    else:
        yield key, value
