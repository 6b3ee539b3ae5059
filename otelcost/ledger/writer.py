"""Writing a ledger. When a method returns, its work has been synced to disk."""

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from otelcost.core.errors import OtelcostError
from otelcost.ledger import schema
from otelcost.ledger.rows import FORMAT, Row

_PRUNED_AT_ONCE = 256
_KEY_BITS = {"traces": 32, "replies": 56}
_STEPS = 256  # in which each index is pruned


class LedgerWriter:
    """For one thread at a time. A failed write raises sqlite3.Error and leaves nothing behind."""

    def __init__(self, path: Path, durable: bool = True) -> None:
        try:
            self._db = schema.connect(path, "mode=rwc")
            if not self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
                self._db.executescript(schema.TABLES)  # before WAL mode, so that the file itself says what it is
            if schema.check_format(self._db, path) < FORMAT:  # its rows stay as they are, since each tells its format
                self._db.execute(f"PRAGMA user_version = {FORMAT}")
            self._db.executescript(
                f"""PRAGMA journal_mode = WAL; PRAGMA synchronous = {"FULL" if durable else "OFF"};
                PRAGMA fullfsync = ON; PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = {32 << 20};"""
            )
            self.last_id = schema.last_id(self._db)
            self.losses = int(self._db.execute("SELECT total(requests) FROM losses").fetchone()[0])
        except sqlite3.Error as error:
            raise OtelcostError(f"cannot use {path} as a ledger ({error}): check the path, or name another") from None

    def append(self, rows: Sequence[Row]) -> list[int]:
        """The id of each row. A resend is not stored again, and gets the id that it had."""
        with self._transaction():
            ids = [self._find(row) or self._insert(row) for row in rows]
        self.last_id = max(self.last_id, *ids)
        return ids

    def note_loss(self, cause: str) -> None:
        """One row for each hour and cause, so that a broken sender cannot fill the disk."""
        now = int(time.time())
        self._db.execute(
            "INSERT INTO losses VALUES (?, ?, 1, ?) "
            "ON CONFLICT DO UPDATE SET requests = requests + 1, latest = max(latest, excluded.latest)",
            (now // 3600, cause, now),
        )
        self.losses += 1

    def prune(self, before: float) -> Iterator[int]:
        """Delete what arrived before this time, in short steps between which rows can be appended. Yields counts."""
        self._db.execute("DELETE FROM losses WHERE latest < ?", (before,))
        last = 0
        while True:
            oldest = self._db.execute("SELECT id, received FROM batches ORDER BY id LIMIT ?", (_PRUNED_AT_ONCE,))
            expired = [(batch,) for batch, received in oldest.fetchall() if received < before]
            if not expired:
                break
            with self._transaction():
                self._db.executemany("DELETE FROM batches WHERE id = ?", expired)
            last = expired[-1][0]
            yield len(expired)
        for table, bits in _KEY_BITS.items() if last else ():
            width = (1 << bits) // _STEPS
            for step in range(_STEPS):
                self._db.execute(
                    f"DELETE FROM {table} WHERE key >= ? AND key < ? AND batch <= ? "
                    "AND batch NOT IN (SELECT id FROM batches)",
                    (step * width, (step + 1) * width, last),
                )
                yield 0

    def note_alert(self, alert: str) -> tuple[bool, bool]:
        """Whether the alert is new, and whether a webhook has taken it."""
        known = self._db.execute("SELECT delivered FROM alerts WHERE id = ?", (alert,)).fetchone()
        if known is None:
            self._db.execute("INSERT OR IGNORE INTO alerts VALUES (?, 0)", (alert,))
        return known is None, bool(known and known[0])

    def mark_delivered(self, alert: str) -> None:
        self._db.execute("INSERT OR REPLACE INTO alerts VALUES (?, 1)", (alert,))

    def close(self) -> None:
        # A ledger at rest is one file, which can be copied or read from a read-only place.
        with suppress(sqlite3.Error):  # a reader has it open, and then the -wal file stays
            self._db.execute("PRAGMA journal_mode = DELETE")
        self._db.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def _find(self, row: Row) -> int | None:
        found = self._db.execute("SELECT id FROM batches WHERE digest = ?", (row.digest,)).fetchone()
        return found[0] if found else None

    def _insert(self, row: Row) -> int:
        keys = json.dumps(row.labels)
        self._db.execute("INSERT OR IGNORE INTO label_sets (keys) VALUES (?)", (keys,))
        batch = self._db.execute(
            "INSERT INTO batches VALUES (NULL, ?, ?, ?, ?, (SELECT id FROM label_sets WHERE keys = ?), ?)",
            (row.digest, int(time.time()), row.latest, row.spans, keys, row.data),
        ).lastrowid
        self._db.execute(
            "INSERT OR IGNORE INTO traces SELECT value, ? FROM json_each(?)", (batch, json.dumps(row.trace_keys))
        )
        if row.replies:
            self._db.execute(
                "INSERT OR IGNORE INTO replies SELECT CAST(key AS INTEGER), ?, value FROM json_each(?)",
                (batch, json.dumps(row.replies)),
            )
        return batch or 0
