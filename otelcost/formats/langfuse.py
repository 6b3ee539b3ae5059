"""Langfuse's trace downloads and observation exports.

Langfuse keeps a span's own attributes in its metadata, and adds usage and cost of its own making:
it counts the text of any span that names a model, an agent's included. The span's word comes first.
"""

from typing import Any

from otelcost.core.spans import NO_STATUS, Event, Keys, Span
from otelcost.formats.plain import PlainCodec, Row, SpanGatherer, as_map, flatten, nanoseconds, parse, status_of, text

_OWN_SCOPE = "langfuse-sdk"
_OWN = "langfuse.observation."
_CALLS = ("GENERATION", "EMBEDDING")
_OWN_KEYS = frozenset(("parentObservationId", "usageDetails", "modelParameters", "level", "projectId"))
_ORIGINAL = ("attributes", "resourceAttributes", "scope")
# Langfuse moves content out of the attributes. By a mark of each vocabulary: where it was on a tool, and elsewhere.
_CONTENT = {
    "ai.operationId": (("ai.toolCall.args", "ai.toolCall.result"), ("ai.prompt", "ai.response.text")),
    "openinference.span.kind": (("input.value", "output.value"),) * 2,
    "gen_ai.operation.name": (
        ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),
        ("gen_ai.input.messages", "gen_ai.output.messages"),
    ),
}
_CODEC = PlainCodec(lambda event: Event("", {}))  # an export has no span events


def is_trace(keys: Keys) -> bool:
    return "observations" in keys and ("trace" in keys or ("id" in keys and "timestamp" in keys))


def is_observation(keys: Keys) -> bool:
    return {"id", "type", "startTime"}.issubset(keys) and not _OWN_KEYS.isdisjoint(keys) and "attributes" not in keys


def observations_of(download: Row) -> list[Any]:
    """A download lists them twice, and only the outer list has their metadata."""
    trace = download.get("trace") or download
    observations: list[Any] = download["observations"] or trace.get("observations") or []
    for each in observations:
        if type(each) is dict:
            each.update({key: trace.get(key) for key in ("userId", "sessionId") if not each.get(key)})
            each.setdefault("traceId", trace.get("id"))
    return observations


def read_observation(row: Row, found: SpanGatherer) -> None:
    metadata = _object(row.get("metadata"))
    attributes, scope = flatten(_object(metadata.get("attributes"))), _object(metadata.get("scope"))
    if not attributes or scope.get("name") == _OWN_SCOPE:
        attributes = _own_attributes(row, metadata) | attributes
    elif row["type"] in _CALLS:
        _fill_gaps(row, attributes)
    if row.get("input") or row.get("output"):
        _restore_content(row, attributes)
    if row.get("userId"):
        attributes.setdefault("user.id", row["userId"])
    if row.get("sessionId"):
        attributes.setdefault("session.id", row["sessionId"])
    start = nanoseconds(row["startTime"])
    span = Span(
        text(row.get("traceId")),
        text(row["id"]),
        text(row.get("parentObservationId")),
        text(row.get("name")),
        start,
        nanoseconds(row.get("endTime")) or start,
        "",
        status_of("error", row.get("statusMessage")) if row.get("level") == "ERROR" else NO_STATUS,
    )
    found.add(span, attributes, metadata.get("resourceAttributes"), scope, _CODEC)


def _own_attributes(row: Row, metadata: Row) -> Row:
    """What Langfuse's SDK would have written."""
    attributes = {
        _OWN + "type": row["type"].lower(),
        _OWN + "model.name": row.get("model") or row.get("providedModelName"),
        _OWN + "completion_start_time": row.get("completionStartTime"),
        **{f"{_OWN}metadata.{key}": value for key, value in metadata.items() if key not in _ORIGINAL},
    }
    if "providedUsageDetails" in row:
        attributes[_OWN + "usage_details"] = row["providedUsageDetails"]
    elif row["type"] in _CALLS:
        attributes[_OWN + "usage_details"] = row.get("usageDetails") or row.get("usage")
    attributes[_OWN + "cost_details"] = row.get("providedCostDetails")
    return {key: value for key, value in attributes.items() if value}


def _fill_gaps(row: Row, attributes: Row) -> None:
    """Langfuse may have read a call's model or usage from attributes that it did not keep."""
    names = " ".join(attributes)
    attributes.setdefault(_OWN + "type", row["type"].lower())
    if "model" not in names and row.get("model"):
        attributes[_OWN + "model.name"] = row["model"]
    if "usage" not in names and "token_count" not in names and row.get("providedUsageDetails"):
        attributes[_OWN + "usage_details"] = row["providedUsageDetails"]


def _restore_content(row: Row, attributes: Row) -> None:
    names = (_OWN + "input", _OWN + "output")
    for mark, (of_tool, of_others) in _CONTENT.items():
        if mark in attributes:
            names = of_tool if row["type"] == "TOOL" or attributes[mark] == "ai.toolCall" else of_others
            break
    for name, content in zip(names, (row.get("input"), row.get("output")), strict=True):
        if content:
            attributes.setdefault(name, content)


def _object(value: Any) -> Row:
    """Metadata is whatever the user passed, and a download writes it as JSON text."""
    if type(value) is str and value.startswith("{"):
        return as_map(parse(value))
    return value if type(value) is dict else {}
