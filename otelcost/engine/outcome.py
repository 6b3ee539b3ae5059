"""What a run is asked, and what it gives."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from otelcost.accounting.query import EVERYTHING, Query
from otelcost.core.doubts import Doubt
from otelcost.core.observations import Call, Observation, Traces
from otelcost.core.teaching import Teachings
from otelcost.engine.shards import Shards
from otelcost.engine.sources import Account
from otelcost.pricing.pricer import Pricer

Progress = Callable[[int, int | None], None]  # bytes read, and bytes in all if that is known


@dataclass(frozen=True)
class Question:
    summarise: Callable[..., Any]  # a share of the calls. It may run in another process, so it must pickle
    teachings: Teachings = ()
    query: Query = EVERYTHING  # calls outside its range of time may be left out
    labels: tuple[str, ...] = ()  # to read, where the input has them, besides the query's
    collect: Callable[[Any], Any] = lambda summary: summary  # in this process, as each comes
    # If it only adds calls up, at these rates, a share may be of bundles, and come with `add` to use for `tally_of`.
    pricers: Sequence[Pricer] = ()
    opens_traces: bool = False
    needs_every_span: bool = False


class Spans(Protocol):
    """What is behind the calls. All but `count_traces` are for a question that opens traces."""

    def count_traces(self, packed_ids: list[Shards]) -> int: ...

    def traces(self, trace_ids: Collection[str]) -> Traces: ...

    def calls(self, traces: Traces) -> dict[str, list[Call]]:
        """The calls that have a span in each."""

    def every_trace(self) -> Iterator[tuple[str, list[Observation]]]: ...


@dataclass(frozen=True)
class Outcome[T]:
    summaries: list[T]  # between them they cover each call once
    doubts: list[Doubt]  # those of the account included
    account: Account
    spans: Spans
