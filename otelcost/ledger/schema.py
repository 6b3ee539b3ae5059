"""A ledger's tables, and how one is told from other files."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from otelcost.core.errors import OtelcostError
from otelcost.ledger.rows import FORMAT

CLAIM_FILE = "-lock"
SIDE_FILES = ("-wal", "-shm", "-journal", CLAIM_FILE)

LOG_IS_MISSING = (
    "its -wal file, with the newest spans, is missing, as when it is copied from a running server: copy it with "
    "sqlite3 LEDGER \"VACUUM INTO 'copy.db'\" instead, or run `otelcost ledger clear-losses` if nothing is missing"
)

_APPLICATION = b"otlc"
_SQLITE = b"SQLite format 3\0"
_BUSY_SECONDS = 5

# Made in one transaction, which also raises a ledger of format 1. Its rows stay, since each tells its format.
TABLES = f"""
BEGIN IMMEDIATE;
PRAGMA application_id = {int.from_bytes(_APPLICATION)};
PRAGMA user_version = {FORMAT};

-- What arrived.
CREATE TABLE IF NOT EXISTS label_sets (id INTEGER PRIMARY KEY, keys TEXT NOT NULL UNIQUE);
CREATE TABLE IF NOT EXISTS batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE,
    received INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    spans INTEGER NOT NULL,
    label_set INTEGER NOT NULL REFERENCES label_sets,
    data BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS traces (key INTEGER, batch INTEGER, PRIMARY KEY (key, batch)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS replies (key INTEGER PRIMARY KEY, batch INTEGER NOT NULL, trace TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS requests (key INTEGER PRIMARY KEY, batch INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS other_keys (key TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS imports (path BLOB PRIMARY KEY, inode TEXT, mark BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS imports_by_inode ON imports (inode);
CREATE TABLE IF NOT EXISTS alerts (id TEXT PRIMARY KEY, delivered INTEGER NOT NULL) WITHOUT ROWID;

-- What did not arrive, or has gone.
CREATE TABLE IF NOT EXISTS losses (
    hour INTEGER, cause TEXT, requests INTEGER, latest INTEGER, PRIMARY KEY (hour, cause)
);
CREATE TABLE IF NOT EXISTS loss_times (hour INTEGER, cause TEXT, first, last, PRIMARY KEY (hour, cause));
CREATE TABLE IF NOT EXISTS awaited (request INTEGER PRIMARY KEY, first INTEGER, last INTEGER);
CREATE TABLE IF NOT EXISTS import_problems (key BLOB PRIMARY KEY, problems BLOB NOT NULL, file BLOB);
CREATE TABLE IF NOT EXISTS unfinished (path BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS notes (note TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;

-- The table of calls, all of which can be made again from the batches.
CREATE TABLE IF NOT EXISTS call_state (rules TEXT NOT NULL, position INTEGER NOT NULL, spans INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS chunks (id INTEGER PRIMARY KEY AUTOINCREMENT, first, last, reach, size);
CREATE TABLE IF NOT EXISTS chunk_calls (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS chunk_columns (id INTEGER PRIMARY KEY, outline BLOB NOT NULL, parquet BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS monthly (month INTEGER PRIMARY KEY, basis BLOB NOT NULL, bundles BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS call_ids (key, size, start, PRIMARY KEY (key, size, start)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS doubts (last, first, doubt BLOB, PRIMARY KEY (last, first, doubt)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS counted (witness, hour, input, output, PRIMARY KEY (witness, hour)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS meters (resource, scope, maker, meter BLOB, PRIMARY KEY (resource, scope));
CREATE INDEX IF NOT EXISTS meters_by_maker ON meters (maker);
CREATE TABLE IF NOT EXISTS series (id TEXT PRIMARY KEY, series BLOB);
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


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Within another, it is part of that one."""
    if connection.in_transaction:
        yield
        return
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def last_id(connection: sqlite3.Connection) -> int:
    """The id of the newest row, even if that has since been deleted."""
    query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'batches'"
    return int(connection.execute(query).fetchone()[0])


def check_format(connection: sqlite3.Connection, path: str | Path) -> int:
    if connection.execute("PRAGMA application_id").fetchone()[0] != int.from_bytes(_APPLICATION):
        raise OtelcostError(f"{path} is a database, but no ledger: name another file")
    if (found := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
        raise OtelcostError(f"{path} has ledger format {found}, and this otelcost knows up to {FORMAT}: upgrade it")
    return int(found)


def is_sound(connection: sqlite3.Connection) -> bool:
    """This reads the whole file."""
    try:
        connection.execute("PRAGMA shrink_memory")  # a page in the cache would not be read again
        return connection.execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]
    except sqlite3.Error as error:
        return not is_corruption(error)


def read_past_a_cut(connection: sqlite3.Connection) -> str:
    """SQLite refuses all of a file that is shorter than its header says, unless it is told not to. Gives the damage."""
    try:
        connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()
    except sqlite3.DatabaseError as error:
        if not is_corruption(error):
            raise
        connection.execute("PRAGMA writable_schema = ON")
        return str(error)
    return ""


def is_corruption(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
