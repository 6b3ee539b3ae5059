"""Feed a growing ledger to a tracker, in memory that does not grow with it.

When the tracker is full it is replaced by an empty one. The old traces that new spans could touch are then read
from the ledger again.
"""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from otelcost.accounting.metric_check import MetricCheck
from otelcost.accounting.tracker import Change, Tracker
from otelcost.core.observations import Traces
from otelcost.core.times import DAY, HOUR, SECOND, is_dated
from otelcost.core.token_metrics import without_metrics
from otelcost.ledger import rows
from otelcost.ledger.reader import LedgerReader
from otelcost.live.past_calls import PastCalls

ARRIVED = "otelcost.arrived"  # a label: when a call came whose own time is far from that

MOST_SPANS = 32_768  # in the tracker, besides those that were read again

_SPANS_AT_ONCE = 4096
_STEPS_AWAY = 2  # a neighbour's own partner must be there too, or it would seem to be free


class Follower:
    def __init__(self, path: Path, position: int = 0) -> None:
        self.ledger = LedgerReader(path)
        self.position = position  # the last row that has been taken in
        self._first = position + 1  # the rows before this one are known only from the ledger's own indexes
        self._metrics = MetricCheck()
        self._tracker = Tracker(self._metrics)
        self._recalled = 0
        self._past = PastCalls()

    def close(self) -> None:
        self.ledger.close()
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
            for trace_id, observations in with_arrival(rows.unpack(data), received).items():
                traces.setdefault(trace_id, []).extend(observations)
        return traces

    def make_room(self) -> bool:
        """Whether the tracker was replaced. Reading a long trace again costs no more than it has grown by since."""
        if self._tracker.spans - self._recalled < max(MOST_SPANS, self._recalled):
            return False
        self._past.add(self._tracker.candidates())
        self._tracker, self._recalled = Tracker(self._metrics), 0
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
        by_id = self.ledger.traces_with_replies(rows.reply_keys(traces), self._first) if self._first > 1 else set()
        return by_id | self._past.near(traces)


def with_arrival(traces: Traces, received: int) -> Traces:
    now = received * SECOND
    for seen in chain.from_iterable(traces.values()):
        if seen.claim and not (
            is_dated(seen.start) and seen.start < now + HOUR and max(seen.start, seen.end) > now - DAY
        ):
            seen.claim.resource_labels = {**(seen.claim.resource_labels or {}), ARRIVED: str(now)}
    return traces
