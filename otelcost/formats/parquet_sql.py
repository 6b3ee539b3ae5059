"""The DuckDB expression that writes a Parquet row as the JSON that the row readers expect."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duckdb.sqltypes import DuckDBPyType

ZONELESS_TIMES = frozenset(("timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"))

_ID = re.compile(r"(?:^|\.)(?:trace|span|parent|parent_?span)?_?id$", re.IGNORECASE)


def row_as_json(columns: Mapping[str, DuckDBPyType]) -> str:
    """As bytes. A null column stays, so that all rows have the same keys."""
    cells = (f"{_quoted(name)} := {_plain(_quoted(name), kind, name)}" for name, kind in columns.items())
    return f"encode(to_json(struct_pack({', '.join(cells)})))"


def _plain(value: str, kind: DuckDBPyType, name: str, depth: int = 0) -> str:
    """`value` itself, if JSON can hold it as it is."""
    if kind.id.startswith("timestamp"):
        return f"epoch_ns({value})"  # as text, it would be in this machine's zone
    if kind.id == "blob":
        return _binary_id(value) if _ID.search(name) else _text(value)
    if kind.id in ("float", "double"):  # NaN is an empty cell, and infinity stays to show as a bad count
        return f"CASE WHEN isfinite({value}) THEN to_json({value}) WHEN isinf({value}) THEN to_json({value}::TEXT) END"
    if kind.id not in ("list", "map", "struct"):
        return value
    children: dict[str, Any] = dict(kind.children)
    item = f"item{depth}"
    if kind.id == "list":
        each = _plain(item, children["child"], name, depth + 1)
        return value if each == item else f"list_transform({value}, lambda {item}: {each})"
    if kind.id == "map":
        key, held = (_plain(f"{item}.{part}", children[part], "", depth + 1) for part in ("key", "value"))
        if (key, held) == (f"{item}.key", f"{item}.value"):
            return value
        return f"map_from_entries(list_transform(map_entries({value}), lambda {item}: ({key}, {held})))"
    fields = ", ".join(
        f"{_quoted(field)} := {_plain(f'({value}).{_quoted(field)}', child, field, depth + 1)}"
        for field, child in children.items()
    )
    # A struct has the fields of all rows. Patching an empty object leaves out those that are null in this one.
    return f"CASE WHEN {value} IS NOT NULL THEN json_merge_patch('{{}}', to_json(struct_pack({fields}))) END"


def _binary_id(value: str) -> str:
    """Sixteen bytes may be a trace id, or the hex digits of a span id."""
    is_raw = f"octet_length({value}) IN (8, 16) AND NOT regexp_full_match({_text(value)}, '[0-9a-fA-F]{{16}}')"
    return f"CASE WHEN {is_raw} THEN lower(hex({value})) ELSE {_text(value)} END"


def _text(value: str) -> str:
    return f"decode({value}, 'replace')"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
