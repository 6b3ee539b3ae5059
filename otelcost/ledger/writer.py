"""Writing a ledger. When a method returns, its work has been synced to disk."""

import json
import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

from otelcost.core.errors import OtelcostError, Problem
from otelcost.core.observations import SpanKey
from otelcost.core.times import EARLIEST, SECOND, is_dated
from otelcost.dialects.other_keys import MOST_KEYS
from otelcost.ledger import rows, schema
from otelcost.ledger.call_table import CallTable
from otelcost.ledger.losses import Times
from otelcost.ledger.reader import deleted_in_format_1
from otelcost.ledger.rows import FORMAT, Row

_PRUNED_AT_ONCE = 256
_INDEXES = {  # each with the bits of its key, and what makes an entry outdated
    "traces": (32, "batch <= :row AND batch NOT IN (SELECT id FROM batches)"),
    "replies": (56, "batch <= :row AND batch NOT IN (SELECT id FROM batches)"),
    "requests": (56, "batch <= :row AND batch NOT IN (SELECT id FROM batches)"),
    "call_ids": (48, "start < (SELECT coalesce(min(first), 0) FROM chunks)"),
}
_STEPS = 256  # in which each index is pruned


class LedgerWriter:
    """For one thread at a time. A failed write raises sqlite3.Error and leaves nothing behind."""

    def __init__(self, path: Path, durable: bool = True) -> None:
        try:
            lacks_its_log = schema.is_ledger(str(path)) and schema.lacks_its_log(str(path))
            self.db = db = schema.connect(path, "mode=rwc")
            # Before WAL mode, so that the file itself says what it is.
            is_new = not db.execute("SELECT 1 FROM sqlite_master").fetchone()
            if is_new or schema.check_format(db, path) < FORMAT:
                deleted = None if is_new else deleted_in_format_1(db)
                record = f"INSERT INTO facts VALUES ('deleted_until', {deleted}); " if deleted else ""
                db.executescript(schema.TABLES.replace("COMMIT;", f"{record}COMMIT;"))
            db.executescript(
                f"""PRAGMA journal_mode = WAL; PRAGMA synchronous = {"FULL" if durable else "NORMAL"};
                PRAGMA fullfsync = ON; PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = {32 << 20};"""
            )
            if lacks_its_log:  # from now on the file itself no longer shows it
                self.note_problems(b"", [Problem(path.name, schema.LOG_IS_MISSING)])
            self.last_id = schema.last_id(db)
        except sqlite3.Error as error:
            raise OtelcostError(f"cannot use {path} as a ledger ({error}): check the path, or name another") from None

    def append(self, rows: Sequence[Row]) -> list[int]:
        """The id of each row. A resend is not stored again, and gets the id that it had."""
        with schema.transaction(self.db):
            ids = [self._find(row) or self._insert(row) for row in rows]
            requests = [(row.request, batch) for row, batch in zip(rows, ids, strict=True) if row.request]
            self.db.executemany("INSERT OR REPLACE INTO requests VALUES (?, ?)", requests)
        self.last_id = max([self.last_id, *ids])
        return ids

    def note_keys(self, keys: Collection[str]) -> None:
        with schema.transaction(self.db):
            self.db.executemany(
                f"INSERT OR IGNORE INTO other_keys SELECT ? WHERE (SELECT count(*) FROM other_keys) < {MOST_KEYS}",
                zip(sorted(keys)),
            )

    def keep(self, labels: tuple[str, ...]) -> None:
        self.db.execute("INSERT OR IGNORE INTO label_sets (keys) VALUES (?)", (json.dumps(labels),))

    def note(self, notes: Collection[str]) -> None:
        """For every report on this ledger."""
        self.db.executemany("INSERT OR IGNORE INTO notes VALUES (?)", zip(notes))

    def note_problems(self, key: bytes, problems: list[Problem]) -> None:
        """In place of those that had this key."""
        if problems:
            encoded = msgspec.msgpack.encode(problems)
            self.db.execute("INSERT OR REPLACE INTO import_problems VALUES (?, ?, NULL)", (key, encoded))
        else:
            self.db.execute("DELETE FROM import_problems WHERE key = ?", (key,))

    def note_loss(self, cause: str, times: Times, requests: int = 1) -> None:
        """One row for each hour and cause, so that a broken sender cannot fill the disk."""
        now = int(time.time())
        with schema.transaction(self.db):
            self.db.execute("DELETE FROM loss_times WHERE (hour, cause) NOT IN (SELECT hour, cause FROM losses)")
            self.db.execute(
                "INSERT INTO losses VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE "
                "SET requests = requests + excluded.requests, latest = max(latest, excluded.latest)",
                (now // 3600, cause, requests, now),
            )
            self.db.execute(
                "INSERT INTO loss_times VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE "
                "SET first = min(first, excluded.first), last = max(last, excluded.last)",
                (now // 3600, cause, *times),
            )

    def awaited(self) -> set[int]:
        return {request for (request,) in self.db.execute("SELECT request FROM awaited")}

    def set_awaited(self, changes: Mapping[int, Times | None]) -> None:
        """The requests that were to be sent again: with their times, or None once they have been."""
        with schema.transaction(self.db):
            for request, times in changes.items():
                if times:
                    self.db.execute("INSERT OR REPLACE INTO awaited VALUES (?, ?, ?)", (request, *times))
                else:
                    self.db.execute("DELETE FROM awaited WHERE request = ?", (request,))

    def note_deleted(self, until: int) -> None:
        self.db.execute(
            "INSERT INTO facts VALUES ('deleted_until', ?) "
            "ON CONFLICT DO UPDATE SET value = max(value, excluded.value)",
            (until,),
        )

    def expired(self, before: float) -> list[int]:
        """The rows that arrived before this time. One that was imported is as old as its last span."""
        age = f"CASE WHEN received THEN received WHEN latest >= {EARLIEST} THEN latest / {SECOND} END"
        return [batch for (batch,) in self.db.execute(f"SELECT id FROM batches WHERE {age} < ? ORDER BY id", (before,))]

    def prune(self, expired: list[int]) -> Iterator[int]:
        """Delete these rows and their calls, in short steps between which rows can be appended. Yields counts."""
        waiting = iter(expired)
        while some := list(islice(waiting, _PRUNED_AT_ONCE)):
            with schema.transaction(self.db):
                self._delete(json.dumps(some))
            yield len(some)
        for table, (bits, is_outdated) in _INDEXES.items() if expired else ():
            width = (1 << bits) // _STEPS
            for step in range(_STEPS):
                self.db.execute(
                    f"DELETE FROM {table} WHERE key >= :first AND key < :first + :width AND {is_outdated}",
                    {"first": step * width, "width": width, "row": expired[-1]},
                )
                yield 0

    def note_alert(self, alert: str) -> tuple[bool, bool]:
        """Whether the alert is new, and whether a webhook has taken it."""
        known = self.db.execute("SELECT delivered FROM alerts WHERE id = ?", (alert,)).fetchone()
        if known is None:
            self.db.execute("INSERT OR IGNORE INTO alerts VALUES (?, 0)", (alert,))
        return known is None, bool(known and known[0])

    def mark_delivered(self, alert: str) -> None:
        self.db.execute("INSERT OR REPLACE INTO alerts VALUES (?, 1)", (alert,))

    def close(self) -> None:
        # A ledger at rest is one file, which can be copied or read from a read-only place.
        with suppress(sqlite3.Error):  # a reader has it open, and then the -wal file stays
            self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # also into a file that has been moved
            self.db.execute("PRAGMA journal_mode = DELETE")
        self.db.close()

    def _delete(self, batches: str) -> None:
        deleted = self.db.execute(
            "DELETE FROM batches WHERE id IN (SELECT value FROM json_each(?)) RETURNING received, latest, data",
            (batches,),
        ).fetchall()
        spans: dict[SpanKey, int] = {}
        for _, _, data in deleted:
            with suppress(*rows.DamagedRow):
                for trace_id, observations in rows.unpack(data).items():
                    spans |= {
                        (trace_id, seen.span_id): seen.start * is_dated(seen.start)
                        for seen in observations
                        if seen.claim
                    }
        table = CallTable(self.db)
        if any(not span_id for _, span_id in spans):  # the table has such calls under numbers, so it must be made anew
            self.db.execute("DELETE FROM call_state")
        table.forget(spans)
        arrivals = [(received * SECOND or latest, latest) for received, latest, _ in deleted]
        self.note_deleted(until := max(min(latest, time) if is_dated(latest) else time for time, latest in arrivals))
        for outdated in (
            "doubts WHERE last <= :time",
            "awaited WHERE last <= :time",
            f"losses WHERE latest < :time / {SECOND}",
        ):
            self.db.execute(f"DELETE FROM {outdated}", {"time": until})

    def _find(self, row: Row) -> int | None:
        found = self.db.execute("SELECT id FROM batches WHERE digest = ?", (row.digest,)).fetchone()
        return found[0] if found else None

    def _insert(self, row: Row) -> int:
        keys = json.dumps(row.labels)
        self.db.execute("INSERT OR IGNORE INTO label_sets (keys) VALUES (?)", (keys,))
        batch = self.db.execute(
            "INSERT INTO batches VALUES (NULL, ?, ?, ?, ?, (SELECT id FROM label_sets WHERE keys = ?), ?)",
            (
                row.digest,
                int(time.time()) if row.received is None else row.received,
                row.latest,
                row.spans,
                keys,
                row.data,
            ),
        ).lastrowid
        self.db.execute(
            "INSERT OR IGNORE INTO traces SELECT value, ? FROM json_each(?)", (batch, json.dumps(row.trace_keys))
        )
        if row.replies:
            self.db.execute(
                "INSERT OR IGNORE INTO replies SELECT CAST(key AS INTEGER), ?, value FROM json_each(?)",
                (batch, json.dumps(row.replies)),
            )
        return batch or 0
