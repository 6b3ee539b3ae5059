"""The records of an OTLP logs request that hold usage. The others are passed over."""

from collections.abc import Mapping
from typing import Any

from otelcost.core.records import Record, as_batches, tells_of_a_call
from otelcost.core.spans import Batch, Resource, Scope
from otelcost.formats.ids import SPAN_DIGITS, TRACE_DIGITS, canonical_id
from otelcost.formats.limits import UnreadableError
from otelcost.formats.otlp_json import plain_attributes

REQUEST_KEYS = frozenset(("resourceLogs", "resource_logs"))


def read_request(request: Mapping[str, Any]) -> list[Batch]:
    batches = []
    try:
        for of_resource in _get(request, "resourceLogs", "resource_logs") or ():
            for of_scope in _get(of_resource, "scopeLogs", "scope_logs") or ():
                records = [
                    _record(each)
                    for each in _get(of_scope, "logRecords", "log_records") or ()
                    if tells_of_a_call([pair["key"] for pair in each.get("attributes") or ()])
                ]
                if records:
                    resource = plain_attributes((of_resource.get("resource") or {}).get("attributes") or ())
                    scope = of_scope.get("scope") or {}
                    named = Scope(str(scope.get("name") or ""), str(scope.get("version") or ""))
                    batches += as_batches(records, Resource.of(resource), named)
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise UnreadableError(
            f"not a valid OTLP logs request: a field has the wrong form ({type(error).__name__})"
        ) from None
    return batches


def _record(fields: Mapping[str, Any]) -> Record:
    time = int(_get(fields, "timeUnixNano", "time_unix_nano") or 0)
    return Record(
        str(_get(fields, "eventName", "event_name") or ""),
        time or int(_get(fields, "observedTimeUnixNano", "observed_time_unix_nano") or 0),
        canonical_id(_get(fields, "traceId", "trace_id") or "", TRACE_DIGITS),
        canonical_id(_get(fields, "spanId", "span_id") or "", SPAN_DIGITS),
        plain_attributes(fields["attributes"]),
    )


def _get(fields: Mapping[str, Any], camel: str, snake: str) -> Any:
    return fields.get(camel) or fields.get(snake)
