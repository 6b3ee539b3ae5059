"""A ledger as input. Its rows are observations already, so they go into shards without being decoded."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress

from msgspec import Struct

from otelcost.accounting.query import Query
from otelcost.core.doubts import DELETED, Doubt
from otelcost.core.errors import OtelcostError, Problem
from otelcost.core.teaching import Teachings
from otelcost.core.times import SECOND, instant
from otelcost.dialects.observer import Observer
from otelcost.dialects.other_keys import did_you_mean
from otelcost.engine.jobs import Job
from otelcost.engine.shards import Packable
from otelcost.engine.sources import Account, Source
from otelcost.formats.pieces import Fault, Log
from otelcost.ledger import rows, schema
from otelcost.ledger.follower import with_arrival
from otelcost.ledger.losses import STRANGERS
from otelcost.ledger.reader import A_COPY, READ_ONLY, Extent, LedgerReader

# Costs as much to resolve as this many bytes of a trace file, which is how work is measured.
BYTES_PER_SPAN = 400

_SPANS_PER_JOB = 12_000


class LedgerJob(Struct):
    source: Source
    size: int
    progress: int
    extent: Extent
    mode: str
    notes_arrival: bool

    def read(self, observer: Observer, logs: list[tuple[Source, Log]]) -> Iterator[Packable]:
        logs.append((self.source, log := Log()))
        try:
            with LedgerReader(self.source.location, observer.teachings, self.mode) as ledger:
                for received, data in ledger.data(self.extent.first, self.extent.last):
                    try:
                        if self.notes_arrival and received:
                            yield with_arrival(rows.unpack(data, None, observer.teachings), received)
                        else:
                            yield rows.unpack_traces(data, observer.teachings)
                        log.records += 1
                    except rows.DamagedRow as error:
                        ledger.damage = str(error)
                if ledger.damage:
                    log.note(Fault(unreadable(ledger.damage)))
        except sqlite3.Error as error:
            log.note(Fault(unreadable(error)))


class Ledger:
    """It has the rows that were there when it was opened. Those that a server adds later are left out."""

    def __init__(self, source: Source, reader: LedgerReader, notes_arrival: bool = False) -> None:
        self.source, self.reader = source, reader
        self.last = reader.last_id()
        self._notes_arrival = notes_arrival

    def jobs(self, _: Callable[[Source], Iterable[Job]]) -> Iterator[LedgerJob | Job]:
        done, mode = 0, A_COPY if self.reader.mode == A_COPY else READ_ONLY
        while extent := self.reader.next_extent(done, self.last, _SPANS_PER_JOB):
            size, done = extent.spans * BYTES_PER_SPAN, extent.last
            yield LedgerJob(self.source, size, extent.stored_bytes, extent, mode, self._notes_arrival)
        if self.reader.damage:
            yield Job(self.source, 0, 0, failure=Log(fault_count=1, faults=[Fault(unreadable(self.reader.damage))]))


def split_off(sources: list[Source]) -> tuple[list[Source], list[Source]]:
    """The trace files and the ledgers. The files that belong beside a ledger are neither."""
    possible = [each for each in sources if each.size and not (each.in_folder and each.is_named_as_a_trace)]
    ledgers = [source for source in possible if schema.is_ledger(source.location)]
    taken = {source.path + suffix for source in ledgers for suffix in ("", *schema.SIDE_FILES)}
    return [source for source in sources if source.path not in taken], ledgers


def open_all(sources: list[Source], teachings: Teachings, account: Account, stack: ExitStack) -> list[Ledger]:
    opened = []
    for source in sources:
        if is_copy := schema.lacks_its_log(source.location):
            account.problems.append(Problem(source.name, schema.LOG_IS_MISSING))
        try:
            reader = stack.enter_context(LedgerReader(source.path, teachings, A_COPY if is_copy else READ_ONLY))
            opened.append(Ledger(source, reader))
        except sqlite3.Error as error:
            account.problems.append(Problem(source.name, unreadable(error)))
    return opened


def note_what_is_missing(ledgers: Sequence[Ledger], query: Query, account: Account) -> None:
    """What the ledgers know that they lack, as far as it can concern the query."""

    def has_come(request: int) -> bool:
        with suppress(sqlite3.Error):
            return any(each.reader.has_request(request) for each in ledgers)
        return False

    for ledger in ledgers:
        name, reader = ledger.source.name, ledger.reader
        try:
            problems = [*reader.import_problems(), *reader.unmappable(), *_unkept(name, reader, query)]
            for loss in reader.losses(has_come):
                if loss.cause != STRANGERS:
                    problems.append(Problem(name, str(loss), loss.first, loss.last))
                elif query.covers(loss.first, loss.last):
                    account.notes.append(str(loss))
            account.problems += [each for each in problems if query.reaches([Doubt.about(each)])]
            if (until := reader.deleted_until()) is not None:
                account.missing.add(Doubt(DELETED, end=until))
            account.notes += [note for note in reader.notes() if note not in account.notes]
            account.other_keys |= reader.seen_keys()
        except sqlite3.Error as error:
            account.problems.append(Problem(name, unreadable(error)))


def _unkept(name: str, ledger: LedgerReader, query: Query) -> Iterator[Problem]:
    for key in query.labels:
        if (without := ledger.unkept(key)) and without.is_all:
            kept, others = ledger.kept_keys(), ledger.other_keys()
            seen = f"\nIt has seen these, and not kept them: {', '.join(sorted(others)[:40])}" if others else ""
            raise OtelcostError(
                f"{name} has not kept '{key}'.{did_you_mean(key, kept if key in others else kept | others)} "
                f"To keep it from now on, add `ledger: {{keep: [{key}]}}` to the config. "
                f"It has: {', '.join(sorted(kept))}{seen}"
            )
        if without:
            spans = f"{without.spans:,} span{'s' * (without.spans > 1)}"
            message = f"'{key}' was not kept for {spans}, so some calls have no value for it"
            yield Problem(name, f"{message}: use --since {instant(without.latest + SECOND)}", 0, without.latest)


def unreadable(cause: object) -> str:
    return (
        f"some of the ledger cannot be read ({cause}): check its permissions, restore it from a copy, "
        "or save the rest with `otelcost ledger import`"
    )
