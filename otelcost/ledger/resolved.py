"""The calls of a ledger at one moment: its table, and what the rows after that add."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import chain

from otelcost.accounting.duplicates import is_proof
from otelcost.accounting.overlaps import LONGEST_STREAM
from otelcost.accounting.query import Query
from otelcost.core.doubts import Doubt
from otelcost.core.observations import Call, Traces
from otelcost.core.times import LATEST
from otelcost.ledger import bundles, chunks
from otelcost.ledger.bundles import Columns, DamagedColumns
from otelcost.ledger.call_table import Revision, State, rules_of
from otelcost.ledger.follower import Follower
from otelcost.ledger.monthly import monthly_bundles
from otelcost.ledger.reader import Damage, LedgerReader
from otelcost.pricing.pricer import Pricer

Share = Callable[[], list[Call]]  # which pickles
DamagedTable = (*Damage, DamagedColumns)

_FEW_CALLS = 40_000  # starting DuckDB takes as long as adding these up
_SHORT_TAIL = 20_000  # spans
_TRACKING_COST = 16  # following a span takes this many times as long as resolving it with all the others


def current_state(ledger: LedgerReader) -> State | None:
    """None when it is quicker, or necessary, to resolve every row again."""
    state = None
    with suppress(*Damage):
        state = ledger.table.state() if ledger.format > 1 else None
    if state is None or state.rules != rules_of(ledger.teachings):
        return None
    return None if is_far_behind(ledger, state, _SHORT_TAIL) else state


def is_far_behind(ledger: LedgerReader, state: State, least_spans: int) -> bool:
    return ledger.spans_after(state.position) > max(state.spans // _TRACKING_COST, least_spans)


class Resolved:
    """Up to the row `last`. Nobody may change the table meanwhile, as nobody seems to within a transaction."""

    def __init__(self, ledger: LedgerReader, state: State, last: int, threads: int = 1) -> None:
        self._table = ledger.table
        self._threads = threads
        self._tail = Revision()
        if last > state.position:
            with closing(Follower(ledger, state.position, has_table=True)) as follower:
                for change in follower.changes(last):
                    self._tail.add(change)
        self._revised = dict(self._table.holding(self._tail.gone))
        self.columns = Columns(threads)

    def doubts(self, since: int = 0) -> set[Doubt]:
        changed = self._tail.doubts
        return self._table.doubts(since).difference(changed) | {doubt for doubt, stands in changed.items() if stands}

    def shares(
        self, query: Query, pricers: Sequence[Pricer] = (), having: str = "", but: Collection[int] = ()
    ) -> tuple[Iterator[Share], int]:
        """At least the calls in the query's range of time, and those that have none. And at most how many they are.

        With the pricers that will price them, those that can be bundled are left to `columns`.
        """
        since, until = query.since or 0, LATEST if query.until is None else query.until
        extents = {
            chunk: extent
            for chunk, extent in self._table.extents().items()
            if chunk not in self._revised
            and chunk not in but
            and (not extent.first or query.covers(extent.first, extent.last))
        }
        self.columns = Columns(self._threads)
        if pricers and bundles.can_answer(query) and sum(each.size for each in extents.values()) > _FEW_CALLS:
            for chunk in sorted(extents.keys() & self._table.with_columns()):
                self.columns.add(self._table, chunk, having)
                del extents[chunk]
        stored = (
            partial(chunks.unpack, self._table.data(chunk), *(() if is_whole else (since, until)))
            for chunk, extent in extents.items()
            for is_whole in [not extent.first or (since <= extent.first and extent.last < until)]
        )
        newer = [*self._tail.added.values(), *chain(*self._revised.values())]
        return chain([partial(list, newer)], stored), sum(each.size for each in extents.values())

    def calls(self, query: Query, pricers: Sequence[Pricer] = (), having: str = "") -> Iterator[list[Call]]:
        yield from (share() for share in self.shares(query, pricers, having)[0])
        yield from self.columns.bundles(query, pricers, having)

    def of_all_time(self, query: Query, pricer: Pricer) -> Iterator[list[Call]]:
        """As `calls`, for a server's metrics. The ledger must be open for writing."""
        full = self._table.with_columns() - self._revised.keys()
        yield from monthly_bundles(self._table, full, query, pricer)
        yield from (share() for share in self.shares(query, but=full)[0])

    def around(self, traces: Traces) -> Iterator[Call]:
        """At least the calls that have a span among these."""
        seen = [each for observations in traces.values() for each in observations if each.claim]
        ids = {(claim.response_id, 0) for each in seen if (claim := each.claim) and is_proof(claim.response_id)}
        times = sorted({*self._table.times_of_ids(ids), *(time for each in seen for time in (each.start, each.end))})
        yield from chain(self._tail.added.values(), *self._revised.values())
        for chunk, extent in self._table.extents().items():
            is_near = chunks.has_any(extent.first - LONGEST_STREAM, extent.reach + LONGEST_STREAM, times)
            if chunk not in self._revised and (is_near or not extent.first):
                yield from self._table.calls(chunk)
