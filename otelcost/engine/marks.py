"""How far each file has been imported, so that the next import reads only what is new."""

import os
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from otelcost.engine import remote
from otelcost.engine.sources import Source

_SAMPLE_BYTES = 64 << 10


class Mark(Struct):
    version: str = ""  # of the file, when it was read
    done: int = 0  # bytes that were read without a fault; for a ledger, its last row
    sample: bytes = b""  # a digest of their start and their end
    lines: int = 0
    records: int = 0
    spans: int = 0
    traces: list[str] = field(default_factory=list)  # the first and the last


class Marks:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def of(self, source: Source) -> Mark:
        found = self._db.execute("SELECT mark FROM imports WHERE path = ?", (path_of(source),)).fetchone()
        return msgspec.msgpack.decode(found[0], type=Mark) if found else Mark()

    def place_in(self, source: Source) -> Mark:
        """Where to go on in a file that may have grown, or have had another name. One that was replaced starts over."""
        found = self._db.execute("SELECT mark FROM imports WHERE inode = ?", (_inode(source),))
        for mark in sorted((msgspec.msgpack.decode(each, type=Mark) for (each,) in found), key=lambda each: -each.done):
            # A file of the same size and another version has been rewritten.
            may_be_intact = mark.done < (source.size or 0) or mark.version == source.version
            if mark.sample and may_be_intact and mark.sample == sample(source, mark.done):
                return mark
        return Mark()

    def begin(self, sources: Iterable[Source]) -> None:
        """Until each is saved, the ledger says that it lacks spans."""
        self._db.executemany("INSERT OR IGNORE INTO unfinished VALUES (?)", [(_name(each),) for each in sources])

    def save(self, source: Source, mark: Mark) -> None:
        saved = path_of(source), _inode(source), msgspec.msgpack.encode(mark)
        self._db.execute("INSERT OR REPLACE INTO imports VALUES (?, ?, ?)", saved)
        self._db.execute("DELETE FROM unfinished WHERE path = ?", (_name(source),))


def can_grow(source: Source) -> bool:
    return source.size is not None and not remote.is_url(source.path)


def sample(source: Source, size: int) -> bytes:
    if can_grow(source):
        with suppress(OSError), replace(source, window=(0, size)).open() as file:
            head = file.read(_SAMPLE_BYTES)
            file.seek(max(size - _SAMPLE_BYTES, len(head)))
            return blake2b(head + file.read(), digest_size=16).digest()
    return b""


def path_of(source: Source) -> bytes:
    if source.size is None and not remote.is_url(source.path):  # each pipe has other data
        return os.urandom(16)
    return os.fsencode(source.name if remote.is_url(source.path) else os.path.realpath(source.location))


def _name(source: Source) -> bytes:
    return os.fsencode(source.name) if source.size is None else path_of(source)


def _inode(source: Source) -> str | None:
    with suppress(OSError):
        status = os.stat(source.location)
        return f"{status.st_dev} {status.st_ino}" if can_grow(source) and status.st_ino else None
    return None
