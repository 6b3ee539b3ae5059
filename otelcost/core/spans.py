"""Spans as every format hands them to the dialects.

Attribute values stay encoded until a dialect asks for them: most of a trace's bytes are prompts
that the bill never needs.
"""

from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b
from operator import itemgetter
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from otelcost.core.memo import Memo

Keys = tuple[str, ...]
Pick = Callable[[Any], Sequence[Any]]  # takes some items, by position, from a span's attributes

STATUS_ERROR = 2


class Status(Struct, frozen=True, gc=False):
    code: int | str = 0
    message: str = ""

    @property
    def is_error(self) -> bool:
        return self.code == STATUS_ERROR or self.code in ("STATUS_CODE_ERROR", "ERROR", "2")


NO_STATUS = Status()


class Span(Struct, gc=False):
    """Ids are lower-case hex, or empty when absent. Times are nanoseconds since 1970, or 0."""

    trace_id: str = ""
    span_id: str = ""
    parent_id: str = ""
    name: str = ""
    start: int = 0
    end: int = 0
    trace_state: str = ""
    status: Status = NO_STATUS
    attributes: Any = ()  # only the batch's codec can read these two
    events: Any = ()
    dropped_attributes: int = 0
    kind: Any = 0  # these two are as OTLP has them, and are read from no other format
    flags: Any = 0


class Event(Struct):
    name: str
    attributes: Mapping[str, Any]


class Codec(Protocol):
    def values(self, span: Span, pick: Pick) -> list[Any]:
        """Decode the picked attributes into str, int, float, bool, list, dict or None."""

    def events(self, span: Span) -> Sequence[Event]: ...

    def with_events(self, spans: Sequence[Span], word: bytes) -> Sequence[Span]:
        """At least those spans whose events have this word in them."""


class Resource(Struct, frozen=True):
    attributes: Mapping[str, Any]
    digest: int  # equal for equal attributes, in every format and process

    def __hash__(self) -> int:
        return self.digest

    @classmethod
    def of(cls, attributes: Mapping[str, Any]) -> Resource:
        text = msgspec.json.encode(attributes, order="sorted", enc_hook=str)
        return cls(attributes, int.from_bytes(blake2b(text, digest_size=7).digest()))


class Scope(Struct, frozen=True, gc=False):
    name: str = ""
    version: str = ""


NO_SCOPE = Scope()


class Batch(Struct):
    """Spans of one resource and scope. `keys[i]` lists the attribute names of `spans[i]`, in order."""

    resource: Resource
    scope: Scope
    spans: Sequence[Span]
    keys: Sequence[Sequence[str]]
    codec: Codec


_ONLY: Memo[int, Pick] = Memo(lambda position: itemgetter(slice(position, position + 1)))


class Attributes:
    """One span's attributes by name, decoded on demand."""

    __slots__ = ("_events", "codec", "keys", "span")

    def __init__(self, span: Span, keys: Sequence[str], codec: Codec) -> None:
        self.span = span
        self.keys: Keys = tuple(keys)
        self.codec = codec
        self._events: Sequence[Event] | None = None

    def get(self, *names: str) -> Any:
        """The value of the first of these attributes that the span has."""
        for name in names:
            if name in self.keys:
                return self.codec.values(self.span, _ONLY[self.keys.index(name)])[0]
        return None

    def events(self) -> Sequence[Event]:
        if self._events is None:
            self._events = self.codec.events(self.span)
        return self._events


class _Decoded:
    def values(self, span: Span, pick: Pick) -> list[Any]:
        return list(pick(span.attributes))

    def events(self, span: Span) -> Sequence[Event]:
        events: Sequence[Event] = span.events
        return events

    def with_events(self, spans: Sequence[Span], word: bytes) -> Sequence[Span]:
        return [span for span in spans if span.events]


# For spans whose `attributes` is a sequence of plain values, and whose `events` are Events.
DECODED: Codec = _Decoded()
