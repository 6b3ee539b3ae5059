"""What a ledger holds, and clearing its record of losses."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from otelcost.core.errors import OtelcostError
from otelcost.core.teaching import Teachings
from otelcost.ledger import schema
from otelcost.ledger.claim import Claim, InUseError
from otelcost.ledger.reader import A_COPY, READ_ONLY, LedgerReader
from otelcost.ledger.resolved import current_state
from otelcost.ledger.writer import LedgerWriter


class Contents(NamedTuple):
    format: int
    bytes: int
    spans: int  # as stored, so one that was sent twice may be here twice
    kept_keys: list[str]
    partly_kept_keys: list[str]
    other_keys: list[str]
    losses: list[str]
    deleted_until: int | None
    table_is_current: bool
    is_damaged: bool


@contextmanager
def existing(path: Path) -> Iterator[None]:
    """For work on a ledger that must be there already."""
    if not schema.is_ledger(str(path)):
        raise OtelcostError(f"{path} is no ledger: check the path, or make one with `serve` or `ledger import`")
    try:
        yield
    except sqlite3.Error as error:
        raise OtelcostError(f"cannot use the ledger {path}: {error}") from None


def contents_of(path: Path, teachings: Teachings) -> Contents:
    with (
        existing(path),
        LedgerReader(path, teachings, A_COPY if schema.lacks_its_log(str(path)) else READ_ONLY) as ledger,
    ):
        kept, spans = sorted(ledger.kept_keys()), ledger.spans_after(0)
        losses = [*map(str, ledger.losses()), *(f"{each.where}: {each.message}" for each in ledger.import_problems())]
        losses += [schema.LOG_IS_MISSING] if ledger.mode == A_COPY else []
        return Contents(
            ledger.format,
            sum(file.stat().st_size for file in (path, Path(f"{path}-wal")) if file.exists()),
            spans,
            kept,
            list(filter(ledger.unkept, kept)),
            sorted(ledger.other_keys()),
            losses,
            ledger.deleted_until(),
            current_state(ledger) is not None,
            bool(ledger.damage) or not schema.is_sound(ledger.table.db),
        )


def clear_losses(path: Path) -> int:
    """How many records went. It works beside a server."""
    with existing(path), suppress(InUseError), closing(Claim(path)):
        if os.path.exists(f"{os.path.realpath(path)}-wal") or schema.lacks_its_log(str(path)):
            LedgerWriter(path).close()  # which makes it one file again, and puts a missing log on record
    with existing(path), LedgerReader(path, mode="mode=rw") as ledger:
        number = len(ledger.losses()) + len(ledger.import_problems())
        with schema.transaction(db := ledger.table.db):
            for table in (
                "losses",
                *(("loss_times", "awaited", "import_problems", "unfinished") if ledger.format > 1 else ()),
            ):
                db.execute(f"DELETE FROM {table}")
    with suppress(InUseError), closing(Claim(path)) as claim:
        claim.note({})
    return number
