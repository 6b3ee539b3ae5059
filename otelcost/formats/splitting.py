"""A large JSON document as small ones that hold the same spans, to be decoded apart."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from otelcost.formats import langfuse, limits, shapes

_PART_BYTES = 256 << 10
_MOST_LEVELS = 12
# What the spans under an object take from it, so each part needs a copy.
_CONTEXT = frozenset(("resource", "scope", "instrumentationLibrary", "instrumentation_library", "processes"))

_Scalar = str | int | float | bool | None
_values = msgspec.json.Decoder(Raw).decode_lines
# Only one process reads the whole document, so one pass opens both an object and the arrays in it.
_outline = msgspec.json.Decoder(dict[str, list[Raw] | dict[str, Raw] | _Scalar] | list[Raw] | _Scalar).decode
_encode = msgspec.json.Encoder().encode


def split_record(record: bytes) -> Iterator[bytes]:
    """A record that is not sound JSON stays whole, for the reader to salvage."""
    for read in (_outline, _values):  # the second is for documents one after another
        try:
            return _split(read(record), 0)
        except ValueError, RecursionError:
            continue
    return iter((record,))


def _split(value: Any, level: int) -> Iterator[bytes]:
    if isinstance(value, Raw) and level < _MOST_LEVELS:
        with suppress(ValueError, RecursionError):  # bytes that are not UTF-8
            value = _outline(value)
    if value and isinstance(value, list):
        yield from _runs(value, level + 1)
    elif isinstance(value, dict) and (largest := _divisible_field(value)):
        context = {key: held for key, held in value.items() if key in _CONTEXT}
        for part in _split(value[largest], level + 1):
            yield _encode({**value, largest: Raw(part)})
            value = context  # the other fields go with the first part only
    else:
        yield _encode(value)


def _divisible_field(fields: dict[str, Any]) -> str | None:
    """The field that holds most of an object, unless the object has to be read as one."""
    if "schema" in fields or langfuse.is_trace(tuple(fields)) or shapes.is_span(fields):
        return None
    sizes = {key: _size(value) for key, value in fields.items()}
    if sum(sizes.get(key, 0) for key in _CONTEXT) > _PART_BYTES:
        return None
    half = sum(sizes.values()) // 2
    return next((key for key, size in sizes.items() if size > half and key not in _CONTEXT), None)


def _size(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(len, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, Raw) else 0


def _runs(items: list[Raw], level: int) -> Iterator[bytes]:
    """Arrays of a few items each, or of one part of a very large item."""
    run: list[Raw] = []
    size = 0
    for item in items:
        if len(item) > limits.PIECE_BYTES:
            yield from (b"[%b]" % part for part in _split(item, level))
            continue
        run.append(item)
        size += len(item)
        if size >= _PART_BYTES:
            yield _encode(run)
            run, size = [], 0
    if run:
        yield _encode(run)
