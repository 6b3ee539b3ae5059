"""The calls and doubts that a ledger's rows resolve to, up to some row. There are no dollars in it."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from otelcost.accounting.traces import PART_MARK
from otelcost.accounting.tracker import Change
from otelcost.core.doubts import Doubt
from otelcost.core.observations import Call, SpanKey
from otelcost.core.teaching import Teachings
from otelcost.core.times import LATEST
from otelcost.core.version import VERSION
from otelcost.dialects.reteaching import fingerprint
from otelcost.ledger import chunks
from otelcost.ledger.chunks import Chunk, Extent

DERIVED = ("chunks", "chunk_calls", "chunk_columns", "monthly", "call_ids", "doubts", "counted", "meters", "series")

_RULES = (
    "accounting/*.py",
    "core/*.py",
    "ledger/bundles.py",
    "ledger/chunks.py",
    "ledger/follower.py",
    "pricing/pricer.py",
    "dialects/*.py",
)
_MOST_WITH_ONE_ID = 256


class State(NamedTuple):
    rules: str
    position: int  # the last row that is in the table
    spans: int


def rules_of(teachings: Teachings) -> str:
    return f"{VERSION} {_source()} {fingerprint(teachings)}"


@cache
def _source() -> str:
    """Any change to the counting rules outdates a table, with no number for anyone to forget."""
    package, digest = Path(__file__).parents[1], blake2b(digest_size=8)
    for path in sorted(path for pattern in _RULES for path in package.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class Revision(Struct):
    """What a run of changes comes to."""

    gone: dict[SpanKey, int] = field(default_factory=dict)  # with their times; all that are added are here too
    added: dict[SpanKey, Call] = field(default_factory=dict)
    doubts: dict[Doubt, bool] = field(default_factory=dict)  # whether each now stands

    def add(self, change: Change) -> None:
        for call in change.withdrawn:
            self.gone.setdefault(call.key, chunks.time_of(call))
            self.added.pop(call.key, None)
        for call in change.added:
            self.gone.setdefault(call.key, chunks.time_of(call))
            self.added[call.key] = call
        self.doubts |= dict.fromkeys(change.settled, False) | dict.fromkeys(change.raised, True)


class CallTable:
    """The caller begins the transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.db = connection

    def state(self) -> State | None:
        found = self.db.execute("SELECT * FROM call_state").fetchone()
        return State(*found) if found else None

    def extents(self) -> dict[int, Extent]:
        return {row[0]: Extent(*row[1:]) for row in self.db.execute("SELECT * FROM chunks ORDER BY first, id")}

    def calls(self, chunk: int) -> list[Call]:
        return chunks.unpack(self.data(chunk))

    def data(self, chunk: int) -> bytes:
        return self._blob("data FROM chunk_calls", chunk)

    def parquet(self, chunk: int) -> bytes:
        return self._blob("parquet FROM chunk_columns", chunk)

    def with_columns(self) -> set[int]:
        return {chunk for (chunk,) in self.db.execute("SELECT id FROM chunk_columns")}

    def outline(self, chunk: int) -> bytes:
        return self._blob("outline FROM chunk_columns", chunk)

    def _blob(self, place: str, chunk: int) -> bytes:
        found = self.db.execute(f"SELECT {place} WHERE id = ?", (chunk,)).fetchone()
        return found[0] if found else b""

    def doubts(self, since: int = 0) -> set[Doubt]:
        found = self.db.execute("SELECT doubt FROM doubts WHERE last >= ?", (max(min(since, LATEST), 0),))
        return {msgspec.msgpack.decode(each, type=Doubt) for (each,) in found}

    def times_of_ids(self, ids: Iterable[tuple[str, int]]) -> set[int]:
        """When the calls started that have these response ids, and these input counts unless either is 0."""
        asked = [(chunks.id_key(response_id), size) for response_id, size in ids]
        found = self.db.execute(
            "SELECT DISTINCT start FROM json_each(?) CROSS JOIN call_ids ON call_ids.key = value ->> 0 "
            "WHERE size IN (0, value ->> 1) OR value ->> 1 = 0 LIMIT ?",
            (json.dumps(asked), len(asked) * _MOST_WITH_ONE_ID),
        )
        return {start for (start,) in found}

    def holding(self, gone: dict[SpanKey, int]) -> Iterator[tuple[int, list[Call]]]:
        """Each chunk that has any of these calls, with the calls that it has besides."""
        times = sorted(set(gone.values()))
        for chunk, extent in self.extents().items() if gone else ():
            if chunks.has_any(extent.first, extent.last, times):
                calls = self.calls(chunk)
                left = [call for call in calls if (call.trace_id, call.span_id) not in gone]
                if len(left) < len(calls):
                    yield chunk, left

    def prepare(self, revision: Revision) -> Callable[[], None]:
        """Gives the function that writes it. All slow work is done by then, since a write holds up ingest."""
        changed = dict(self.holding(revision.gone))
        pool = list(revision.added.values())
        for chunk, extent in self.extents().items() if pool else ():
            if extent.size < chunks.FULL and chunk not in changed:
                changed[chunk] = self.calls(chunk)
        pool += [call for left in changed.values() if len(left) < chunks.FULL for call in left]
        still_full = [left for left in changed.values() if len(left) >= chunks.FULL]
        packed = list(map(chunks.pack, (*still_full, *chunks.cut(pool))))
        ids = msgspec.json.encode(chunks.ids_of(revision.added.values()))

        def write() -> None:
            for table in ("chunks", "chunk_calls", "chunk_columns"):
                self.db.executemany(f"DELETE FROM {table} WHERE id = ?", zip(changed))
            for each in packed:
                self.insert(each)
            self.add_ids(ids)
            self.set_doubts(revision.doubts)

        return write

    def forget(self, spans: dict[SpanKey, int]) -> None:
        """Take out the calls of spans that have been deleted."""
        parts = {
            call.key: call.start
            for chunk, extent in self.extents().items()
            if chunks.has_any(extent.first, extent.last, sorted(spans.values()))
            for call in self.calls(chunk)
            if (call.trace_id, call.span_id.rpartition(PART_MARK)[0]) in spans
        }
        self.prepare(Revision(spans | parts))()

    def insert(self, chunk: Chunk) -> None:
        number = self.db.execute("INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?)", chunk.extent).lastrowid
        self.db.execute("INSERT INTO chunk_calls VALUES (?, ?)", (number, chunk.data))
        if chunk.columns:
            self.db.execute("INSERT INTO chunk_columns VALUES (?, ?, ?)", (number, *chunk.columns))

    def add_ids(self, ids: bytes) -> None:
        """`chunks.ids_of`, as JSON."""
        rows = sorted(msgspec.json.decode(ids, type=list[tuple[int, int, int]]))
        self.db.executemany("INSERT OR IGNORE INTO call_ids VALUES (?, ?, ?)", rows)

    def set_doubts(self, doubts: dict[Doubt, bool]) -> None:
        for doubt, stands in doubts.items():
            self.db.execute(
                "INSERT OR IGNORE INTO doubts VALUES (?, ?, ?)"
                if stands
                else "DELETE FROM doubts WHERE (last, first, doubt) = (?, ?, ?)",
                (min(doubt.end, LATEST), min(doubt.start, LATEST), msgspec.msgpack.encode(doubt)),
            )

    def add_columns(self) -> None:
        """To the full chunks that lack them. It takes a while, so it is for outside a transaction."""
        lacking = "SELECT id FROM chunks WHERE size >= ? AND first > 0 AND id NOT IN (SELECT id FROM chunk_columns)"
        for (chunk,) in self.db.execute(lacking, (chunks.FULL,)).fetchall():
            columns = chunks.columns_of(self.calls(chunk))
            self.db.execute("INSERT INTO chunk_columns SELECT id, ?, ? FROM chunks WHERE id = ?", (*columns, chunk))
