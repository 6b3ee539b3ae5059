"""The rows of a Parquet file as JSON lines, so that the readers of JSON rows serve both."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from typing import IO, TYPE_CHECKING, NamedTuple

from otelcost.formats import clickhouse, columnar, limits, shapes
from otelcost.formats.json_records import read_record
from otelcost.formats.limits import NotATraceError, UnreadableError
from otelcost.formats.parquet_sql import ZONELESS_TIMES, row_as_json
from otelcost.formats.plain import SpanGatherer
from otelcost.formats.strangers import ExportedCallsError, are_exported_calls, shows_spans

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAGIC = b"PAR1"
NO_ZONE = (
    "A Parquet file has times with no zone, so they were taken as UTC. If they are local, give the column its zone."
)

_ROWS_AT_ONCE = 64
_PATTERN = re.compile(r"[*?\[{\ud800-\udfff]")  # DuckDB would expand such a path, or cannot spell it
# A folder named `day=1` adds no column, and one prompt that is not UTF-8 loses no row.
_TABLE = "read_parquet($path, hive_partitioning = false, utf8_validation = 'replace')"
_SCHEMA = "SELECT value FROM parquet_kv_metadata($path) WHERE key = 'schema'"


class Rows(NamedTuple):
    lines: bytes
    note: str  # what was assumed in order to read them


def read_rows(head: bytes, stream: IO[bytes]) -> Iterator[Rows]:
    """A piece at a time. Raises UnreadableError at damage, after yielding the rows before it."""
    import duckdb  # slow to import

    with _on_disk(head, stream) as path, closing(columnar.connect()) as database:
        try:
            yield from _read(database, path)
        except (duckdb.Error, UnicodeDecodeError) as error:  # DuckDB's message may quote the damaged bytes
            cause = str(error).replace(path, "").partition("\n")[0].replace(" ''", "").replace(' ""', "")
            raise UnreadableError(
                f"the Parquet file is corrupt or cut off ({cause:.160}): copy or export it again"
            ) from None


@contextmanager
def _on_disk(head: bytes, stream: IO[bytes]) -> Iterator[str]:
    """Its index is at its end, and DuckDB reads only what has a path."""
    name = getattr(stream, "name", None)
    if isinstance(name, str) and os.path.isabs(name) and os.path.isfile(name) and not _PATTERN.search(name):
        yield name
        return
    with tempfile.TemporaryDirectory(prefix="otelcost-") as folder:
        with open(path := os.path.join(folder, "rows.parquet"), "wb") as copy:
            copy.write(head)
            shutil.copyfileobj(stream, copy, limits.PIECE_BYTES)
        yield path


def _read(database: DuckDBPyConnection, path: str) -> Iterator[Rows]:
    file = {"path": path}
    database.execute("SET enable_external_file_cache = false")  # it would keep every byte that is read
    columns = {name: kind for name, kind, *_ in database.execute(f"FROM {_TABLE} LIMIT 0", file).description}
    schemas = [schema for (schema,) in database.execute(_SCHEMA, file).fetchall()]
    if are_exported_calls(list(columns)) or any(schema.startswith(b"otelcost.calls.") for schema in schemas):
        raise ExportedCallsError
    if clickhouse.is_span(columns) or clickhouse.is_log(columns):
        columns = {name: kind for name, kind in columns.items() if name in clickhouse.COLUMNS}
    result = database.execute(f"SELECT {row_as_json(columns)} FROM {_TABLE}", file)
    groups = ([line for (line,) in rows] for rows in iter(lambda: result.fetchmany(_ROWS_AT_ONCE), []))
    first = next(groups, [])
    _refuse_other_data(list(columns), first)
    note = NO_ZONE if any(kind.id in ZONELESS_TIMES for kind in columns.values()) else ""
    for lines in _in_pieces(chain([first], groups)):
        yield Rows(lines, note)


def _refuse_other_data(names: list[str], first: list[bytes]) -> None:
    """Every row has the same columns, so a few rows tell what a file of any size holds."""
    if clickhouse.is_log(names) or shapes.is_span(dict.fromkeys(names)):
        return
    found = SpanGatherer([])
    for line in first:  # spans may be inside a column
        with suppress(NotATraceError):
            read_record(line, found)
    if not found.batches and not found.damaged:
        listed = f"{', '.join(names[:5]):.100}"
        error = NotATraceError(f"this Parquet file is no trace: found the columns {listed}. {shapes.ACCEPTED}")
        error.may_hold_spend = not clickhouse.is_metric(names) and any(map(shows_spans, first))
        raise error


def _in_pieces(groups: Iterator[list[bytes]]) -> Iterator[bytes]:
    lines: list[bytes] = []
    size = 0
    try:
        for line in chain.from_iterable(groups):
            lines.append(line)
            if (size := size + len(line)) >= limits.PIECE_BYTES:
                yield b"\n".join((*lines, b""))
                lines, size = [], 0
    except Exception:
        yield b"\n".join((*lines, b""))
        raise
    yield b"\n".join((*lines, b""))
