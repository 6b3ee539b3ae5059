"""The bill of the spans seen so far, from any thread."""

import threading
from collections import deque
from collections.abc import Sequence
from decimal import Decimal

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from otelcost.accounting.bill import Bill
from otelcost.accounting.query import Query
from otelcost.accounting.resolve import Resolution
from otelcost.accounting.running_bill import RunningBill
from otelcost.accounting.tally import Sum, tally
from otelcost.accounting.tracker import Tracker
from otelcost.analysis import make_query
from otelcost.config.settings import ConfigSource, load_config
from otelcost.core import traits
from otelcost.core.doubts import doubts_about
from otelcost.core.errors import OtelcostError, Problem
from otelcost.core.money import Money, to_usd
from otelcost.core.observations import Call, Observation, SpanKey, Traces
from otelcost.core.verdict import Bounds, Limit
from otelcost.dialects.observer import Observer
from otelcost.instrumentation.ceilings import Ceilings
from otelcost.instrumentation.faults import log_fault
from otelcost.instrumentation.sdk_spans import as_batches
from otelcost.pricing.pricer import CostClass, Pricer
from otelcost.pricing.rates import RateTable
from otelcost.reports.build import build_report
from otelcost.reports.model import Report

Keys = str | Sequence[str]

_BATCH = 64


class Meter:
    """Spans are read a batch at a time, or when someone asks. Only their observations are kept, so no prompt is.

    `sampled` says that spans which the sampler dropped do not come here.
    """

    def __init__(self, rates: RateTable, by: Keys = (), *, sampled: bool = False) -> None:
        self.rates = rates
        self.pricer = Pricer(rates)
        self.by = _query(by).by
        self.labels = Query(("role", "cost_center", *self.by)).labels
        self.problems: list[Problem] = []  # spans that are known to be missing from the total
        self.changes = 0
        self.observe = Observer(self.labels, rates.teachings).observe
        self._tracker = Tracker()
        self._bill = RunningBill(self.pricer)
        self._unpriced: dict[SpanKey, Call] = {}
        self._sampled = sampled
        self._ceilings = Ceilings(self.pricer)
        # Adding never waits for the lock: the garbage collector can end a stream's span while this thread holds it.
        self._waiting: deque[ReadableSpan | Traces] = deque()
        self._unread: list[ReadableSpan] = []  # they ended before those that are waiting
        self._unread_at_most: Money = 0
        self._lock = threading.Lock()

    def take(self, span: ReadableSpan) -> None:
        """A span of this process, as it ends."""
        self._waiting.append(span)
        self.changes += 1
        if len(self._waiting) + len(self._unread) >= _BATCH and self._lock.acquire(blocking=False):
            try:
                self._settled()
            finally:
                self._lock.release()

    def add(self, traces: Traces) -> None:
        """Observations in any order, which may repeat earlier ones."""
        self._waiting.append(traces)
        self.changes += 1

    def lose(self, problem: Problem) -> None:
        """Calls are missing."""
        if problem not in self.problems:
            self.problems.append(problem)
            self.changes += 1

    def total(self) -> Sum:
        with self._lock:
            total = self._settled().total
        return total + Sum(unbounded=len(self.problems)) if self.problems else total

    def surely_has_room(self, limit: Limit) -> bool:
        """True if no call is unpriced and more may be spent. False if it takes `total` to tell."""
        with self._lock:
            waiting = self._waiting
            while waiting:
                if isinstance(span := waiting[0], dict):
                    return False
                self._unread.append(span)
                waiting.popleft()
                if (ceiling := self._ceilings.of(span)) is not None:
                    self._unread_at_most += ceiling
                elif seen := self._read():
                    self._ceilings.learn(span, seen)
            total = self._bill.total
            most = total.amount + total.above + self._unread_at_most
            is_blind = (total.unpriced_calls or self.problems) and not limit.allow_unpriced
            return not is_blind and limit.has_room(Bounds(most, most, most))

    def unpriced(self) -> list[Call]:
        with self._lock:
            self._settled()
            return list(self._unpriced.values())

    def resolution(self) -> Resolution:
        """Each call once, exactly as `analyze` counts them, with its role in `labels`."""
        with self._lock:
            self._settled()
            found = self._tracker.resolution()
        found.doubts += doubts_about(self.problems)
        return found

    def report(self, by: Keys | None = None) -> tuple[Report, Bill]:
        query = Query(self.by) if by is None else _query(by)
        if missing := [key for key in query.labels if key not in self.labels]:
            raise OtelcostError(f"the spans' {missing[0]!r} was not kept: pass by={missing[0]!r} at the start")
        found = self.resolution()
        bill = Bill(tally(found.calls, self.pricer, query), found.doubts, query)
        traces = {call.trace_id for call in found.calls if call.trace_id and not call.claim.traits & traits.FAILED}
        return build_report(bill, self.rates, problems=self.problems, traces=len(traces)), bill

    def _settled(self) -> RunningBill:
        while self._waiting:
            if isinstance(item := self._waiting.popleft(), dict):
                self._track(item)
            else:
                self._unread.append(item)
        self._read()
        return self._bill

    def _read(self) -> Observation | None:
        """Count the unread spans. Returns the last one's observation."""
        spans, self._unread, self._unread_at_most = self._unread, [], 0
        if not spans:
            return None
        try:
            batches = as_batches(spans, sampled=self._sampled)
            self._track(traces := self.observe(batches))
        except Exception as error:
            log_fault("count a span", error)
            self.lose(Problem("this process", f"a span could not be counted: {type(error).__name__}"))
            return None
        return traces[batches[-1].spans[-1].trace_id][-1]

    def _track(self, traces: Traces) -> None:
        change = self._tracker.add(traces)
        self._bill.apply(change)
        if self._unpriced or self._bill.total.unpriced_calls:
            for call in change.withdrawn:
                self._unpriced.pop(call.key, None)
            tariff = self.pricer.tariff
            self._unpriced |= {call.key: call for call in change.added if tariff(call).cost_class is CostClass.UNPRICED}


def _query(by: Keys) -> Query:
    return make_query(by, None, None, None)


class CostProcessor(SpanProcessor):
    """Keeps the bill of every span that a tracer provider records.

    provider.add_span_processor(costs := otelcost.CostProcessor(config="otelcost.yaml"))
    """

    def __init__(self, config: ConfigSource = None, *, catalog: bool = False, by: Keys = ()) -> None:
        self._meter = Meter(load_config(config).rates(catalog), by, sampled=True)

    def on_end(self, span: ReadableSpan) -> None:
        self._meter.take(span)

    @property
    def total_usd(self) -> Decimal:
        """The live total. `report.cost` has its bounds."""
        return to_usd(self._meter.total().amount)

    @property
    def unpriced_calls(self) -> int:
        return self._meter.total().unpriced_calls + len(self._meter.problems)

    @property
    def report(self) -> Report:
        return self._meter.report()[0]

    def report_by(self, *keys: str) -> Report:
        return self._meter.report(keys)[0]
