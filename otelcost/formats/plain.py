"""What the formats that are read as plain JSON values share: times, ids, attribute maps, and batching."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from otelcost.core.memo import Memo
from otelcost.core.spans import STATUS_ERROR, Batch, Event, Keys, Pick, Resource, Scope, Span, Status
from otelcost.formats.ids import canonicalise_ids
from otelcost.formats.otlp_json import plain_value

Row = dict[str, Any]

# What reading a value of the wrong type raises.
MALFORMED = (ValueError, TypeError, AttributeError, LookupError, OverflowError)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = 2**63 - 1
# Their values are documents, where the other nested objects are namespaces.
_DOCUMENTS = frozenset(
    """args arguments cost_details invocation_parameters json_schema parameters providerMetadata raw request_data
    response_data result spanInputs spanOutputs tokenUsage tool_arguments tool_input usage_details usage_object
    value final_result""".split()  # noqa: SIM905
)
_NAMESPACE_ENDS = (".usage", ".token_count", "put_messages", "_details", ".cost")

parse = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


class PlainCodec:
    """For spans with decoded attributes. Events stay as the format wrote them, since few are ever read."""

    def __init__(self, read_event: Callable[[Row], Event]) -> None:
        self._read_event = read_event

    def values(self, span: Span, pick: Pick) -> list[Any]:
        return list(pick(span.attributes))

    def events(self, span: Span) -> Sequence[Event]:
        try:
            return [self._read_event(each) for each in span.events or ()]
        except (*MALFORMED, RecursionError):
            return ()

    def with_events(self, spans: Sequence[Span], word: bytes) -> Sequence[Span]:
        return [span for span in spans if span.events]


class SpanGatherer:
    """The spans read so far, batched by resource and scope, and what could not be read."""

    __slots__ = ("_open", "batches", "damaged", "notes", "size")

    def __init__(self, damaged: list[str], notes: set[str] | None = None) -> None:
        self.damaged = damaged
        self.notes = set() if notes is None else notes  # what was assumed in order to read them
        self.batches: list[Batch] = []
        self.size = 0
        self._open: dict[tuple[bytes, PlainCodec], tuple[list[Span], list[Keys]]] = {}

    def add(self, span: Span, attributes: Row, resource: Any, scope: Any, codec: PlainCodec) -> None:
        """`resource` and `scope` are as the file has them, in any of their forms."""
        origin = _encode((resource, scope))
        if (batch := self._open.get((origin, codec))) is None:
            resource, scope = _ORIGINS[origin]
            batch = self._open[origin, codec] = ([], [])
            self.batches.append(Batch(resource, scope, batch[0], batch[1], codec))
        span.attributes = tuple(attributes.values())
        batch[0].append(span)
        batch[1].append(tuple(attributes))
        self.size += 1

    def take(self) -> list[Batch]:
        for spans, _ in self._open.values():
            canonicalise_ids(spans)
        batches, self.batches, self._open, self.size = self.batches, [], {}, 0
        return batches


def _origin(encoded: bytes) -> tuple[Resource, Scope]:
    resource, scope = parse(encoded)
    if isinstance(resource, dict):
        holders = ("attributes", "_attributes", "_rawAttributes")  # the last two are the JavaScript SDK's
        resource = next((resource[key] for key in holders if key in resource), resource)
    named = {key.lower(): value for key, value in scope.items()} if isinstance(scope, dict) else {"name": scope}
    return Resource.of(flatten(as_map(resource))), Scope(text(named.get("name")), text(named.get("version")))


_ORIGINS: Memo[bytes, tuple[Resource, Scope]] = Memo(_origin, limit=1024)


def origin_of(resource: Any, scope: Any) -> tuple[Resource, Scope]:
    return _ORIGINS[_encode((resource, scope))]


def text(value: Any) -> str:
    if type(value) is str:
        return value
    if isinstance(value, dict | list):
        raise TypeError(f"{value!r:.40} stands where text belongs")
    return "" if value is None else str(value)


def hex_id(value: Any, digits: int) -> str:
    """Some dumps write an id as the integer that the SDK holds."""
    if type(value) is str:
        return value.removeprefix("0x")
    return f"{value:0{digits}x}" if type(value) is int else text(value)


def nanoseconds(value: Any) -> int:
    """A moment: ISO text, JavaScript's [seconds, nanoseconds], or a number whose size gives its unit."""
    kind = type(value)
    if kind is int or kind is float:
        moment = value if value > 10**17 else value * unit_of(value)
    elif kind is list:
        moment = int(value[0]) * 10**9 + int(value[1])
    elif not value:
        return 0
    elif "-" in value:
        stamp = datetime.fromisoformat(value)
        since = (stamp if stamp.tzinfo else stamp.replace(tzinfo=UTC)) - _EPOCH
        moment = (since.days * 86400 + since.seconds) * 10**9 + since.microseconds * 1000
    else:
        return nanoseconds(int(value) if value.isdigit() else float(value))
    return in_range(int(moment))


def in_range(moment: int) -> int:
    if 0 <= moment <= _LATEST:
        return moment
    raise ValueError("a time is before 1970 or after 2262")


def unit_of(moment: float) -> int:
    """In nanoseconds. Between 1973 and 5138, no two units give a moment the same number of digits."""
    return 1 if moment > 10**17 else 10**3 if moment > 10**14 else 10**6 if moment > 10**11 else 10**9


def status_of(code: Any, message: Any) -> Status:
    """From any spelling of the code: 2, `error`, `StatusCode.ERROR`, `STATUS_CODE_ERROR`."""
    name = str(code).lower().removesuffix(".0")
    if name == "2" or name.endswith("error"):
        return Status(STATUS_ERROR, text(message))
    return Status(1 if name == "1" or name.endswith("ok") else 0)


def as_map(attributes: Any) -> Row:
    """Attributes as a map, as a list of keys with typed or plain values, or as JSON text of either."""
    if type(attributes) is dict:
        return attributes
    if not attributes:
        return {}
    if type(attributes) is str:
        return as_map(parse(attributes))
    return dict(map(_pair, attributes))


def _pair(pair: Any) -> tuple[str, Any]:
    if type(pair) is list:
        return text(pair[0]), pair[1]
    if "Key" in pair:  # Go
        return text(pair["Key"]), pair["Value"].get("Value")
    return text(pair["key"]), plain_value(pair.get("value"))


def flatten(attributes: Row) -> Row:
    """Undo the nesting that Phoenix and other stores apply to dotted names."""
    for key in _MAYBE_NESTED[tuple(attributes)]:
        if type(attributes[key]) in (dict, list):
            break
    else:
        return attributes
    flat: Row = {}
    for key, value in attributes.items():
        if type(value) in (dict, list) and _is_namespace(key):
            _flatten_into(flat, key, value)
        else:
            flat[key] = value
    return flat


def _is_namespace(key: str) -> bool:
    return "." not in key or key.endswith(_NAMESPACE_ENDS)


_MAYBE_NESTED: Memo[Keys, Keys] = Memo(lambda keys: tuple(filter(_is_namespace, keys)), limit=1024)


def _flatten_into(flat: Row, key: str, value: Any) -> None:
    if type(value) is dict and key.rpartition(".")[2] not in _DOCUMENTS:
        for name, held in value.items():
            _flatten_into(flat, f"{key}.{name}", held)
    elif type(value) is list and value and type(value[0]) is dict and key.startswith("llm."):
        for number, held in enumerate(value):  # OpenInference numbers its messages
            _flatten_into(flat, f"{key}.{number}", held)
    elif value is not None:
        flat[key] = value
