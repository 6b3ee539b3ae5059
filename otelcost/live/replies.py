"""The protobuf messages that answer an export."""

from google.protobuf.any_pb2 import Any as AnyMessage
from google.rpc import code_pb2, error_details_pb2, status_pb2  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otelcost.live.exports import SIGNALS, Receipt
from otelcost.live.refusals import RefusedError

GRPC_SERVICES = {
    signal: f"opentelemetry.proto.collector.{name}.v1.{name.title()}Service"
    for signal, name in zip(SIGNALS, ("trace", "logs", "metrics"), strict=True)
}
PROTOBUF, JSON = "application/x-protobuf", "application/json"


def acceptance(receipt: Receipt) -> ExportTraceServiceResponse:
    response = ExportTraceServiceResponse()
    if receipt != Receipt():
        response.partial_success.rejected_spans = receipt.rejected
        response.partial_success.error_message = receipt.message
    return response


def status(refusal: RefusedError) -> status_pb2.Status:
    details = []
    if refusal.retry_seconds is not None:
        hint = error_details_pb2.RetryInfo()
        hint.retry_delay.seconds = refusal.retry_seconds
        details.append(packed := AnyMessage())
        packed.Pack(hint)
    message = str(refusal).encode(errors="replace").decode()
    return status_pb2.Status(code=code_pb2.Code.Value(refusal.cause.grpc), message=message, details=details)
