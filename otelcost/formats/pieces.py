"""Decode a piece of a file. A record that cannot be read is noted, and the rest are kept."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct, field

from otelcost.core.spans import Batch
from otelcost.formats import console, otlp_json
from otelcost.formats.compression import decompress_message, is_compressed
from otelcost.formats.framing import Framing, Piece
from otelcost.formats.json_records import decode_record, read_record
from otelcost.formats.limits import NotATraceError, UnreadableError
from otelcost.formats.plain import SpanGatherer, parse
from otelcost.formats.shapes import read_value
from otelcost.formats.strangers import ExportedCallsError, shows_spans

MOST_FAULTS = 20  # listed for one file; the others are counted

_SPANS_AT_ONCE = 256  # gathered from lines that hold one each
_BYTES_AT_ONCE = 256 << 10
_NOT_BLANK = re.compile(rb"\S")


class Fault(Struct):
    message: str
    line: int | None = None  # from 0, within the piece
    offset: int | None = None


class Log(Struct):
    """What happened while one piece was decoded."""

    lines: int = 0
    records: int = 0  # that held telemetry
    strangers: int = 0  # sound records that held something else
    may_hold_spend: bool = False  # one of those has the words of spans
    fault_count: int = 0
    faults: list[Fault] = field(default_factory=list)
    notes: set[str] = field(default_factory=set)  # for the report: what was assumed in order to read it

    def note(self, fault: Fault) -> None:
        self.fault_count += 1
        if len(self.faults) < MOST_FAULTS:
            self.faults.append(fault)

    def add(self, later: Log) -> None:
        """Extend this log with that of the next piece of the same file."""
        for fault in later.faults[: MOST_FAULTS - len(self.faults)]:
            self.faults.append(
                Fault(fault.message, None if fault.line is None else self.lines + fault.line, fault.offset)
            )
        self.lines += later.lines
        self.records += later.records
        self.strangers += later.strangers
        self.may_hold_spend |= later.may_hold_spend
        self.fault_count += later.fault_count
        self.notes |= later.notes


def decode_piece(piece: Piece, log: Log) -> Iterator[Batch]:
    if piece.note:
        log.notes.add(piece.note)
    if piece.framing is Framing.LINES:
        yield from _decode_lines(piece.data, log)
    elif piece.framing is Framing.CONSOLE:
        yield from _decode_console(piece.data, log)
    else:
        log.lines = piece.lines
        in_document = piece.framing is Framing.RECORDS
        for offset, record in piece.records:
            damaged: list[str] = []
            try:
                yield from decode_record(record, damaged, log.notes) if in_document else decode_message(record, damaged)
                log.records += not damaged
            except UnreadableError as error:
                _refuse(error, record, damaged, log)
            _note(damaged, log, 0 if in_document else None, None if in_document else offset)


def decode_message(message: bytes, damaged: list[str]) -> Iterator[Batch]:
    """One record of the Collector's length-prefixed form, or one bare protobuf request."""
    if is_compressed(message):
        message = decompress_message(message)
    if message[:1] == b"{":
        return decode_record(message, damaged)
    from otelcost.formats import otlp_proto  # protobuf is slow to import

    return iter(otlp_proto.decode_request(message))


def _decode_lines(data: bytes, log: Log) -> Iterator[Batch]:
    if not _NOT_BLANK.search(data):
        log.lines = data.count(b"\n")
        return
    source = io.BytesIO(data)  # many times faster than split
    while lines := source.readlines(_BYTES_AT_ONCE):
        batches = otlp_json.decode_plain_requests(lines) if lines[0].startswith(b'{"resourceSpans"') else None
        if batches is None:
            yield from _decode_each_line(lines, log)
        else:
            log.records += len(lines)
            yield from batches
        log.lines += len(lines) - (not lines[-1].endswith(b"\n"))


def _decode_each_line(lines: list[bytes], log: Log) -> Iterator[Batch]:
    found = SpanGatherer(damaged := list[str](), log.notes)
    for number, line in enumerate(lines, log.lines):
        if line.isspace():
            continue
        try:
            read_record(line, found)
        except NotATraceError as error:
            _refuse(error, line, damaged, log)
        if damaged:
            _note(damaged, log, number)
        else:
            log.records += 1
        if not 0 < found.size < _SPANS_AT_ONCE:
            yield from found.take()
    yield from found.take()


def _decode_console(output: bytes, log: Log) -> Iterator[Batch]:
    found = SpanGatherer(damaged := list[str]())
    counted = 0
    for offset, text in console.candidates(output):
        try:
            log.records += read_value(parse(text), found)  # JSON that the program printed is passed over
        except ValueError, RecursionError:
            if console.is_damaged_span(text):
                with suppress(NotATraceError):
                    read_record(text, found)
                damaged[:] = [console.DAMAGED] if damaged else []
        if damaged:
            offset += len(text) - len(text.lstrip())
            log.lines += output.count(b"\n", counted, offset)
            counted = offset
            _note(damaged, log, log.lines)
        if found.size >= _SPANS_AT_ONCE:
            yield from found.take()
    log.lines += output.count(b"\n", counted)
    yield from found.take()


def _refuse(error: UnreadableError, record: bytes, damaged: list[str], log: Log) -> None:
    if isinstance(error, NotATraceError):
        log.strangers += 1
        if not isinstance(error, ExportedCallsError):
            log.may_hold_spend = log.may_hold_spend or shows_spans(record)
    damaged.append(str(error))


def _note(damaged: list[str], log: Log, line: int | None, offset: int | None = None) -> None:
    for message in damaged:
        log.note(Fault(message, line, offset))
    damaged.clear()
