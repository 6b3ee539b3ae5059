"""Recognise a file by its content, and cut it into pieces that can be decoded apart."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import IO, NamedTuple

from msgspec import Struct

from otelcost.formats import archives, console, limits, parquet
from otelcost.formats.compression import ZSTD_MAGIC, Blocks, blocks_of, decompress, is_compressed
from otelcost.formats.limits import NotATraceError, UnreadableError
from otelcost.formats.messages import Headers, Place, field_headers, find_messages, length_prefixes, read_messages
from otelcost.formats.shapes import ACCEPTED
from otelcost.formats.splitting import split_record
from otelcost.formats.strangers import ExportedCallsError, is_csv_of_calls, shows_spans

_HEAD = 1 << 16
_SQLITE = b"SQLite format 3\0"
_EXPANSION = 6  # a compressed message is about this many times the work that its size suggests
_PROTOBUF_TAGS = re.compile(rb"[\x10\x12\x1a]")  # JSON text cannot hold these bytes
_JSON_START = re.compile(rb'[\s\[]*\{\s*"')
_REQUEST_ON_A_LINE = re.compile(rb'\n\{"resource[A-Z_]')
_RECORD_ON_A_LINE = re.compile(rb'^(?:\{"[^\n]*\}|\[\{[^\n]*\])[ \t\r]*$', re.MULTILINE)


class Framing(Enum):
    LINES = auto()  # `data` holds whole lines of JSON
    RECORDS = auto()  # `records` holds parts of one JSON document
    MESSAGES = auto()  # `records` holds protobuf or JSON messages, each maybe compressed
    CONSOLE = auto()  # `data` holds a program's output, cut between its objects


class Piece(Struct):
    framing: Framing
    data: bytes = b""
    records: list[tuple[int, bytes]] = []  # each with its offset in the file
    places: list[Place] = []  # what is still in the file: see `read_places`
    size: int = 0
    lines: int = 0  # for RECORDS: how many lines of the file end in this piece
    note: str = ""  # for the report: what was assumed in order to cut it


class Nested(NamedTuple):
    """A file in an archive. Its parts must be taken before anything that follows it."""

    name: str
    parts: Iterator[Piece | Nested]


def cut(stream: IO[bytes], *, in_place: bool = False, layers: int = 0) -> Iterator[Piece | Nested]:
    """With `in_place`, the stream is a file that can be opened again, so most of it need not be read here.

    Raises UnreadableError when the rest of the stream is lost, after yielding all that came before.
    """
    head = stream.read(_HEAD)
    if (is_compressed(head) or archives.is_archive(head)) and layers >= limits.COMPRESSION_LAYERS:
        raise UnreadableError(f"it is compressed more than {limits.COMPRESSION_LAYERS} times over: decompress it first")
    if is_compressed(head):
        yield from _cut_blocks(decompress(head, stream), layers + 1)
    elif archives.is_archive(head):
        yield from (Nested(name, _cut_blocks(blocks, layers + 1)) for name, blocks in archives.members(head, stream))
    elif head.startswith(parquet.MAGIC):
        for lines, note in parquet.read_rows(head, stream):
            yield Piece(Framing.LINES, lines, size=len(lines), note=note)
    elif head.startswith(_SQLITE):
        raise _stranger("this is a database. If it is a ledger, it must be a plain file on a local disk", True)
    elif _is_length_prefixed(head):
        yield from _messages(head, stream, in_place, length_prefixes)
    elif head[:1] == b"\n" and _PROTOBUF_TAGS.search(head, 0, 4096):
        yield from _messages(head, stream, in_place, field_headers)
    elif head.startswith(b"\0") and b'{"resource' in head:  # rotating a log in place leaves zeros at its start
        yield from _cut_text(head, stream, in_place)
    elif (encoding := json.detect_encoding(head)) != "utf-8" and layers <= limits.COMPRESSION_LAYERS:
        text = codecs.iterdecode(blocks_of(stream, head), encoding, errors="replace")
        yield from _cut_blocks(codecs.iterencode(text, "utf-8"), limits.COMPRESSION_LAYERS + 1)
    else:
        yield from _cut_text(head, stream, in_place)


def read_places(piece: Piece, file: IO[bytes]) -> Iterator[Piece]:
    """The piece with what was left in the file, a little at a time, so that the same memory serves again."""
    for offset, start, size in piece.places:
        file.seek(start)
        if piece.framing is Framing.MESSAGES:
            yield Piece(Framing.MESSAGES, records=[(offset, _read(file, size))])
            continue
        begun: list[bytes | memoryview] = []
        while size > 0:  # readline is many times slower than rfind
            block = _read(file, min(size, 2 * _HEAD))
            size -= len(block)
            if end := block.rfind(b"\n") + 1 if size else len(block):
                yield Piece(Framing.LINES, _take(begun, memoryview(block)[:end]))
            begun.append(block[end:])


def _read(file: IO[bytes], size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise UnreadableError("the file shrank while it was being read: run again")
    return data


def _messages(head: bytes, stream: IO[bytes], in_place: bool, headers: Headers) -> Iterator[Piece]:
    found = find_messages(stream, headers) if in_place else read_messages(_rejoined(head, stream), headers)
    return _in_pieces(Framing.MESSAGES, found, _EXPANSION if head[4:].startswith(ZSTD_MAGIC) else 1)


def _cut_text(head: bytes, stream: IO[bytes], in_place: bool) -> Iterator[Piece]:
    if is_csv_of_calls(head):
        raise ExportedCallsError
    if not _JSON_START.match(head):  # a program may print a good deal before its first span
        head += stream.read(limits.PREAMBLE_BYTES)
    if b'"context": {' in head and console.SPAN_START.search(head):
        yield from _console(_rejoined(head, stream))
    elif _is_line_delimited(head):
        yield from _lines_in_place(stream) if in_place else _lines(_rejoined(head, stream))
    elif head.lstrip()[:1] in (b"{", b"[", b""):
        yield from _document(b"".join(_up_to_limit(blocks_of(stream, head))))
    else:
        found = "binary data" if b"\0" in head else f"text that starts {head.lstrip()[:24].decode(errors='replace')!r}"
        # A rotated log may be cut anywhere, and nobody can tell what is in binary data.
        raise _stranger(f"this is no trace: found {found}. {ACCEPTED}", b"\0" in head or shows_spans(head))


def _stranger(message: str, may_hold_spend: bool) -> NotATraceError:
    error = NotATraceError(message)
    error.may_hold_spend = may_hold_spend
    return error


def _up_to_limit(blocks: Iterator[bytes]) -> Iterator[bytes]:
    size = 0
    for block in blocks:
        size = _within_limit(size + len(block))
        yield block


def _within_limit(size: int) -> int:
    if size > limits.RECORD_BYTES:
        raise limits.too_large("a JSON document or line")
    return size


def _cut_blocks(blocks: Iterator[bytes], layers: int) -> Iterator[Piece | Nested]:
    source = Blocks(blocks)
    try:
        yield from cut(io.BufferedReader(source), layers=layers)
    except UnreadableError:
        if not source.failure:
            raise
    if source.failure:
        raise source.failure


def _rejoined(head: bytes, stream: IO[bytes]) -> IO[bytes]:
    return io.BufferedReader(Blocks(blocks_of(stream, head)), _HEAD)


def _is_length_prefixed(head: bytes) -> bool:
    # No text starts with such a byte, and no batch is so large that its length starts with another.
    # UTF-16 may start with a zero too, and then has one as its fifth byte.
    return head[:1] < b"\t" and head[4:].startswith((b"\n", b"{", ZSTD_MAGIC))


def _is_line_delimited(head: bytes) -> bool:
    first, newline, rest = head.lstrip(b"\0").lstrip().partition(b"\n")
    if first.startswith(b"{") and (first.rstrip().endswith(b"}") or not newline):
        return True
    if first.startswith(b"[{") and first.rstrip().endswith(b"}]") and rest.lstrip().startswith(b"["):
        return True
    # The first line may be damaged. An array with one document on each line is still one document.
    if first.startswith(b"["):
        return False
    opens_document = first.startswith(b"{") and first.rstrip().endswith((b"[", b"{"))
    return bool(_REQUEST_ON_A_LINE.search(head) or (not opens_document and _RECORD_ON_A_LINE.search(head)))


def _lines(stream: IO[bytes]) -> Iterator[Piece]:
    begun: list[bytes | memoryview] = []  # the start of the next line
    while True:
        block = stream.read(limits.PIECE_BYTES)
        end = block.rfind(b"\n") + 1
        is_long = _within_limit(sum(map(len, begun))) >= limits.PIECE_BYTES
        if end or not block:
            start = block.find(b"\n") + 1 if is_long else 0
            if is_long:  # a very long line is split like a document
                yield from _document(_take(begun, block[:start]))
            data = _take(begun, memoryview(block)[start:end])
            yield Piece(Framing.LINES, data, size=len(data))
        if not block:
            return
        begun.append(block[end:])


def _take(parts: list[bytes | memoryview], last: bytes | memoryview) -> bytes:
    whole = b"".join((*parts, last))
    parts.clear()
    return whole


def _lines_in_place(file: IO[bytes]) -> Iterator[Piece]:
    start, end = 0, file.seek(0, io.SEEK_END)
    while start < end:
        middle = min(start + limits.PIECE_BYTES, end)
        stop = _end_of_line(file, middle)
        if stop - middle < limits.PIECE_BYTES:
            yield _lines_at(start, stop - start)
        else:
            file.seek(start)
            size = file.read(middle - start).rfind(b"\n") + 1
            yield _lines_at(start, size)
            file.seek(start + size)
            yield from _document(file.read(_within_limit(stop - start - size)))
        start = stop


def _lines_at(start: int, size: int) -> Piece:
    return Piece(Framing.LINES, places=[Place(start, start, size)], size=size)


def _end_of_line(file: IO[bytes], position: int) -> int:
    """Many times faster than readline, which matters when a whole download is one line."""
    furthest = file.seek(position) + limits.RECORD_BYTES
    while position <= furthest and (block := file.read(_HEAD)):
        if end := block.find(b"\n") + 1:
            return file.seek(position + end)
        position += len(block)
    return position


def _console(stream: IO[bytes]) -> Iterator[Piece]:
    begun = bytearray()
    while block := stream.read(limits.PIECE_BYTES):
        if end := console.last_gap(block):
            yield Piece(Framing.CONSOLE, b"".join((begun, block[:end])), size=len(begun) + end)
            begun.clear()
        begun += block[end:]
        _within_limit(len(begun))
    yield Piece(Framing.CONSOLE, bytes(begun), size=len(begun))


def _document(text: bytes) -> Iterator[Piece]:
    if text and not text.isspace():
        records = split_record(text) if _within_limit(len(text)) > limits.PIECE_BYTES else iter((text,))
        yield from _in_pieces(Framing.RECORDS, ((0, record) for record in records))
    yield Piece(Framing.RECORDS, lines=int(text.endswith(b"\n")))  # only a document on one line has any after it


def _in_pieces(framing: Framing, records: Iterator[Place | tuple[int, bytes]], weight: int = 1) -> Iterator[Piece]:
    piece = Piece(framing)
    try:
        for record in records:
            if isinstance(record, Place):
                piece.places.append(record)
                piece.size += record.size * weight + 64
            else:
                piece.records.append(record)
                piece.size += len(record[1]) * weight + 64
            if piece.size >= limits.PIECE_BYTES:
                yield piece
                piece = Piece(framing)
    except UnreadableError:
        yield piece
        raise
    yield piece
