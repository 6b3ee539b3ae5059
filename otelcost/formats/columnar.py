"""DuckDB, which reads and writes Parquet for us."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def connect(threads: int = 1) -> "DuckDBPyConnection":
    """In memory, and never fetching an extension. With one thread, the process can still fork."""
    import duckdb  # slow to import

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config={"threads": threads, "temp_directory": "", **offline})
