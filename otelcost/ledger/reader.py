"""Reading a ledger, which a server may be writing. Rows are never changed, so an id marks a moment."""

import json
import os
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from otelcost.core.errors import Problem
from otelcost.core.observations import Traces
from otelcost.core.teaching import Teachings
from otelcost.core.times import LATEST, SECOND, instant
from otelcost.ledger import rows, schema
from otelcost.ledger.call_table import CallTable
from otelcost.ledger.losses import Loss, losses_in

Damage = (sqlite3.DatabaseError, *rows.DamagedRow)
READ_ONLY, A_COPY, WRITABLE = "mode=ro", "immutable=1", "mode=rw"


class Extent(NamedTuple):
    """Consecutive rows, both ends included."""

    first: int
    last: int
    spans: int
    stored_bytes: int


class Unkept(NamedTuple):
    """The rows that were stored without some key."""

    spans: int
    latest: int  # when the last of their spans started
    is_all: bool


class LedgerReader:
    """For one thread at a time. Rows on a damaged page are passed over, and `damage` says so."""

    def __init__(self, path: str | Path, teachings: Teachings = (), mode: str = READ_ONLY) -> None:
        self.path = Path(path)
        self.teachings = teachings
        self.mode = mode
        self.damage = ""
        self._db = schema.connect(path, mode)
        if mode == WRITABLE:  # only the table of calls is written, which can wait and can be made again
            self._db.executescript("PRAGMA busy_timeout = 60000; PRAGMA synchronous = NORMAL")
        elif cut := schema.read_past_a_cut(self._db):
            self.damage = cut
        self.format = schema.check_format(self._db, path)
        self.table = CallTable(self._db)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def at_one_moment(self) -> Iterator[None]:
        self._db.execute("BEGIN")
        try:
            yield
        finally:
            self._db.rollback()

    def last_id(self) -> int:
        return schema.last_id(self._db)

    def spans_after(self, position: int, last: int = rows.LATEST_TIME) -> int:
        return sum(spans for _, spans in self._between("spans", position + 1, last))

    def kept_keys(self) -> set[str]:
        return {key for keys in self._label_sets().values() for key in keys if not key.startswith(rows.MAPPED)}

    def other_keys(self) -> set[str]:
        return self.seen_keys() - self.kept_keys()

    def seen_keys(self) -> set[str]:
        """The names of short attributes."""
        found = self._db.execute("SELECT key FROM other_keys") if self.format > 1 else ()
        return {key for (key,) in found}

    def unkept(self, key: str) -> Unkept | None:
        lacking = {number for number, keys in self._label_sets().items() if key not in keys}
        if not lacking:
            return None
        stored = list(self._between("label_set, spans, latest", 1, self.last_id()))
        without = [(spans, latest) for _, number, spans, latest in stored if number in lacking]
        spans, latest = sum(spans for spans, _ in without), max((latest for _, latest in without), default=0)
        return Unkept(spans, min(latest, LATEST), len(without) == len(stored)) if spans else None

    def losses(self, has_come: Callable[[int], bool] | None = None) -> list[Loss]:
        """`has_come` says whether a request that this ledger awaits has been stored, here or elsewhere."""
        return losses_in(self._db, self.path, self.format > 1, has_come or self.has_request)

    def has_request(self, key: int) -> bool:
        return self.format > 1 and bool(self._db.execute("SELECT 1 FROM requests WHERE key = ?", (key,)).fetchone())

    def import_problems(self) -> list[Problem]:
        """What could not be read, or has not been yet, of the files that were imported."""
        if self.format == 1:
            return []
        found = self._db.execute("SELECT problems FROM import_problems")
        problems = [each for (some,) in found for each in msgspec.msgpack.decode(some, type=list[Problem])]
        path, number = self._db.execute("SELECT min(path), count(*) FROM unfinished").fetchone()
        if number:
            files = os.fsdecode(path) + (f" and {number - 1:,} more" if number > 1 else "")
            problems.append(Problem(self.path.name, f"the import of {files} has not finished: wait, or run it again"))
        return problems

    def notes(self) -> list[str]:
        return [note for (note,) in (self._db.execute("SELECT * FROM notes") if self.format > 1 else ())]

    def unmappable(self) -> Iterator[Problem]:
        """The attributes that `emitters` gives a meaning, and that were not stored since they had none."""
        for key in sorted(self.seen_keys() & rows.mapped_keys(self.teachings)):
            if without := self.unkept(rows.MAPPED + key):
                fix = f"use --since {instant(without.latest + SECOND)}, or import the files into a new ledger"
                message = f"'{key}' was not stored before `emitters` named it, so calls may be missing: {fix}"
                yield Problem(self.path.name, message, 0, without.latest)

    def deleted_until(self) -> int | None:
        """Spans that started up to this time may have been deleted by retention."""
        if self.format > 1:
            found = self._db.execute("SELECT value FROM facts WHERE name = 'deleted_until'").fetchone()
            return found[0] if found else None
        return deleted_in_format_1(self._db)

    def traces_with_replies(self, keys: Collection[int], before: int) -> set[str]:
        """The traces in which these `rows.reply_keys` first came, before this row."""
        found = self._db.execute(
            "SELECT trace FROM json_each(?) CROSS JOIN replies ON replies.key = value AND batch < ?",
            (json.dumps(list(keys)), before),
        )
        return {trace_id for (trace_id,) in found}

    def next_extent(self, after: int, last: int, spans: int) -> Extent | None:
        """The rows that follow `after`, until they hold this many spans."""
        end = count = size = 0
        for batch, more, length in self._between("spans, length(data)", after + 1, last):
            end, count, size = batch, count + more, size + length
            if count >= spans:
                break
        return Extent(after + 1, end, count, size) if end else None

    def data(self, first: int, last: int) -> list[tuple[int, bytes]]:
        """When each row arrived, in seconds, and what `rows.unpack` takes."""
        return [(received, data) for _, received, data in self._between("received, data", first, last)]

    def rows_after(self, position: int, last: int) -> Iterator[tuple[int, tuple[str, ...], bytes]]:
        """When each arrived, the keys that it was stored with, and its data."""
        keys = self._label_sets()
        for _, received, number, data in self._between("received, label_set, data", position + 1, last):
            yield received, tuple(sorted(keys[number])), data

    def digest(self, row: int) -> bytes:
        return next((digest for _, digest in self._between("digest", row, row)), b"")

    def unpack(self, data: bytes, only: Collection[str] | None = None) -> Traces:
        try:
            return rows.unpack(data, only, self.teachings)
        except rows.DamagedRow as error:
            self.damage = str(error)
            return {}

    def history(self, trace_ids: Collection[str], before: int) -> Iterator[tuple[int, int, Traces]]:
        """What the rows before this one hold of these traces, with each row's id and when it arrived."""
        found = self._db.execute(
            "SELECT DISTINCT batch FROM json_each(?) CROSS JOIN traces ON traces.key = value AND batch < ? ORDER BY 1",
            (json.dumps([rows.trace_key(trace_id) for trace_id in trace_ids]), before),
        )
        for (batch,) in found.fetchall():
            for received, data in self.data(batch, batch):
                yield batch, received, self.unpack(data, trace_ids)

    def _label_sets(self) -> dict[int, set[str]]:
        return {number: set(json.loads(keys)) for number, keys in self._db.execute("SELECT * FROM label_sets")}

    def _between(self, columns: str, first: int, last: int) -> Iterator[Any]:
        """Past a damaged page, it goes on one row at a time."""
        query = f"SELECT id, {columns} FROM batches WHERE id BETWEEN ? AND ? ORDER BY id"
        while first <= last:
            try:
                with closing(self._db.execute(query, (first, last))) as found:
                    for row in found:
                        if None in row:  # the file was cut off within its page
                            self.damage = self.damage or "a row is cut off"
                        else:
                            first = row[0] + 1
                            yield row
                return
            except sqlite3.OperationalError:
                raise
            except sqlite3.DatabaseError as error:
                self.damage, last = str(error), min(last, self.last_id())
            with suppress(sqlite3.DatabaseError):
                yield from [row for row in self._db.execute(query, (first, first)) if None not in row]
            first += 1


def deleted_in_format_1(db: sqlite3.Connection) -> int | None:
    """It kept no record, but ids are never used again."""
    oldest = db.execute("SELECT id, received FROM batches ORDER BY id LIMIT 1").fetchone()
    if oldest is None:
        return LATEST if schema.last_id(db) else None
    return int(oldest[1]) * SECOND if oldest[0] > 1 else None
