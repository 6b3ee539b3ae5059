"""The files that the user named, and the account of what could not be read."""

import io
import os
import stat
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import IO, Any

from msgspec import Struct, field

from otelcost.core.doubts import UNREAD_FILE, Doubt, doubts_about
from otelcost.core.errors import Problem
from otelcost.engine import remote
from otelcost.formats.compression import without_compression
from otelcost.formats.limits import PIECE_BYTES
from otelcost.formats.pieces import Fault, Log
from otelcost.formats.strangers import is_beyond_suspicion

STDIN = "-"

_TRACE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".pb", ".binpb", ".otlp")


class Source(Struct, frozen=True):
    path: str  # or URL
    size: int | None  # None for a pipe, which can be read only once
    in_folder: bool = False
    base: str = ""  # what a relative path is relative to, since a worker may be anywhere
    member: str = ""  # a file inside this archive
    version: str = ""  # another for other content, where that can be known
    window: tuple[int, int] | None = None  # the only bytes to read

    @property
    def name(self) -> str:
        inside = f", {self.member.encode(errors='replace').decode()}" if self.member else ""
        if remote.is_url(self.path):
            return remote.without_secrets(self.path) + inside
        return ("<stdin>" if self.path == STDIN else os.fsencode(self.path).decode(errors="replace")) + inside

    @property
    def location(self) -> str:
        return os.path.join(self.base, self.path)

    @property
    def is_named_as_a_trace(self) -> bool:
        """Garbage under such a name is a damaged trace, and never some other file that is in the folder."""
        return without_compression((self.member or self.path).lower()).endswith(_TRACE_SUFFIXES)

    def open(self, read_ahead: int = PIECE_BYTES) -> AbstractContextManager[IO[bytes]]:
        if self.path == STDIN:
            return nullcontext(sys.stdin.buffer)
        if self.window:
            return io.BufferedReader(_Window(self.location, *self.window))
        return remote.open_url(self.path, read_ahead) if remote.is_url(self.path) else open(self.location, "rb")


class _Window(io.RawIOBase):
    """A part of a file, as if it were the whole."""

    def __init__(self, path: str, start: int, end: int) -> None:
        self._file, self._start, self._end = io.FileIO(path), start, end
        self._file.seek(start)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek((self._start, self._file.tell(), self._end)[whence] + offset) - self._start

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(memoryview(buffer)[: max(self._end - self._file.tell(), 0)]) or 0

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()


class Account(Struct):
    """What was wrong with the input. Takes the logs of each source in order."""

    problems: list[Problem] = field(default_factory=list)
    skipped: list[Problem] = field(default_factory=list)  # files in folders that are no traces
    notes: list[str] = field(default_factory=list)
    has_records: bool = False
    missing: set[Doubt] = field(default_factory=set)  # what the input itself says that it lacks
    other_keys: set[str] = field(default_factory=set)  # the names of short attributes, to suggest
    unread: list[Problem] = field(default_factory=list)  # those of `skipped` that may hold spend
    _logs: dict[Source, Log] = field(default_factory=dict)

    def add(self, source: Source, log: Log) -> None:
        self._logs.setdefault(source, Log()).add(log)

    def close(self) -> None:
        for source, log in self._logs.items():
            self.has_records |= log.records > 0
            if log.strangers and log.strangers == log.fault_count and not log.records:
                whole = Problem(source.name, log.faults[0].message)
                (self.skipped if source.in_folder else self.problems).append(whole)
                if (
                    source.in_folder
                    and log.may_hold_spend
                    and not any(map(is_beyond_suspicion, (source.path, source.member)))
                ):
                    self.unread.append(whole)
                continue
            self.problems += dict.fromkeys(Problem(_place(source, fault), fault.message) for fault in log.faults)
            if more := log.fault_count - len(log.faults):
                self.problems.append(Problem(source.name, f"{more:,} more records could not be read"))
        self.notes += sorted({note for log in self._logs.values() for note in log.notes})
        self._logs.clear()

    def doubts(self) -> set[Doubt]:
        unread = {Doubt(UNREAD_FILE, source=each.where) for each in self.unread}
        return doubts_about(self.problems) | unread | self.missing


def _place(source: Source, fault: Fault) -> str:
    if fault.line is not None:
        return f"{source.name}:{fault.line + 1}"
    start = source.window[0] if source.window and not source.member else 0
    return source.name if fault.offset is None else f"{source.name}, byte {start + fault.offset}"


def find_sources(paths: Iterable[str | os.PathLike[str]], account: Account) -> list[Source]:
    """Each file once, however often it is named. Folders are searched to any depth, except hidden entries."""
    found: dict[object, Source] = {}
    folders: set[object] = set()

    def visit(path: str, in_folder: bool) -> list[str]:
        if not in_folder and remote.is_url(path):
            for url, size, was_sought, version in remote.list_files(path):
                found.setdefault(url, Source(url, size, was_sought, version=version))
            return []
        status = os.stat(path)
        identity = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
        if stat.S_ISDIR(status.st_mode):
            is_new = identity not in folders
            folders.add(identity)
            names = sorted(os.listdir(path), reverse=True) if is_new else []
            return [os.path.join(path, name) for name in names if not name.startswith(".")]
        is_file = stat.S_ISREG(status.st_mode)
        if is_file or not in_folder:
            base = "" if os.path.isabs(path) else os.getcwd()
            size, version = (status.st_size, f"{status.st_size} {status.st_mtime_ns}") if is_file else (None, "")
            found.setdefault(identity, Source(path, size, in_folder, base, version=version))
        return []

    for named in (os.fspath(each) for each in paths):
        if named == STDIN:
            found[STDIN] = Source(STDIN, None)
            continue
        pending = [named]
        while pending:
            path = pending.pop()
            try:
                pending += visit(path, path != named)
            except OSError as error:
                account.problems.append(Problem(Source(path, 0).name, os_message(error)))
    return list(found.values())


def os_message(error: OSError) -> str:
    hint = ": check the path" if isinstance(error, FileNotFoundError) else ""
    cause = error.strerror or str(error)
    return f"{cause[:1].lower()}{cause[1:]}{hint}"
