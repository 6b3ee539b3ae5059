"""One JSON record, whatever it holds: find its format, and salvage what a damaged one has left."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from otelcost.core.records import WORD
from otelcost.core.spans import Batch
from otelcost.formats import clickhouse, otlp_json, shapes
from otelcost.formats.limits import NotATraceError, UnreadableError
from otelcost.formats.plain import SpanGatherer, parse
from otelcost.formats.strangers import ExportedCallsError, are_exported_calls

_CUT_OFF = "the JSON is cut off: export the file again, or wait until its writer has finished"
_REQUEST_START = re.compile(rb'\{\s*"resource_?[Ss]pans"')
# OTLP is read without decoding its prompts, so it is picked out before anything is parsed.
_OTLP = re.compile(rb'\s*(\[\s*|\{\s*"(?:trace|result)"\s*:\s*)?\{\s*"(?:resource_?[Ss]pans|batches)"')
_METRICS = re.compile(rb'\s*\{\s*"resource_?[Mm]etrics"')
_values = msgspec.json.Decoder(Raw).decode_lines
_outline = msgspec.json.Decoder(dict[str, Raw] | list[Raw]).decode


def decode_record(record: bytes | Raw, damaged: list[str], notes: set[str] | None = None) -> Iterator[Batch]:
    """The spans in one line or document. What could not be read is described in `damaged`.

    Raises NotATraceError for sound JSON that holds no telemetry.
    """
    found = SpanGatherer(damaged, notes)
    read_record(record, found)
    yield from found.take()


def read_record(record: bytes | Raw, found: SpanGatherer) -> None:
    """As `decode_record`, but into batches that the spans of other records can join."""
    try:
        try:
            _read(record, found)
        except ValueError as error:
            _salvage(bytes(record).lstrip().removeprefix(codecs.BOM_UTF8), error, found)
    except RecursionError:
        found.damaged.append("the JSON is nested too deeply: keep it under 900 levels")
    except NotATraceError:
        raise
    except UnreadableError as error:
        found.damaged.append(str(error))


def _read(record: bytes | Raw, found: SpanGatherer) -> None:
    """Raises ValueError, having added nothing, if the record is not one sound JSON value."""
    if otlp := _OTLP.match(record):
        if not otlp[1]:
            if (batches := otlp_json.decode_request(record, found.damaged)) is not None:
                found.batches += batches
                return
        elif isinstance(outline := _outline(record), list):
            _read_each(outline, found)
            return
        elif len(outline) == 1:
            _read_each(list(outline.values()), found)
            return
    elif _METRICS.match(record) and WORD not in bytes(record) and len(_outline(record)) == 1:
        return
    value = parse(record)
    if clickhouse.has_json_columns(value):
        value = clickhouse.parse_json_columns(bytes(record))
    if not shapes.read_value(value, found) and value not in ({}, []):
        if type(value) is dict and are_exported_calls(list(value)):
            raise ExportedCallsError
        raise NotATraceError(f"this JSON is no trace: found {shapes.describe(value)}. {shapes.ACCEPTED}")


def _read_each(records: list[Raw], found: SpanGatherer) -> None:
    strangers = []
    for record in records:
        try:
            read_record(record, found)
        except NotATraceError as error:
            strangers.append(error)
    if strangers and len(strangers) == len(records):
        raise strangers[0]
    found.damaged += map(str, strangers)


def _salvage(record: bytes, error: ValueError, found: SpanGatherer) -> None:
    try:
        values = _values(record)
    except ValueError:
        values = []
    if len(values) > 1:  # documents one after another
        _read_each(values, found)
        return
    cause, sound = _CUT_OFF, record
    if "truncated" not in str(error):
        try:
            _read(otlp_json.repair(record), found)
            return
        except ValueError as located:
            cause = _cause(located, record)
            sound = located.doc[: located.pos].encode() if isinstance(located, json.JSONDecodeError) else record
    # A writer that was restarted leaves half a request, with the next one straight after it.
    starts = [start.start() for start in _REQUEST_START.finditer(record)]
    before = len(found.damaged)
    if starts and starts != [0]:
        _read_whole_spans(record[: starts[0]], found)
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            read_record(record[start:end].rstrip(b" \t\r\n,]"), found)
    else:
        _read_whole_spans(sound, found)
    if len(found.damaged) == before:
        found.damaged.append(cause)


def _cause(located: ValueError, record: bytes) -> str:
    line, column = getattr(located, "lineno", 1), getattr(located, "colno", 1)
    place = f"line {line}, column {column}" if b"\n" in record.strip() else f"column {column}"
    return f"not valid JSON at {place} ({getattr(located, 'msg', located)}): repair or remove this record"


def _read_whole_spans(start: bytes, found: SpanGatherer) -> None:
    """The spans in the start of a document. The last one may lack counts, so it is dropped."""
    from pydantic_core import from_json  # slow to import, and seldom needed

    try:
        document = from_json(start, allow_partial=True)
    except ValueError:
        return
    value: Any = [document]
    holder = value
    while value and isinstance(value, dict | list):
        if isinstance(value, dict):
            key, value = next(reversed(value.items()))
            if key != "spans" or not isinstance(value, list):
                continue
        elif not shapes.is_span(value[0]) and not shapes.is_span(value[-1]):
            value = value[-1]
            continue
        del value[-1:]
        break
    before = len(found.damaged)
    shapes.read_value(holder, found)
    del found.damaged[before:]  # the caller names the one cause
