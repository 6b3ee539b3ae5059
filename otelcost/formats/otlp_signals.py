"""The usage in OTLP/JSON requests of logs and of metrics. All else that they hold is passed over."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from otelcost.core import token_metrics
from otelcost.core.records import Record, as_batches, tells_of_a_call
from otelcost.core.spans import Batch, Resource, Scope
from otelcost.formats.ids import SPAN_DIGITS, TRACE_DIGITS, canonical_id
from otelcost.formats.limits import UnreadableError
from otelcost.formats.otlp_json import plain_attributes

Fields = Mapping[str, Any]

REQUEST_KEYS = frozenset(("resourceLogs", "resource_logs", "resourceMetrics", "resource_metrics"))

_WRONG_FORM = (ValueError, TypeError, AttributeError, KeyError, OverflowError)


def read_request(request: Fields) -> list[Batch]:
    batches: list[Batch] = []
    try:
        for of_resource, of_scope in _scopes(request, "logs"):
            records = [
                _record(each)
                for each in _get(of_scope, "logRecords", "log_records") or ()
                if tells_of_a_call([pair["key"] for pair in each.get("attributes") or ()])
            ]
            batches += as_batches(records, *_origin(of_resource, of_scope)) if records else ()
    except _WRONG_FORM as error:
        raise UnreadableError(
            f"not a valid OTLP logs request: a field has the wrong form ({type(error).__name__})"
        ) from None
    with suppress(*_WRONG_FORM):  # metrics are only a cross-check, so no call is lost with them
        for of_resource, of_scope in _scopes(request, "metrics"):
            for metric in of_scope.get("metrics") or ():
                if token_metrics.counts_tokens(metric.get("name") or ""):
                    batches.append(
                        token_metrics.as_batch(metric["name"], *_points(metric), *_origin(of_resource, of_scope))
                    )
    return batches


def _scopes(request: Fields, signal: str) -> Iterator[tuple[Fields, Fields]]:
    for of_resource in _get(request, f"resource{signal.title()}", f"resource_{signal}") or ():
        for of_scope in _get(of_resource, f"scope{signal.title()}", f"scope_{signal}") or ():
            yield of_resource, of_scope


def _origin(of_resource: Fields, of_scope: Fields) -> tuple[Resource, Scope]:
    resource = plain_attributes((of_resource.get("resource") or {}).get("attributes") or ())
    scope = of_scope.get("scope") or {}
    return Resource.of(resource), Scope(str(scope.get("name") or ""), str(scope.get("version") or ""))


def _points(metric: Fields) -> tuple[bool, list[token_metrics.Point]]:
    data = (
        metric.get("sum")
        or metric.get("histogram")
        or _get(metric, "exponentialHistogram", "exponential_histogram")
        or {}
    )
    temporality = _get(data, "aggregationTemporality", "aggregation_temporality")
    return temporality not in (1, "1", "AGGREGATION_TEMPORALITY_DELTA"), [
        token_metrics.Point(
            int(_get(each, "startTimeUnixNano", "start_time_unix_nano") or 0),
            int(_get(each, "timeUnixNano", "time_unix_nano") or 0),
            float(each.get("sum") or _get(each, "asInt", "as_int") or _get(each, "asDouble", "as_double") or 0),
            plain_attributes(each.get("attributes") or ()),
        )
        for each in _get(data, "dataPoints", "data_points") or ()
    ]


def _record(fields: Fields) -> Record:
    time = int(_get(fields, "timeUnixNano", "time_unix_nano") or 0)
    return Record(
        str(_get(fields, "eventName", "event_name") or ""),
        time or int(_get(fields, "observedTimeUnixNano", "observed_time_unix_nano") or 0),
        canonical_id(_get(fields, "traceId", "trace_id") or "", TRACE_DIGITS),
        canonical_id(_get(fields, "spanId", "span_id") or "", SPAN_DIGITS),
        plain_attributes(fields["attributes"]),
    )


def _get(fields: Fields, camel: str, snake: str) -> Any:
    return fields.get(camel) or fields.get(snake)
