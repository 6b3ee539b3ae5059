"""Sources cut into work that any process can do."""

import io
from collections.abc import Iterable, Iterator
from contextlib import nullcontext

from msgspec import Struct
from msgspec.structs import replace

from otelcost.core.observations import Traces
from otelcost.core.spans import Batch
from otelcost.dialects.observer import Observer
from otelcost.engine import remote
from otelcost.engine.sources import Source, os_message
from otelcost.formats.compression import without_compression
from otelcost.formats.framing import Nested, Piece, cut, read_places
from otelcost.formats.limits import PIECE_BYTES, NotATraceError, UnreadableError
from otelcost.formats.pieces import Fault, Log, decode_piece

SMALL_FILE = 1 << 20

# Opening a file costs about as much as decoding this many bytes.
_OPENING, _OPENING_A_URL = 8 << 10, 64 << 10
_SPANS_AT_A_TIME = 1000  # few enough to stay in the processor's cache until they are packed
_PEEK_BYTES = 128 << 10


class Job(Struct):
    """A piece of a source, or the whole of it, or only the news that the rest of it is lost."""

    source: Source
    size: int
    progress: int  # bytes of the source, as stored, that this job stands for
    piece: Piece | None = None
    failure: Log | None = None
    content: bytes | None = None  # of a whole source that has been fetched

    def read(self, observer: Observer, logs: list[tuple[Source, Log]]) -> Iterator[Traces]:
        traces: Traces = {}
        spans = 0
        for batch in decode_job(self, logs):
            observer.observe((batch,), traces)
            spans += len(batch.spans)
            if spans >= _SPANS_AT_A_TIME:
                yield traces
                traces, spans = {}, 0
        yield traces


def jobs_of(source: Source, most_whole: int = SMALL_FILE) -> Iterator[Job]:
    """A file of up to `most_whole` bytes is one job, and whoever does it opens the file."""
    if source.size is not None and source.size <= most_whole:
        yield whole_job(source)
    else:
        yield from _cut(source, in_place=source.size is not None)


def whole_job(source: Source) -> Job:
    size = source.size or 0
    return Job(source, size + (_OPENING_A_URL if remote.is_url(source.path) else _OPENING), size)


def fetch_ahead(work: Iterable[object]) -> None:
    """Ask for the small remote files together, so that their round trips overlap."""
    jobs = [job for job in work if isinstance(job, Job)]
    whole = [job for job in jobs if not job.piece and job.size <= PIECE_BYTES and remote.is_url(job.source.path)]
    contents = remote.fetch(job.source.path for job in whole if not job.failure)
    for job in whole:
        job.content = contents.get(job.source.path)


def decode_job(job: Job, logs: list[tuple[Source, Log]]) -> Iterator[Batch]:
    """The spans of a job. Its logs are added to `logs`: one, or for an archive one for each file."""
    logs.append((job.source, log := Log()))
    content, job.content = job.content, None
    for each in (job,) if job.piece or job.failure else _cut(job.source, in_place=False, content=content):
        if each.source is not logs[-1][0]:
            logs.append((each.source, log := Log()))
        if each.failure:
            log.add(each.failure)
        elif each.piece:
            for piece in _with_places(each.piece, job.source, log):
                yield from decode_piece(piece, part := Log())
                log.add(part)


def _with_places(piece: Piece, source: Source, log: Log) -> Iterator[Piece]:
    yield piece
    if piece.places:
        try:
            with source.open() as file:
                yield from read_places(piece, file)
        except (OSError, UnreadableError) as error:
            log.note(_fault(error))


def _cut(source: Source, in_place: bool, content: bytes | None = None) -> Iterator[Job]:
    read_ahead = _PEEK_BYTES if in_place and without_compression(source.path) == source.path else PIECE_BYTES
    try:
        with source.open(read_ahead) if content is None else nullcontext(io.BytesIO(content)) as stream:
            done = 0
            for job in _jobs_in(source, cut(stream, in_place=in_place)):
                position = done + job.size if source.size is None else max(stream.tell(), done)
                job.progress, done = position - done, position
                yield job
    except OSError as error:
        yield _failure(source, error)


def _jobs_in(source: Source, parts: Iterator[Piece | Nested]) -> Iterator[Job]:
    try:
        for part in parts:
            if isinstance(part, Piece):
                yield Job(source, part.size, 0, part)
            else:  # an archive is a folder
                name = f"{source.member}, {part.name}" if source.member else part.name
                yield from _jobs_in(replace(source, member=name, in_folder=True), part.parts)
    except UnreadableError as error:
        yield _failure(source, error)


def _failure(source: Source, error: OSError | UnreadableError) -> Job:
    failure = Log()
    failure.note(_fault(error))
    if isinstance(error, NotATraceError) and not source.is_named_as_a_trace:
        failure.strangers, failure.may_hold_spend = 1, error.may_hold_spend
    return Job(source, 0, 0, failure=failure)


def _fault(error: OSError | UnreadableError) -> Fault:
    return Fault(os_message(error) if isinstance(error, OSError) else str(error))
