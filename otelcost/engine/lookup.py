"""Answer from a ledger's table of calls, where they have been resolved already."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain
from typing import Any

import msgspec

from otelcost.core.doubts import Doubt
from otelcost.core.observations import Call, Observation, Traces
from otelcost.engine.outcome import Question
from otelcost.engine.shards import Shards, count_distinct
from otelcost.engine.workers import worker_count, workers
from otelcost.ledger.call_table import State
from otelcost.ledger.reader import LedgerReader
from otelcost.ledger.resolved import Resolved, Share

_CALLS_IN_PROCESS = 60_000


class Lookup:
    def __init__(self, ledger: LedgerReader, state: State) -> None:
        self._ledger = ledger
        self._resolved = Resolved(ledger, state, ledger.last_id(), worker_count())

    def answer(self, question: Question) -> tuple[list[Any], set[Doubt]]:
        query, summarise = question.query, question.summarise
        shares, size = self._resolved.shares(query, question.pricers)
        with workers(worker_count() if size > _CALLS_IN_PROCESS else 1) as spread:
            summaries = list(map(question.collect, spread(partial(_summary, summarise), shares)))
        columns = self._resolved.columns
        for bundles in columns.bundles(query, question.pricers, is_coarse=True):
            summaries.append(question.collect(summarise(bundles, add=columns.tally_of)))
        return summaries, self._resolved.doubts(query.since or 0)

    def count_traces(self, packed_ids: list[Shards]) -> int:
        if self._resolved.columns.is_empty:
            return count_distinct(packed_ids)
        return self._resolved.columns.count_traces(set().union(*map(msgspec.msgpack.decode, chain(*packed_ids))))

    def traces(self, trace_ids: Collection[str]) -> Traces:
        found: Traces = {}
        for _, _, part in self._ledger.history(trace_ids, self._ledger.last_id() + 1):
            for trace_id, observations in part.items():
                found.setdefault(trace_id, []).extend(observations)
        return found

    def calls(self, traces: Traces) -> dict[str, list[Call]]:
        found: dict[str, list[Call]] = {trace_id: [] for trace_id in traces}
        for call in self._resolved.around(traces):
            for trace_id in found.keys() & call.trace_ids():
                found[trace_id].append(call)
        return found

    def every_trace(self) -> Iterator[tuple[str, list[Observation]]]:
        raise TypeError("the question must say that it needs every span")


def _summary(summarise: Callable[[list[Call]], object], share: Share) -> object:
    return summarise(share())
