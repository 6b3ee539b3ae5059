"""The same OTLP/JSON requests as each tool would export them. For the benchmarks, the tests and the fuzzer."""

import base64
import gzip
import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import orjson
import zstandard

from benchmarks.otlp import length_prefixed, spans_of, to_message

_STATUSES = ("UNSET", "OK", "ERROR")


class Plain(NamedTuple):
    trace: str
    id: str
    parent: str | None
    name: str
    start: int
    end: int
    code: int
    message: str
    attributes: dict
    events: list  # of (name, attributes)
    scope: dict
    resource: dict


def _value(held):
    kind, content = next(iter(held.items()), (None, None))
    if kind == "arrayValue":
        return [_value(each) for each in content.get("values", ())]
    if kind == "kvlistValue":
        return _map(content.get("values"))
    return int(content) if kind == "intValue" else content


def _map(pairs):
    return {pair["key"]: _value(pair["value"]) for pair in pairs or ()}


def plain_spans(requests):
    for request in requests:
        for of_resource in request["resourceSpans"]:
            resource = _map(of_resource.get("resource", {}).get("attributes"))
            for of_scope in of_resource["scopeSpans"]:
                for span in of_scope["spans"]:
                    status = span.get("status", {})
                    yield Plain(
                        span["traceId"],
                        span["spanId"],
                        span.get("parentSpanId") or None,
                        span["name"],
                        int(span["startTimeUnixNano"]),
                        int(span["endTimeUnixNano"]),
                        status.get("code", 0),
                        status.get("message", ""),
                        _map(span.get("attributes")),
                        [(each["name"], _map(each.get("attributes"))) for each in span.get("events", ())],
                        {key: of_scope.get("scope", {}).get(key, "") for key in ("name", "version")},
                        resource,
                    )


def _iso(nanoseconds):
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=nanoseconds // 1000)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _text(value):
    return value if isinstance(value, str) else "" if value is None else orjson.dumps(value).decode()


def _lines(values):
    return b"".join(orjson.dumps(each) + b"\n" for each in values)


def _pretty(value):
    return orjson.dumps(value, option=orjson.OPT_INDENT_2)


def _by_trace(requests):
    traces = {}
    for span in plain_spans(requests):
        traces.setdefault(span.trace, []).append(span)
    return traces


def _one_request(requests):
    return {"resourceSpans": [each for request in requests for each in request["resourceSpans"]]}


def snake_case(requests):
    """As protobuf's json_format writes with field names preserved: base64 ids and enum names too."""
    requests = orjson.loads(orjson.dumps(list(requests)))
    for span in (span for request in requests for span in spans_of(request)):
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[key] = base64.b64encode(bytes.fromhex(span[key])).decode()
        if code := span.get("status", {}).get("code"):
            span["status"]["code"] = f"STATUS_CODE_{_STATUSES[code]}"
    return re.sub(
        rb'(?<!\\)"[a-z]+[A-Z]\w*":', lambda key: re.sub(rb"([A-Z])", rb"_\1", key[0]).lower(), _lines(requests)
    )


def tempo(requests):
    def batch(each):
        scopes = [{"spans": of["spans"], "instrumentationLibrary": of.get("scope", {})} for of in each["scopeSpans"]]
        return {"resource": each.get("resource", {}), "instrumentationLibrarySpans": scopes}

    return orjson.dumps({"batches": list(map(batch, _one_request(requests)["resourceSpans"]))})


def _otel_tags(span):
    tags = {**span.attributes, "otel.scope.name": span.scope["name"], "otel.scope.version": span.scope["version"]}
    return tags | ({"otel.status_code": _STATUSES[span.code]} if span.code else {})


def jaeger(requests):
    def tags(values):
        kinds = {bool: "bool", int: "int64", float: "float64"}
        return [
            {
                "key": key,
                "type": kinds.get(type(value), "string"),
                "value": value if type(value) in kinds else _text(value),
            }
            for key, value in values.items()
        ]

    def trace(trace_id, spans):
        resources = []
        rows = []
        for span in spans:
            resources += [] if span.resource in resources else [span.resource]
            failure = {"error": True, "otel.status_description": span.message} if span.code == 2 else {}
            parents = [{"refType": "CHILD_OF", "traceID": trace_id, "spanID": span.parent}] if span.parent else []
            rows.append(
                {
                    "traceID": trace_id,
                    "spanID": span.id,
                    "operationName": span.name,
                    "references": parents,
                    "startTime": span.start // 1000,
                    "duration": span.end // 1000 - span.start // 1000,
                    "tags": tags(_otel_tags(span) | failure),
                    "logs": [{"fields": tags({"event": name, **fields})} for name, fields in span.events],
                    "processID": f"p{resources.index(span.resource)}",
                    "warnings": None,
                }
            )
        processes = {
            f"p{number}": {
                "serviceName": each.get("service.name"),
                "tags": tags({key: value for key, value in each.items() if key != "service.name"}),
            }
            for number, each in enumerate(resources)
        }
        return {"traceID": trace_id, "spans": rows, "processes": processes, "warnings": None}

    return orjson.dumps({"data": [trace(*each) for each in _by_trace(requests).items()], "errors": None})


def zipkin(requests):
    def row(span):
        tags = span.resource | _otel_tags(span) | ({"error": span.message} if span.code == 2 else {})
        return {
            "traceId": span.trace,
            "id": span.id,
            **({"parentId": span.parent} if span.parent else {}),
            "name": span.name.lower(),  # as the server stores it
            "timestamp": span.start // 1000,
            "duration": span.end // 1000 - span.start // 1000,
            "localEndpoint": {"serviceName": span.resource.get("service.name")},
            "tags": {key: _text(value) for key, value in tags.items()},
            **({"annotations": [{"value": _text(dict([each]))} for each in span.events]} if span.events else {}),
        }

    return orjson.dumps(list(map(row, plain_spans(requests))))


def to_json(span):
    """The Python SDK's `span.to_json()`, which has no scope."""
    return {
        "name": span.name,
        "context": {"trace_id": f"0x{span.trace}", "span_id": f"0x{span.id}", "trace_state": "[]"},
        "kind": "SpanKind.INTERNAL",
        "parent_id": span.parent and f"0x{span.parent}",
        "start_time": _iso(span.start),
        "end_time": _iso(span.end),
        "status": {"status_code": _STATUSES[span.code], **({"description": span.message} if span.message else {})},
        "attributes": span.attributes,
        "events": [{"name": name, "attributes": attributes} for name, attributes in span.events],
        "links": [],
        "resource": {"attributes": span.resource, "schema_url": ""},
    }


def console(requests):
    printed = ("", "", "", "step done\n", "", "", "state={'user': 'ada', 'tags': {}}\n", "")
    spans = enumerate(plain_spans(requests))
    return b"".join(printed[at % 8].encode() + _indented_by_4(to_json(span)) for at, span in spans)


def _indented_by_4(value):
    lines = _pretty(value).splitlines()
    return b"".join(b" " * (len(line) - len(line.lstrip())) + line + b"\n" for line in lines)


def javascript(span):
    return {
        "type": "span",
        "traceId": span.trace,
        "spanId": span.id,
        **({"parentSpanContext": {"traceId": span.trace, "spanId": span.parent}} if span.parent else {}),
        "name": span.name,
        "startTime": divmod(span.start, 10**9),
        "endTime": divmod(span.end, 10**9),
        "attributes": span.attributes,
        "status": {"code": span.code, "message": span.message},
        "events": [{"name": name, "attributes": attributes} for name, attributes in span.events],
        "resource": {"attributes": span.resource},
        "instrumentationScope": span.scope,
    }


def phoenix(requests):
    """Rows of a data frame: every row has every column, and counts are floats."""
    spans = list(plain_spans(requests))
    columns = list(dict.fromkeys(key for span in spans for key in span.attributes))

    def cell(value):
        return float(value) if type(value) is int else value

    return _lines(
        {
            "name": span.name,
            "span_kind": span.attributes.get("openinference.span.kind", "UNKNOWN"),
            "parent_id": span.parent,
            "start_time": _iso(span.start),
            "end_time": _iso(span.end),
            "status_code": _STATUSES[span.code],
            "status_message": span.message,
            "events": [{"name": name, "attributes": attributes} for name, attributes in span.events],
            "context.span_id": span.id,
            "context.trace_id": span.trace,
            **{f"attributes.{key}": cell(span.attributes.get(key)) for key in columns},
        }
        for span in spans
    )


def langfuse(requests):
    def row(span):
        attributes = {key: _text(value) for key, value in span.attributes.items()}
        return {
            "id": span.id,
            "traceId": span.trace,
            "startTime": _iso(span.start),
            "endTime": _iso(span.end),
            "parentObservationId": span.parent,
            "type": "GENERATION" if attributes.get("gen_ai.operation.name") == "chat" else "SPAN",
            "name": span.name,
            "level": "ERROR" if span.code == 2 else "DEFAULT",
            "statusMessage": span.message or None,
            # Langfuse makes up counts for a span that has none.
            "usageDetails": {
                side: span.attributes.get(f"gen_ai.usage.{side}_tokens", 7) for side in ("input", "output")
            },
            "providedCostDetails": {},
            "metadata": _text({"attributes": attributes, "resourceAttributes": span.resource, "scope": span.scope}),
        }

    def download(trace_id, spans):
        rows = list(map(row, spans))
        listed = [each | {"metadata": "{}"} for each in rows]
        return {"trace": {"id": trace_id, "userId": None, "observations": listed}, "observations": rows}

    return _pretty([download(*each) for each in _by_trace(requests).items()])


def clickhouse_spans(requests, as_text=True):
    """Rows of `otel_traces`, as the Collector's exporter inserts them. Its JSON-typed table keeps a value's type."""
    for of_scope, origin in _clickhouse_scopes(requests, "Spans", as_text):
        for span in of_scope.get("spans", ()):
            start, status, events = int(span["startTimeUnixNano"]), span.get("status", {}), span.get("events", ())
            yield origin | {
                "Timestamp": _clickhouse_time(start),
                "TraceId": span["traceId"],
                "SpanId": span["spanId"],
                "ParentSpanId": span.get("parentSpanId", ""),
                "TraceState": span.get("traceState", ""),
                "SpanName": span["name"],
                "SpanAttributes": _clickhouse_map(span, as_text),
                "Duration": (int(span["endTimeUnixNano"]) - start) % 2**64,
                "StatusCode": _STATUSES[status.get("code", 0)].title(),
                "StatusMessage": status.get("message", ""),
                "Events.Timestamp": [_clickhouse_time(int(each.get("timeUnixNano", start))) for each in events],
                "Events.Name": [each["name"] for each in events],
                "Events.Attributes": [_clickhouse_map(each, as_text) for each in events],
            }


def clickhouse_logs(requests, as_text=True):
    """Rows of `otel_logs`."""
    for of_scope, origin in _clickhouse_scopes(requests, "Logs", as_text):
        for record in of_scope.get("logRecords", ()):
            yield origin | {
                "Timestamp": _clickhouse_time(
                    int(record.get("timeUnixNano", 0)) or int(record.get("observedTimeUnixNano", 0))
                ),
                "TraceId": record.get("traceId", ""),
                "SpanId": record.get("spanId", ""),
                "SeverityText": record.get("severityText", ""),
                "Body": _text(_value(record.get("body", {}))),
                "LogAttributes": _clickhouse_map(record, as_text),
                "EventName": record.get("eventName", ""),
            }


def _clickhouse_scopes(requests, signal, as_text):
    for of_resource in (each for request in requests for each in request.get(f"resource{signal}", ())):
        resource = _clickhouse_map(of_resource.get("resource", {}), as_text)
        for of_scope in of_resource[f"scope{signal}"]:
            scope = {f"Scope{key.title()}": of_scope.get("scope", {}).get(key, "") for key in ("name", "version")}
            yield of_scope, {"ServiceName": resource.get("service.name", ""), "ResourceAttributes": resource, **scope}


def _clickhouse_map(holder, as_text):
    def text(value):  # Go writes a whole float with no fraction
        return _text(int(value) if type(value) is float and value.is_integer() else value)

    return {key: text(value) if as_text else value for key, value in sorted(_map(holder.get("attributes")).items())}


def _clickhouse_time(nanoseconds):
    return f"{_iso(nanoseconds)[:-1]}{nanoseconds % 1000:03}Z"


def _from_messages(write):
    return lambda requests: write([to_message(each).SerializeToString() for each in requests])


def _framed(messages, compress=bytes):
    return b"".join(length_prefixed(compress(each)) for each in messages)


# Each takes a list of protobuf messages.
PROTOBUF = {
    "OTLP protobuf request": b"".join,
    "Collector protobuf": _framed,
    "Collector protobuf, zstd messages": lambda messages: _framed(messages, zstandard.compress),
}
# Each takes a list of requests and gives the bytes of a file.
OTLP = {
    "OTLP JSON lines": _lines,
    "OTLP document": lambda requests: orjson.dumps(_one_request(requests)),
    "OTLP document, pretty": lambda requests: _pretty(_one_request(requests)),
    "OTLP array of documents": _pretty,
    "OTLP snake_case lines": snake_case,
    **{name: _from_messages(write) for name, write in PROTOBUF.items()},
    "Collector JSON, zstd messages": lambda requests: _framed(map(orjson.dumps, requests), zstandard.compress),
    "Tempo download": tempo,
}
WITH_SCOPE = {
    "Jaeger download": jaeger,
    "Zipkin v2": zipkin,
    "JavaScript span lines": lambda requests: _lines(map(javascript, plain_spans(requests))),
    "JavaScript span array": lambda requests: orjson.dumps(list(map(javascript, plain_spans(requests)))),
    "Langfuse downloads": langfuse,
    "ClickHouse rows": lambda requests: _lines(clickhouse_spans(requests)),
}
WITHOUT_SCOPE = {
    "Console output": console,
    "to_json() under a key": lambda requests: _pretty({"spans": list(map(to_json, plain_spans(requests)))}),
    "Phoenix rows": phoenix,
}
FORMATS = OTLP | WITH_SCOPE | WITHOUT_SCOPE
COMPRESSIONS = {"gzip": lambda data: gzip.compress(data, 3, mtime=0), "zstd": zstandard.compress}
