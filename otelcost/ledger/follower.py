"""Feed a growing ledger to a tracker, in memory that does not grow with it.

When the tracker is full it is replaced by an empty one. The old traces that new spans could touch are then read
from the ledger again.
"""

from collections.abc import Iterator
from itertools import chain

from msgspec.structs import replace

from otelcost.accounting.duplicates import is_proof
from otelcost.accounting.lookalikes import SLACK
from otelcost.accounting.metric_check import MetricCheck
from otelcost.accounting.overlaps import LONGEST_STREAM
from otelcost.accounting.tracker import Change, Tracker
from otelcost.core import traits
from otelcost.core.observations import Call, Observation, Traces
from otelcost.core.times import DAY, HOUR, SECOND, is_dated
from otelcost.core.token_metrics import without_metrics
from otelcost.ledger import rows
from otelcost.ledger.call_table import CallTable
from otelcost.ledger.chunks import has_any
from otelcost.ledger.metric_memory import MetricMemory
from otelcost.ledger.past_calls import PastCalls
from otelcost.ledger.reader import LedgerReader

ARRIVED = "otelcost.arrived"  # a label: when a call came whose own time is far from that

MOST_SPANS = 32_768  # in the tracker, besides those that were read again

_SPANS_AT_ONCE = 4096
_STEPS_AWAY = 2  # a neighbour's own partner must be there too, or it would seem to be free


class Follower:
    def __init__(self, ledger: LedgerReader, position: int = 0, has_table: bool = False) -> None:
        """`has_table` says that the ledger's table of calls has the rows up to `position`."""
        self.ledger = ledger
        self.position = position  # the last row that has been taken in
        self.metrics = MetricCheck(MetricMemory(ledger.table.db) if has_table else None)
        self._first = position + 1  # the rows before this one are known only from the ledger's own indexes
        self._tracker = Tracker(self.metrics)
        self._recalled = 0
        self._past = PastCalls()
        self._stored = _StoredCalls(ledger.table) if has_table and position else None

    def close(self) -> None:
        self._past.close()

    def changes(self, last: int) -> Iterator[Change]:
        """Take in the rows up to this one."""
        while extent := self.ledger.next_extent(self.position, last, _SPANS_AT_ONCE):
            self.make_room()
            new = self.read(extent.first, extent.last)
            for _ in self.recall(new):
                pass
            yield self.take(new, extent.last)
        self.position = max(self.position, last)

    def read(self, first: int, last: int) -> Traces:
        traces: Traces = {}
        for received, data in self.ledger.data(first, last):
            for trace_id, observations in with_arrival(self.ledger.unpack(data), received).items():
                traces.setdefault(trace_id, []).extend(observations)
        return traces

    def make_room(self) -> bool:
        """Whether the tracker was replaced. Reading a long trace again costs no more than it has grown by since."""
        if self._tracker.spans - self._recalled < max(MOST_SPANS, self._recalled):
            return False
        self._past.add(self._tracker.candidates())
        self._tracker, self._recalled = Tracker(self.metrics), 0
        return True

    def recall(self, traces: Traces) -> Iterator[tuple[Traces, Change]]:
        """Bring back what these spans could touch. Gives it row by row, with changes that are no news."""
        if self._first == 1 and self._past.is_empty:
            return
        traces = without_metrics(traces)
        wanted = {trace_id for trace_id in traces if trace_id not in self._tracker}
        history = dict(self._history(wanted))
        edge = [traces, *history.values()]
        for _ in range(_STEPS_AWAY):
            near = set(chain.from_iterable(map(self._near, edge))) - wanted
            wanted |= (near := {trace_id for trace_id in near if trace_id not in self._tracker})
            edge = []
            for row, part in self._history(near):
                history[row] = history.get(row, {}) | part
                edge.append(part)
        for _, part in sorted(history.items()):
            self._recalled += sum(map(len, part.values()))
            yield part, self._tracker.add_spans(part)

    def take(self, traces: Traces, last: int) -> Change:
        """The spans of the rows that follow, up to this one. `recall` comes first."""
        self.position = last
        return self._tracker.add(traces)

    def _history(self, trace_ids: set[str]) -> Iterator[tuple[int, Traces]]:
        for row, received, part in self.ledger.history(trace_ids, self.position + 1) if trace_ids else ():
            if part:
                yield row, with_arrival(part, received)

    def _near(self, traces: Traces) -> set[str]:
        if self._stored:
            for calls in self._stored.around(traces):
                self._past.add(calls)
            return self._past.near(traces)
        by_id = self.ledger.traces_with_replies(rows.reply_keys(traces), self._first) if self._first > 1 else set()
        return by_id | self._past.near(traces)


class _StoredCalls:
    """The chunks of the table that were there at the start, each given once, when a span first comes near it."""

    def __init__(self, table: CallTable) -> None:
        self._table = table
        self._horizon = max((extent.reach for extent in table.extents().values()), default=0) + SLACK
        self._given: set[int] = set()

    def around(self, traces: Traces) -> Iterator[list[Call]]:
        seen = [each for observations in traces.values() for each in observations if each.claim]
        ids = {
            (claim.response_id, claim.usage.input)
            for each in seen
            if (claim := each.claim) and is_proof(claim.response_id)
        }
        times = sorted(self._table.times_of_ids(ids)) if ids else []
        early = [(each.start - SLACK, _reach(each)) for each in seen if each.start <= self._horizon]
        for chunk, extent in self._table.extents().items() if times or early else ():
            if chunk not in self._given and extent.first <= self._horizon:
                is_near = any(start <= extent.reach and extent.first <= end for start, end in early)
                if is_near or has_any(extent.first, extent.last, times):
                    self._given.add(chunk)
                    yield [each for call in self._table.calls(chunk) for each in _as_each_span(call)]


def _reach(seen: Observation) -> int:
    waits = seen.claim and seen.claim.traits & traits.STREAM_REQUEST
    return max(seen.start, seen.end) + (LONGEST_STREAM if waits else SLACK)


def _as_each_span(call: Call) -> Iterator[Call]:
    """So that whatever finds one of them finds every trace that the call is made from."""
    yield call
    for each in call.merged:
        if each.trace_id != call.trace_id or each.scope != call.claim.scope:
            claim = replace(call.claim, scope=each.scope, resource=each.resource)
            yield replace(call, trace_id=each.trace_id, claim=claim)


def with_arrival(traces: Traces, received: int) -> Traces:
    """`received` is 0 for a row that was imported."""
    now = received * SECOND
    for seen in chain.from_iterable(traces.values()) if received else ():
        if seen.claim and not (
            is_dated(seen.start) and seen.start < now + HOUR and max(seen.start, seen.end) > now - DAY
        ):
            seen.claim.resource_labels = {**(seen.claim.resource_labels or {}), ARRIVED: str(now)}
    return traces
