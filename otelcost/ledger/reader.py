"""Reading a ledger, which a server may be writing. Rows are never changed, so an id marks a moment."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple, Self

from otelcost.core.observations import Traces
from otelcost.ledger import rows, schema
from otelcost.ledger.losses import Loss


class Extent(NamedTuple):
    """Consecutive rows, both ends included."""

    first: int
    last: int
    spans: int
    stored_bytes: int


class LabelSet(NamedTuple):
    """The keys that some of the rows were stored with."""

    keys: list[str]
    spans: int
    latest: int  # when the last of those spans started


class LedgerReader:
    """For one thread at a time. Raises sqlite3.Error or `rows.DamagedRow` if the file is damaged."""

    def __init__(self, path: str | Path, is_copy: bool = False) -> None:
        self._db = schema.connect(path, "immutable=1" if is_copy else "mode=ro")
        schema.check_format(self._db, path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def last_id(self) -> int:
        return schema.last_id(self._db)

    def label_sets(self, last: int) -> list[LabelSet]:
        found = self._db.execute(
            "SELECT keys, sum(spans), max(latest) FROM batches JOIN label_sets ON label_set = label_sets.id "
            "WHERE batches.id <= ? GROUP BY label_set",
            (last,),
        )
        return [LabelSet(json.loads(keys), spans, latest) for keys, spans, latest in found]

    def losses(self, since: int | None = None) -> list[Loss]:
        """Those that may have held calls from this time on, in nanoseconds. A span arrives after it starts."""
        found = self._db.execute(
            "SELECT cause, sum(requests), max(latest) FROM losses WHERE latest >= ? GROUP BY cause ORDER BY cause",
            ((since or 0) // 10**9,),
        )
        return [Loss(*each) for each in found]

    def traces_with_replies(self, keys: Collection[int], before: int) -> set[str]:
        """The traces in which these `rows.reply_keys` first came, before this row."""
        found = self._db.execute(
            "SELECT trace FROM json_each(?) CROSS JOIN replies ON replies.key = value AND batch < ?",
            (json.dumps(list(keys)), before),
        )
        return {trace_id for (trace_id,) in found}

    def next_extent(self, after: int, last: int, spans: int) -> Extent | None:
        """The rows that follow `after`, until they hold this many spans."""
        found = self._db.execute(
            "SELECT id, spans, length(data) FROM batches WHERE id > ? AND id <= ? ORDER BY id", (after, last)
        )
        end = count = size = 0
        for batch, more, length in found:
            end, count, size = batch, count + more, size + length
            if count >= spans:
                break
        found.close()
        return Extent(after + 1, end, count, size) if end else None

    def data(self, first: int, last: int) -> list[tuple[int, bytes]]:
        """When each row arrived, in seconds, and what `rows.unpack` takes."""
        query = "SELECT received, data FROM batches WHERE id BETWEEN ? AND ? ORDER BY id"
        return self._db.execute(query, (first, last)).fetchall()

    def history(self, trace_ids: Collection[str], before: int) -> Iterator[tuple[int, int, Traces]]:
        """What the rows before this one hold of these traces, with each row's id and when it arrived."""
        found = self._db.execute(
            "SELECT id, received, data FROM batches WHERE id IN "
            "(SELECT batch FROM json_each(?) CROSS JOIN traces ON traces.key = value AND batch < ?) ORDER BY id",
            (json.dumps([rows.trace_key(trace_id) for trace_id in trace_ids]), before),
        )
        for batch, received, data in found:
            yield batch, received, rows.unpack(data, trace_ids)
