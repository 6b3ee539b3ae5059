"""The files that an import could not read whole. Each stays on record until it comes again, under any name."""

import os
import sqlite3
from contextlib import suppress
from hashlib import blake2b

import msgspec
from msgspec import Struct

from otelcost.core.errors import Problem
from otelcost.engine import marks
from otelcost.engine.marks import Mark
from otelcost.engine.sources import Source

_EDGE_BYTES = 4096


class _Faulty(Struct):
    """How to know the file again, since a log's name soon goes to another."""

    path: bytes
    traces: list[str]  # the first and the last that could be read
    spans: int
    edges: tuple[int, bytes, bytes] | None  # a length, and digests of that much of its start and of its end


class Unmended:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        found = connection.execute("SELECT key, file FROM import_problems WHERE file IS NOT NULL")
        self._files = {key: msgspec.msgpack.decode(file, type=_Faulty) for key, file in found}

    def traces(self) -> frozenset[str]:
        """Those by which they are known."""
        return frozenset(trace_id for file in self._files.values() for trace_id in file.traces)

    def replace(self, source: Source, read: Mark, traces: set[str], problems: list[Problem]) -> None:
        """`read` is of all of the file, and `traces` has those of `self.traces()` that are in it."""
        path = marks.path_of(source)
        for key, old in list(self._files.items()):
            if old.traces:
                is_more = read.spans > old.spans or old.path == path or bool(problems)
                is_the_same = traces.issuperset(old.traces) and read.spans >= old.spans and is_more
            else:
                is_the_same = old.path == path and _shares_an_edge(source, old)
            if is_the_same:
                self._db.execute("DELETE FROM import_problems WHERE key = ?", (key,))
                del self._files[key]
        if problems:
            edges = None if read.traces else _edges(source, min((source.size or 0) // 2, _EDGE_BYTES))
            file = msgspec.msgpack.encode(faulty := _Faulty(path, read.traces, read.spans, edges))
            self._files[key := os.urandom(16)] = faulty
            self._db.execute(
                "INSERT INTO import_problems VALUES (?, ?, ?)", (key, msgspec.msgpack.encode(problems), file)
            )


def _shares_an_edge(source: Source, old: _Faulty) -> bool:
    if not old.edges or not (now := _edges(source, old.edges[0])):
        return True
    return now[1] == old.edges[1] or now[2] == old.edges[2]


def _edges(source: Source, size: int) -> tuple[int, bytes, bytes] | None:
    if marks.can_grow(source):
        with suppress(OSError), open(source.location, "rb") as file:
            head = file.read(size)
            file.seek(max(os.fstat(file.fileno()).st_size - size, 0))
            return size, blake2b(head).digest(), blake2b(file.read()).digest()
    return None
