"""DuckDB, which reads and writes Parquet for us."""

import os
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def connect(threads: int = 1) -> "DuckDBPyConnection":
    """In memory, and never fetching an extension. With one thread, the process can still fork."""
    import duckdb  # slow to import

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config={"threads": threads, "temp_directory": "", **offline})


def shared() -> "DuckDBPyConnection":
    """One for each process, for many small jobs."""
    return _of_process(os.getpid())


@cache
def _of_process(_: int) -> "DuckDBPyConnection":
    return connect()


def quoted(text: object) -> str:
    """For the places in a statement that take no parameter."""
    return "'" + str(text).replace("'", "''") + "'"
