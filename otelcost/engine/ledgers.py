"""Ledgers as input. Their rows are observations already, so they go into shards without being decoded."""

import sqlite3
from collections.abc import Iterator

from msgspec import Struct

from otelcost.core.errors import OtelcostError, Problem
from otelcost.engine.shards import TracePacker
from otelcost.engine.sources import Account, Source
from otelcost.formats.pieces import Fault, Log
from otelcost.ledger import rows, schema
from otelcost.ledger.reader import Extent, LabelSet, LedgerReader

# Costs as much to resolve as this many bytes of a trace file, which is how work is measured.
BYTES_PER_SPAN = 400

_SPANS_PER_JOB = 12_000


class LedgerJob(Struct):
    source: Source
    size: int
    progress: int
    extent: Extent
    is_copy: bool


def split_off(sources: list[Source]) -> tuple[list[Source], list[Source]]:
    """The trace files and the ledgers. SQLite's files beside a ledger are neither."""
    possible = [each for each in sources if each.size and not (each.in_folder and each.is_named_as_a_trace)]
    ledgers = [source for source in possible if schema.is_ledger(source.location)]
    taken = {source.path + suffix for source in ledgers for suffix in ("", *schema.SIDE_FILES)}
    return [source for source in sources if source.path not in taken], ledgers


def plan(source: Source, labels: tuple[str, ...], since: int | None, account: Account) -> list[LedgerJob]:
    """Jobs for the rows that the ledger has now. Those that a server adds later are left out."""
    jobs: list[LedgerJob] = []
    if is_copy := schema.lacks_its_log(source.path):
        message = (
            "its -wal file, with the newest spans, is missing, as when it is copied from a running server: "
            "copy it with sqlite3 LEDGER \"VACUUM INTO 'copy.db'\" instead"
        )
        account.problems.append(Problem(source.name, message))
    try:
        with LedgerReader(source.path, is_copy) as ledger:
            last, done = ledger.last_id(), 0
            account.problems += [Problem(source.name, str(loss)) for loss in ledger.losses(since)]
            if labels:
                account.problems += _unkept(source, labels, since, ledger.label_sets(last))
            while extent := ledger.next_extent(done, last, _SPANS_PER_JOB):
                jobs.append(LedgerJob(source, extent.spans * BYTES_PER_SPAN, extent.stored_bytes, extent, is_copy))
                done = extent.last
    except sqlite3.Error as error:
        account.problems.append(Problem(source.name, _unreadable(error)))
    return jobs


def _unkept(source: Source, labels: tuple[str, ...], since: int | None, stored: list[LabelSet]) -> Iterator[Problem]:
    for key in labels:
        lacking = [each for each in stored if key not in each.keys]
        if lacking and len(lacking) == len(stored):
            kept = ", ".join(sorted({name for each in stored for name in each.keys}))
            raise OtelcostError(
                f"{source.name} has not kept '{key}'. To keep it from now on, add `ledger: {{keep: [{key}]}}` "
                f"to the server's config. It has: {kept}"
            )
        if spans := sum(each.spans for each in lacking if since is None or each.latest >= since):
            message = f"'{key}' was not kept for {spans:,} span{'s' * (spans > 1)}, so some calls have no value for it"
            yield Problem(source.name, f"{message}: use --since to start after it was added to ledger.keep")


def pack(job: LedgerJob, packer: TracePacker) -> Log:
    log = Log()
    try:
        with LedgerReader(job.source.location, job.is_copy) as ledger:
            for _, data in ledger.data(job.extent.first, job.extent.last):
                try:
                    packer.add(rows.unpack_traces(data))
                    log.records += 1
                except rows.DamagedRow as error:
                    log.note(Fault(_unreadable(error)))
    except sqlite3.Error as error:
        log.note(Fault(_unreadable(error)))
    return log


def _unreadable(error: Exception) -> str:
    return f"some of the ledger cannot be read ({error}): check its permissions, or restore it from a copy"
