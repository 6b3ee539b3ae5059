"""An OTLP/JSON request as protobuf, which is how every request is forwarded."""

import base64
import json
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otelcost.formats import otlp_json
from otelcost.formats.ids import SPAN_DIGITS, TRACE_DIGITS, canonical_id
from otelcost.live import exports
from otelcost.live.refusals import Cause, RefusedError

_REQUESTS: dict[str, type[Message]] = {
    exports.TRACES: ExportTraceServiceRequest,
    exports.LOGS: ExportLogsServiceRequest,
    exports.METRICS: ExportMetricsServiceRequest,
}
_IDS = dict.fromkeys(("traceId", "trace_id"), TRACE_DIGITS) | dict.fromkeys(
    ("spanId", "span_id", "parentSpanId", "parent_span_id"), SPAN_DIGITS
)


def as_protobuf(export: exports.Export) -> bytes:
    if not export.is_json:
        return export.body
    exports.decode(export)  # json_format would take any object for an empty request
    try:
        document = json.loads(otlp_json.repair(export.body), object_hook=_ids_in_base64)
        request = json_format.ParseDict(document, _REQUESTS[export.signal](), ignore_unknown_fields=True)
    except ValueError, TypeError, RecursionError, json_format.Error:  # their messages quote values, and so prompts
        raise RefusedError(Cause.UNDECODABLE, "a field is not valid OTLP, so the request cannot be forwarded") from None
    return request.SerializeToString()


def _ids_in_base64(fields: dict[str, Any]) -> dict[str, Any]:
    """OTLP writes ids in hex, which json_format would silently read as base64."""
    for key in fields.keys() & _IDS.keys():
        fields[key] = base64.urlsafe_b64encode(bytes.fromhex(canonical_id(fields[key], _IDS[key]))).decode()
    return fields
