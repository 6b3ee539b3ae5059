"""Why a request is refused, and how each transport says so. The code decides whether the sender tries again."""

from enum import Enum

from otelcost.ledger.losses import Times
from otelcost.live.glimpse import Glimpse

RETRY_SECONDS = 1


class Cause(Enum):
    UNDECODABLE = (400, "INVALID_ARGUMENT")
    UNAUTHENTICATED = (401, "UNAUTHENTICATED")
    FORBIDDEN = (403, "PERMISSION_DENIED")
    NOT_FOUND = (404, "NOT_FOUND")
    NOT_TRACES = (404, "UNIMPLEMENTED")
    TOO_LARGE = (413, "RESOURCE_EXHAUSTED")
    UNSUPPORTED = (415, "UNIMPLEMENTED")
    REFUSED_DOWNSTREAM = (424, "FAILED_PRECONDITION")
    UNAVAILABLE = (503, "UNAVAILABLE")

    def __init__(self, http: int, grpc: str) -> None:
        self.http = http
        self.grpc = grpc


# What the ledger says of refusals after which spans are gone. A stranger's do not count: it may not write there.
LOSSES = {
    Cause.UNDECODABLE: "not valid OTLP",
    Cause.NOT_FOUND: "sent to another path than /v1/traces",
    Cause.TOO_LARGE: "too large, or cut off",
    Cause.UNSUPPORTED: "an unsupported content type or encoding",
}


class RefusedError(Exception):
    def __init__(self, cause: Cause, message: str, retry_seconds: int = RETRY_SECONDS) -> None:
        super().__init__(message)
        self.cause = cause
        self.retry_seconds = retry_seconds if cause is Cause.UNAVAILABLE else None
        self.glimpse: Glimpse | None = None  # of the request, if its start was read
        self.times: Times | None = None  # of its spans, if it was decoded

    @property
    def may_lose_calls(self) -> bool:
        return self.glimpse is not None and self.glimpse.is_telemetry()
