"""Log records and span events that hold usage, as spans. The rules for spans then count each call once."""

import re
from collections.abc import Collection, Iterable, Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from otelcost.core.memo import Memo
from otelcost.core.spans import DECODED, Batch, Resource, Scope, Span
from otelcost.core.times import LATEST, SECOND

ID_MARK = "r"  # starts its span id, which is then no real span's
WORD = b"oken"  # in the bytes of every record that can hold usage

_COUNT = re.compile(r"(?:input|output|prompt|completion)[._]?tokens?(?:[._]?count)?$|token_count\.", re.IGNORECASE)
_IS_COUNT: Memo[str, bool] = Memo(lambda key: bool(_COUNT.search(key)) and "max" not in key, limit=1 << 14)
_OF_A_MODEL = re.compile(r"model|gen_ai|llm|usage|prompt|completion|cache", re.IGNORECASE)
# Codex's stream that broke and request that was refused, and Gemini CLI's either.
_OF_A_FAILED_CALL = (("conversation.id", "event.kind"), ("conversation.id", "attempt"), ("prompt_id", "model_name"))
# A record is written near the end of its call, a little before or after the span of that call ends.
_SLACK = SECOND
_LONGEST_NAME = 200
_IS_REWRITTEN = re.compile(r"\d{4}-\d\d-\d\d[\d:.TZ +-]*|-?\d{1,21}(?:\.\d+|(?:\.\d+)?e-\d\d?)", re.ASCII).fullmatch
_encode = msgspec.json.Encoder(order="sorted", enc_hook=str).encode


class Record(NamedTuple):
    """A body is left behind, since it may hold a prompt."""

    name: str
    time: int
    trace_id: str
    span_id: str  # of the span that was current
    attributes: Mapping[str, Any]


def has_usage(keys: Iterable[str]) -> bool:
    return any(map(_IS_COUNT.__getitem__, keys))


def tells_of_a_call(keys: Collection[str]) -> bool:
    """A parser has input tokens too. A record of a reply with no counts is a call of unknown cost."""
    if "gen_ai.operation.name" in keys and ("gen_ai.response.model" in keys or "gen_ai.response.id" in keys):
        return True
    if "error.message" in keys and any(all(map(keys.__contains__, marks)) for marks in _OF_A_FAILED_CALL):
        return True
    return has_usage(keys) and any(map(_OF_A_MODEL.search, keys))


def is_record_scope(scope: str) -> bool:
    return " (log " in scope or " (event " in scope


def as_batches(records: Iterable[Record], resource: Resource, scope: Scope, kind: str = "log") -> list[Batch]:
    """Each name has a scope of its own, since an emitter may write two records about one call."""
    by_name: dict[str, list[Record]] = {}
    for record in records:
        by_name.setdefault(str(record.attributes.get("event.name") or record.name)[:_LONGEST_NAME], []).append(record)
    return [
        Batch(
            resource,
            Scope(f"{scope.name} ({kind} {name})", scope.version),
            [_as_span(name, each, resource) for each in alike],
            [list(each.attributes) for each in alike],
            DECODED,
        )
        for name, alike in by_name.items()
    ]


def _as_span(name: str, record: Record, resource: Resource) -> Span:
    """Its ids come from its content, so a record that is delivered twice counts once."""
    content = _encode((_UNTYPED[resource], record[:-1], _untyped(record.attributes)))
    digest = blake2b(content, digest_size=16).hexdigest()
    span = Span(record.trace_id or digest, ID_MARK + digest[:15] if record.time else "", record.span_id, name)
    if record.time:
        span.start, span.end = max(record.time - _length(record), 0), min(record.time + _SLACK, LATEST)
    span.attributes = list(record.attributes.values())
    return span


def _untyped(attributes: Mapping[str, Any]) -> dict[str, str]:
    """Stores such as ClickHouse keep every value as text, and rewrite dates. It is still the same record."""
    texts = {key: each if type(each) is str else _encode(each).decode() for key, each in attributes.items()}
    return {key: _plain(text) if _IS_REWRITTEN(text) else text for key, text in texts.items()}


def _plain(text: str) -> str:
    return "" if text[4:5] == text[7:8] == "-" else str(float(text)).removesuffix(".0")


_UNTYPED: Memo[Resource, dict[str, str]] = Memo(lambda resource: _untyped(resource.attributes), limit=256)


def _length(record: Record) -> int:
    milliseconds = str(record.attributes.get("duration_ms")).partition(".")[0]
    return max(int(milliseconds[:9]) * 10**6, 1) if milliseconds.isdecimal() else _SLACK
