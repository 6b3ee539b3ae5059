"""Find the spans in a JSON value. Objects are told apart by their keys, and wrapping objects are looked into."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import msgspec

from otelcost.core.memo import Memo
from otelcost.core.spans import Keys
from otelcost.formats import clickhouse, flat, jaeger, langfuse, otlp_json, otlp_signals, zipkin
from otelcost.formats.limits import NotATraceError, UnreadableError
from otelcost.formats.plain import MALFORMED, Row, SpanGatherer
from otelcost.formats.strangers import are_exported_calls

ACCEPTED = (
    "otelcost reads OTLP (JSON, JSON lines or protobuf), downloads from Jaeger, Tempo and Langfuse, Zipkin v2, "
    "the Python console exporter's output, and, as JSON or Parquet, ClickHouse's rows and spans with ids and attributes"
)

_REQUESTS = frozenset(("resourceSpans", "resource_spans", "batches"))
_OTHER_SIGNALS = frozenset(
    """resourceProfiles scopeMetrics dataPoints
    severityNumber severity_number severityText severity_text observedTimeUnixNano hrTimeObserved""".split()  # noqa: SIM905
)
_DATADOG = ({"resource_name", "service"}, {"meta", "metrics"}, {"meta", "resource", "service"})
_PART_OF_A_SEARCH = "this Tempo search lists fewer spans than it matched: download the traces, or raise `spss`"
_MOST_WRAPPERS = 6


class Shape(NamedTuple):
    read: Callable[[Row, SpanGatherer], None]
    is_span: bool = False
    holds: str = "a trace"  # if no span


def read_value(value: Any, found: SpanGatherer, depth: int = 0) -> bool:
    """Add the spans that it holds to `found`. False if it is not telemetry."""
    if type(value) is list:
        return _read_items(value, found, depth)
    if type(value) is not dict:
        return False
    if shape := SHAPES[tuple(value)]:
        if type(value.get("context.span_id")) is dict and (rows := flat.rows_of(value)):
            return _read_items(rows, found, depth)
        try:
            shape.read(value, found)
        except MALFORMED as error:
            found.damaged.append(_malformed(value, shape, error))
        except NotATraceError:
            return False
        except UnreadableError as error:
            found.damaged.append(str(error))
        return True
    # otelcost's own output names spans too.
    if depth >= _MOST_WRAPPERS or str(value.get("schema")).startswith("otelcost."):
        return False
    held = [read_value(each, found, depth + 1) for each in value.values() if each]
    if value.get("errors") and "data" in value and any(held):
        found.damaged.append(f"the server reported errors in this download: {value['errors']!r:.200}")
    return any(held) or value.get("spans") == []


def _malformed(row: Row, shape: Shape, error: Exception) -> str:
    name = row.get("name") or row.get("operationName") or row.get("SpanName")
    what = f"the span {name!r:.80}" if name else "a span" if shape.is_span else shape.holds
    cause = f"it has no {error}" if isinstance(error, KeyError) else f"a field has the wrong form ({error!s:.120})"
    return f"{what} was left out, because {cause}: repair or remove it"


def _read_items(items: list[Any], found: SpanGatherer, depth: int) -> bool:
    if depth >= _MOST_WRAPPERS:
        return False
    strangers = [item for item in items if not read_value(item, found, depth + 1) and item not in ({}, [])]
    if len(strangers) == len(items):
        return False
    # Among spans, an item that is none may be one that was damaged.
    found.damaged += [f"an item among the spans is no span and was left out: found {describe(it)}" for it in strangers]
    return True


def describe(value: Any) -> str:
    if isinstance(value, list) and value:
        return f"an array that starts with {describe(value[0]) if isinstance(value[0], dict) else 'no object'}"
    if isinstance(value, dict):
        return f"an object with the keys {', '.join(list(value)[:5]):.100}"
    return "a bare value"


def _read_request(request: Row, found: SpanGatherer) -> None:
    if (batches := otlp_json.decode_request(msgspec.json.encode(request), found.damaged)) is not None:
        found.batches += batches + otlp_signals.read_request(request)
    elif "batches" in request:  # many things come in batches
        raise NotATraceError


def _read_usage(request: Row, found: SpanGatherer) -> None:
    found.batches += otlp_signals.read_request(request)


def _members(spans_of: Callable[[Row], list[Any]]) -> Shape:
    def read(trace: Row, found: SpanGatherer) -> None:
        if (spans := spans_of(trace)) and not _read_items(spans, found, 0):
            raise ValueError(f"its spans are {describe(spans)}")

    return Shape(read)


def _read_search_result(span_set: Row, found: SpanGatherer) -> None:
    """Tempo lists three spans of each trace, unless it is asked for more."""
    _read_items(span_set["spans"], found, 0)
    if int(span_set["matched"]) > len(span_set["spans"]) and _PART_OF_A_SEARCH not in found.damaged:
        found.damaged.append(_PART_OF_A_SEARCH)


def _read_query_result(result: Row, found: SpanGatherer) -> None:
    """ClickHouse's `FORMAT JSON`. It names its columns even when it has no rows."""
    meta = result["meta"] if type(result["meta"]) is list else []
    columns = [str(each.get("name")) for each in meta if type(each) is dict]
    is_table = clickhouse.is_span(columns) or clickhouse.is_log(columns)
    if not read_value(result["data"], found, 1) and (result["data"] or not is_table):
        raise NotATraceError
    if failure := result.get("exception"):
        found.damaged.append(f"the query failed before its last row ({failure!s:.200}): run it again")


def _foreign(keys: set[str]) -> str | None:
    if {"run_type", "id"} <= keys:
        return "LangSmith's runs are not read: set LANGSMITH_OTEL_ENABLED=true, and save what it sends over OTLP"
    if "span_id" in keys and "attributes" not in keys and any(marks <= keys for marks in _DATADOG):
        return "Datadog's spans are not read: have the Collector that feeds Datadog write an OTLP file too"
    return None


def _refuse(why: str, _: Row, found: SpanGatherer) -> None:
    found.damaged += [] if why in found.damaged else [why]


def _read_other_signal(record: Row, found: SpanGatherer) -> None:
    """Profiles, and metrics and log records in other forms than OTLP's."""


def _shape(keys: Keys) -> Shape | None:
    if not _REQUESTS.isdisjoint(keys):
        return Shape(_read_request)
    if not otlp_signals.REQUEST_KEYS.isdisjoint(keys):
        return Shape(_read_usage)
    if are_exported_calls(keys):
        return None
    if clickhouse.is_span(keys):
        return Shape(clickhouse.read_span, is_span=True)
    if clickhouse.is_log(keys):
        return Shape(clickhouse.read_log, holds="a log record")
    if keys[:3] == ("meta", "data", "rows"):
        return Shape(_read_query_result)
    if not _OTHER_SIGNALS.isdisjoint(keys) or clickhouse.is_metric(keys) or ("body" in keys and "name" not in keys):
        return Shape(_read_other_signal)
    if foreign := _foreign(set(keys)):
        return Shape(partial(_refuse, foreign))
    if "matched" in keys and "spans" in keys:
        return Shape(_read_search_result)
    if jaeger.is_trace(keys):
        return _members(jaeger.spans_of)
    if langfuse.is_trace(keys):
        return _members(langfuse.observations_of)
    for is_span, read in (
        (jaeger.is_span, jaeger.read_span),
        (langfuse.is_observation, langfuse.read_observation),
        (zipkin.is_span, zipkin.read_span),
    ):
        if is_span(keys):
            return Shape(read, is_span=True)
    read_flat = flat.reader(keys)
    return Shape(read_flat, is_span=True) if read_flat else None


SHAPES: Memo[Keys, Shape | None] = Memo(_shape, limit=1024)


def is_span(value: Any) -> bool:
    return isinstance(value, dict) and bool((shape := SHAPES[tuple(value)]) and shape.is_span)
