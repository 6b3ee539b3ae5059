"""The bundles of each month, saved for the one query that a server asks of all history whenever it starts."""

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain

import msgspec

from otelcost.accounting.query import Query
from otelcost.core.observations import Call
from otelcost.core.times import DAY
from otelcost.ledger.bundles import Columns
from otelcost.ledger.call_table import CallTable
from otelcost.pricing.pricer import Pricer

_MONTH = 30 * DAY
_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(list[Call]).decode


def monthly_bundles(table: CallTable, chunks: Collection[int], query: Query, pricer: Pricer) -> Iterator[list[Call]]:
    """For chunks that have columns. A chunk never changes, so only a month with other chunks is added up again."""
    months: dict[int, list[int]] = defaultdict(list)
    for chunk, extent in table.extents().items():
        if chunk in chunks:
            months[extent.first // _MONTH].append(chunk)

    def basis(month: int, bundles: list[Call]) -> bytes:
        return _encode((months[month], query.keys, [pricer.steps(each.claim) for each in bundles]))

    saved = {month: (known, _decode(data)) for month, known, data in table.db.execute("SELECT * FROM monthly")}
    for month, some in months.items():
        known, bundles = saved.get(month, (b"", []))
        if known != basis(month, bundles):
            columns = Columns(1)
            for chunk in some:
                columns.add(table, chunk)
            bundles = list(chain.from_iterable(columns.bundles(query, [pricer])))
            with suppress(sqlite3.OperationalError):  # the disk is full
                row = month, basis(month, bundles), _encode(bundles)
                table.db.execute("INSERT OR REPLACE INTO monthly VALUES (?, ?, ?)", row)
        yield bundles
