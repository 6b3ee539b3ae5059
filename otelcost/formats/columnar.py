"""DuckDB, which reads and writes Parquet for us."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def connect(threads: int = 1, spill_to: object = "") -> DuckDBPyConnection:
    """In memory, and never fetching an extension. With one thread, the process can still fork."""
    import duckdb  # slow to import

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    room = {"temp_directory": str(spill_to), **({"memory_limit": "600MB"} if spill_to else {})}
    return duckdb.connect(config={"threads": threads, **room, **offline})


def shared() -> DuckDBPyConnection:
    """One for each process, for many small jobs."""
    return _of_process(os.getpid())


@cache
def _of_process(_: int) -> DuckDBPyConnection:
    return connect()


def quoted(text: object) -> str:
    """For the places in a statement that take no parameter."""
    return "'" + str(text).replace("'", "''") + "'"


def unnested(columns: Mapping[str, tuple[str, Sequence[object]]]) -> tuple[str, list[str]]:
    """A query for a table with these names, types and values, and its parameters. JSON is the quickest way in."""
    listed = [
        f"""unnest(from_json(${at}, '["{kind}"]')) AS "{name}" """
        for at, (name, (kind, _)) in enumerate(columns.items(), 1)
    ]
    return f"SELECT {', '.join(listed)}", [msgspec.json.encode(values).decode() for _, values in columns.values()]
