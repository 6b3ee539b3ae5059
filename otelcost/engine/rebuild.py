"""Make a ledger's table of calls from its rows, by the steps of any run."""

from collections.abc import Iterator
from contextlib import closing
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import msgspec

from otelcost.accounting.metric_check import Counted, MetricCheck, count
from otelcost.core.errors import OtelcostError
from otelcost.core.observations import Call
from otelcost.core.teaching import Teachings
from otelcost.core.times import is_dated
from otelcost.engine import local
from otelcost.engine.ledgers import Ledger
from otelcost.engine.outcome import Progress
from otelcost.engine.shard_store import ShardStore
from otelcost.engine.shards import Shards, unpack_calls
from otelcost.engine.sources import Source
from otelcost.engine.steps import Read, run_steps
from otelcost.engine.workload import Workload
from otelcost.ledger import chunks, schema
from otelcost.ledger.call_table import DERIVED, State, rules_of
from otelcost.ledger.chunks import Chunk
from otelcost.ledger.claim import Claim
from otelcost.ledger.keeper import Keeper
from otelcost.ledger.metric_memory import MetricMemory
from otelcost.ledger.reader import WRITABLE, LedgerReader
from otelcost.ledger.resolved import current_state
from otelcost.ledger.upkeep import existing
from otelcost.ledger.writer import LedgerWriter

_CALLS_IN_A_PIECE = 128  # few, so that a piece covers little time though its share covers all
_ID_RANGES = 64
_ROOM = 64 << 20
_START = attrgetter("start")


class _Share(NamedTuple):
    pieces: list[tuple[int, int, bytes]]  # calls in order of time, with the first time and their number
    ids: Shards  # as JSON, by ranges of their keys, since an index takes them soonest in order


def catch_up(ledger: LedgerReader, progress: Progress | None = None) -> None:
    """Bring the table up to the last row, in whichever way is quicker."""
    if (state := current_state(ledger)) is None or not state.position:
        rebuild(ledger, progress)
        return
    with closing(Keeper(ledger, state)) as keeper:
        for _ in keeper.changes():
            if keeper.has_much_to_save:
                keeper.save()
        keeper.save()


def rebuild_file(path: Path, teachings: Teachings, progress: Progress | None = None) -> int:
    """How many spans it has."""
    with (
        existing(path),
        closing(Claim(path)),
        closing(LedgerWriter(path)),
        LedgerReader(path, teachings, WRITABLE) as ledger,
    ):
        spans = rebuild(ledger, progress).spans
        if ledger.damage:
            raise OtelcostError(f"{path}: {ledger.damage}")
    return spans


def rebuild(reader: LedgerReader, progress: Progress | None = None) -> State:
    """In short transactions, between which a server can write. Readers use the table only once it has its state."""
    ledger = Ledger(Source(str(reader.path.absolute()), reader.path.stat().st_size), reader, notes_arrival=True)
    table, check, done = reader.table, MetricCheck(), 0
    pieces, ids = ShardStore(0, _ROOM), ShardStore(_ID_RANGES, _ROOM)
    places: list[tuple[int, int, int]] = []

    def note(read: Read) -> None:
        nonlocal done
        reader.damage = next((fault.message for _, log in read.logs for fault in log.faults), reader.damage)
        done += read.progress
        if progress and runner.is_large:
            progress(done, None)

    def collect(share: _Share) -> None:
        places.extend((first, size, pieces.append(data)) for first, size, data in share.pieces)
        ids.add(share.ids)

    with local.runner_for(Workload([ledger], is_frugal=True)) as runner:
        found = run_steps(runner, (), reader.teachings, _cut, collect, note, keep_traces=False)
        for name in ("call_state", *DERIVED):
            table.db.execute(f"DELETE FROM {name}")
        parts = ([part for number in numbers for part in pieces[number]] for numbers in _in_chunks(places))
        for chunk, counted in runner.spread(_pack, parts):
            check.add_calls(counted)
            with schema.transaction(table.db):
                table.insert(chunk)
    for of_a_range in ids.drain():
        with schema.transaction(table.db):
            table.add_ids(b"[" + b",".join(of_a_range) + b"]")
    for series_id, points in found.points.items():
        check.add_points(series_id, points)
    check.settle()
    # Readers must go on finding the damage, so they may not use a table that has been made around it.
    state = State("" if reader.damage else rules_of(reader.teachings), ledger.last, reader.spans_after(0, ledger.last))
    with schema.transaction(table.db):
        table.set_doubts(dict.fromkeys(found.doubts, True))
        MetricMemory(table.db).save(check.news)
        table.db.execute("INSERT INTO call_state VALUES (?, ?, ?)", state)
    return state


def _cut(calls: list[Call]) -> _Share:
    calls.sort(key=_START)
    pieces = []
    for has_time in (True, False):
        some = [call for call in calls if is_dated(call.start) is has_time]
        for at in range(0, len(some), _CALLS_IN_A_PIECE):
            piece = some[at : at + _CALLS_IN_A_PIECE]
            pieces.append((chunks.time_of(piece[0]), len(piece), msgspec.msgpack.encode(piece)))
    ranges: list[list[tuple[int, int, int]]] = [[] for _ in range(_ID_RANGES)]
    for each in chunks.ids_of(calls):
        ranges[each[0] * _ID_RANGES >> chunks.ID_BITS].append(each)
    return _Share(pieces, [msgspec.json.encode(each)[1:-1] for each in ranges])


def _in_chunks(places: list[tuple[int, int, int]]) -> Iterator[list[int]]:
    numbers: list[int] = []
    calls = before = 0
    for first, size, number in sorted(places):
        if numbers and (calls + size > chunks.MOST_CALLS or bool(first) != bool(before)):
            yield numbers
            numbers, calls = [], 0
        numbers.append(number)
        calls, before = calls + size, first
    yield from [numbers] if numbers else ()


def _pack(parts: list[bytes]) -> tuple[Chunk, Counted]:
    chunk = chunks.pack(calls := sorted(unpack_calls(parts), key=_START))
    if len(calls) >= chunks.FULL and chunk.extent.first:
        chunk = chunk._replace(columns=chunks.columns_of(calls))
    return chunk, count({}, calls)
