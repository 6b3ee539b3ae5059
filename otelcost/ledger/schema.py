"""A ledger's tables, and how one is told from other files."""

import os
import sqlite3
from pathlib import Path

from otelcost.core.errors import OtelcostError
from otelcost.ledger.rows import FORMAT

SIDE_FILES = ("-wal", "-shm", "-journal")

_APPLICATION = b"otlc"
_SQLITE = b"SQLite format 3\0"
_BUSY_SECONDS = 5

TABLES = f"""
BEGIN IMMEDIATE;
PRAGMA application_id = {int.from_bytes(_APPLICATION)};
PRAGMA user_version = {FORMAT};
CREATE TABLE label_sets (id INTEGER PRIMARY KEY, keys TEXT NOT NULL UNIQUE);
CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE,
    received INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    spans INTEGER NOT NULL,
    label_set INTEGER NOT NULL REFERENCES label_sets,
    data BLOB NOT NULL
);
CREATE TABLE traces (key INTEGER, batch INTEGER, PRIMARY KEY (key, batch)) WITHOUT ROWID;
CREATE TABLE replies (key INTEGER PRIMARY KEY, batch INTEGER NOT NULL, trace TEXT NOT NULL);
CREATE TABLE losses (hour INTEGER, cause TEXT, requests INTEGER, latest INTEGER, PRIMARY KEY (hour, cause));
CREATE TABLE alerts (id TEXT PRIMARY KEY, delivered INTEGER NOT NULL) WITHOUT ROWID;
COMMIT;
"""


def _header(path: str) -> bytes:
    """Closing a file drops the process's locks on it, so never call this while a connection is open."""
    with open(path, "rb") as file:
        return file.read(100)


def is_ledger(path: str) -> bool:
    try:
        header = _header(path)
    except OSError:
        return False
    return header.startswith(_SQLITE) and header[68:72] == _APPLICATION


def lacks_its_log(path: str) -> bool:
    """Whether the file was copied from under a running server, whose newest rows are in the -wal file."""
    return _header(path)[18:19] == b"\2" and not os.path.exists(f"{os.path.realpath(path)}-wal")


def connect(path: str | Path, mode: str) -> sqlite3.Connection:
    uri = f"{Path(path).absolute().as_uri()}?{mode}"
    return sqlite3.connect(uri, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)


def last_id(connection: sqlite3.Connection) -> int:
    """The id of the newest row, even if that has since been deleted."""
    return int(connection.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()[0])


def check_format(connection: sqlite3.Connection, path: str | Path) -> int:
    if connection.execute("PRAGMA application_id").fetchone()[0] != int.from_bytes(_APPLICATION):
        raise OtelcostError(f"{path} is a database, but no ledger: name another file")
    if (found := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
        raise OtelcostError(f"{path} has ledger format {found}, and this otelcost knows up to {FORMAT}: upgrade it")
    return int(found)
