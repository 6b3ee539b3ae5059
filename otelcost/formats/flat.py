"""Flat span objects: the console exporter, SDK dumps in Python, JavaScript and Go, Copilot CLI, Phoenix's rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from otelcost.core.memo import Memo
from otelcost.core.spans import NO_STATUS, Event, Keys, Span, Status
from otelcost.formats.ids import SPAN_DIGITS, TRACE_DIGITS
from otelcost.formats.plain import (
    PlainCodec,
    Row,
    SpanGatherer,
    as_map,
    flatten,
    hex_id,
    in_range,
    nanoseconds,
    status_of,
    text,
    unit_of,
)


class _Fields(NamedTuple):
    """The spellings of each field, best first, in lower case and without underscores."""

    context: Any = "context spancontext"  # holds the two ids and the trace state
    trace_id: Any = "traceid context.traceid trace.traceid"
    span_id: Any = "spanid context.spanid trace.spanid id"
    parent: Any = "parentspanid parentid trace.parentid parentspancontext parent"
    trace_state: Any = "tracestate context.tracestate"
    name: Any = "name spanname operationname"
    start: Any = "starttimeunixnano starttimens starttime starttimestamp startedat start timestamp"
    end: Any = "endtimeunixnano endtimens endtime endtimestamp endedat end"
    duration: Any = "duration durationnano durationnanos durationns"
    milliseconds: Any = "durationms"
    status: Any = "status statuscode status.code"
    message: Any = "statusmessage status.message"
    attributes: Any = "attributes spanattributes attrs"
    events: Any = "events spanevents"
    resource: Any = "resource resourceattributes"
    scope: Any = "scope instrumentationscope instrumentationlibrary scopename library.name"
    kind: Any = "spankind"  # Phoenix moves `openinference.span.kind` here
    children: Any = "children childspans spans"


_COLUMN = "attributes."
_OPENINFERENCE_KINDS = ("LLM", "EMBEDDING", "TOOL", "AGENT", "CHAIN", "RETRIEVER", "RERANKER", "GUARDRAIL")
_EMPTY_CELLS = (None, "NaN")


def _locate(keys: Keys) -> _Fields:
    """The key that stands for each field, or None."""
    spelt = {key.lower().replace("_", ""): key for key in keys}
    return _Fields(*(next((spelt[each] for each in names.split() if each in spelt), None) for names in _Fields()))


_LOCATED: Memo[Keys, _Fields] = Memo(_locate, limit=1024)


def reader(keys: Keys) -> Callable[[Row, SpanGatherer], None] | None:
    """The function that reads objects with these keys, if they are spans."""
    at = _LOCATED[keys]
    columns = [(key, key.removeprefix(_COLUMN)) for key in keys if key.startswith(_COLUMN)]
    has_id = at.context or at.span_id not in (None, "id")
    if "spans" in keys and at.span_id in (None, "id"):  # a trace may have an id, a name and times too
        return None
    if at.attributes or columns:
        is_span = has_id or (at.name and (at.start or at.trace_id))
    else:
        is_span = has_id and at.name and (at.end or at.duration or at.milliseconds or at.parent)
        # Nothing says where the attributes are, so no field that might hold usage is passed over.
        columns = [(key, key) for key in keys if key not in at]
    return partial(_read, at, columns) if is_span else None


def rows_of(frame: Row) -> list[Row]:
    """pandas writes a data frame column by column, unless it is asked for records."""
    columns = {name: cells for name, cells in frame.items() if type(cells) is dict}
    return [{name: cells.get(index) for name, cells in columns.items()} for index in frame["context.span_id"]]


def _read(at: _Fields, columns: list[tuple[str, str]], row: Row, found: SpanGatherer) -> None:
    (context, trace_id, span_id, parent, state, name, start, end, duration, milliseconds, status, message,
     attributes, events, resource, scope, kind, children) = map(row.get, at)  # fmt: skip
    if type(context) is dict:
        inner = _LOCATED[tuple(context)]
        trace_id, span_id = context.get(inner.trace_id, trace_id), context.get(inner.span_id, span_id)
        state = context.get(inner.trace_state, state)
    if type(parent) is dict:
        parent = parent.get(_LOCATED[tuple(parent)].span_id)
    began = nanoseconds(start)
    span = Span(
        hex_id(trace_id, TRACE_DIGITS),
        hex_id(span_id, SPAN_DIGITS),
        "" if parent in _EMPTY_CELLS else hex_id(parent, SPAN_DIGITS),
        text(name),
        began,
        nanoseconds(end)
        if end
        else in_range(began + (_length(duration, start) or int(float(milliseconds or 0) * 10**6))),
        _trace_state(state) if state and state != "[]" else "",
        _status(status, message) if status else NO_STATUS,
        (),
        events,
    )
    attributes = as_map(attributes)
    if columns:
        attributes |= {name: cell for key, name in columns if (cell := row[key]) is not None and cell != "NaN"}
    attributes = flatten(attributes)
    if kind and kind in _OPENINFERENCE_KINDS:
        attributes.setdefault("openinference.span.kind", kind)
    found.add(span, attributes, resource, scope, _CODEC)
    if type(children) is list:
        _read_children(children, span, found)


def _read_children(children: list[Any], parent: Span, found: SpanGatherer) -> None:
    for child in children:
        if type(child) is dict:  # else only its id
            at = _LOCATED[tuple(child)]
            inherited = {} if at.parent else {"parent_span_id": parent.span_id}
            child = child | inherited | ({} if at.trace_id else {"trace_id": parent.trace_id})
            if not (read := reader(tuple(child))):
                raise ValueError("one of its children is no span")
            read(child, found)


def _length(duration: Any, start: Any) -> int:
    """A duration is in the unit of a start that is a number, and otherwise in nanoseconds."""
    if type(duration) is list:
        return nanoseconds(duration)
    return int(float(duration or 0) * (unit_of(start) if type(start) in (int, float) else 1))


def _status(status: Any, message: Any) -> Status:
    if type(status) is not dict:
        return _STATUSES["code", "message", status, message]
    return _STATUSES[(*status, *status.values())]


def _read_status(keys_and_values: tuple[Any, ...]) -> Status:
    half = len(keys_and_values) // 2
    fields = dict(zip((key.lower() for key in keys_and_values[:half]), keys_and_values[half:], strict=True))
    code = fields.get("code") or fields.get("status_code") or fields.get("statuscode")
    return status_of(code, fields.get("message") or fields.get("description"))


_STATUSES: Memo[tuple[Any, ...], Status] = Memo(_read_status, limit=256)


def _trace_state(state: Any) -> str:
    """The header itself, Python's `['{key=ot, value=th:8}']`, or a map of the entries."""
    if type(state) is dict:
        entries = state.get("entries", state)
        return f"ot={entries['ot']}" if type(entries) is dict and "ot" in entries else ""
    if type(state) is not str:
        return ""
    before, mark, after = state.partition("{key=ot, value=")
    return "ot=" + after.partition("}")[0] if mark else before


def _event(event: Row) -> Event:
    at = _LOCATED[tuple(event)]
    return Event(text(event.get(at.name or "event_name")), as_map(event.get(at.attributes)))


_CODEC = PlainCodec(_event)
