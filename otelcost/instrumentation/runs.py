"""`otelcost.run`: one bill and one wallet for everything inside it."""

import asyncio
import os
import threading
import time
import uuid
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from types import TracebackType
from typing import Self

from opentelemetry.sdk.trace import ReadableSpan

from otelcost.accounting.bill import Bill
from otelcost.config.settings import ConfigSource, load_config
from otelcost.core.errors import OtelcostError, Problem
from otelcost.core.money import to_usd
from otelcost.core.observations import Call
from otelcost.core.spans import Batch
from otelcost.instrumentation import attributes, clients, repeats
from otelcost.instrumentation.budget import BudgetExceeded, Wallet
from otelcost.instrumentation.faults import BLIND_SPOTS, contained, log
from otelcost.instrumentation.forks import ForkAlarm
from otelcost.instrumentation.meter import Keys, Meter
from otelcost.instrumentation.router import REPLY, ROUTER, Open
from otelcost.instrumentation.run_events import RunCosted, Status, publish
from otelcost.instrumentation.scope import AWAITED, CURRENT, ENTERED, Position, Scope
from otelcost.instrumentation.sdk_spans import as_it_stands, with_labels
from otelcost.instrumentation.trace_file import TraceFile
from otelcost.pricing.rates import RateTable
from otelcost.reports.gates import as_budget, check_budget
from otelcost.reports.model import Report

GRACE_SECONDS = 60.0  # how long the end of a run waits for requests in flight
_POLL_SECONDS = 0.005
_FORKED = Problem(
    "a forked process", "calls made in a forked process are not in the run's total: use threads, or `otelcost exec`"
)


class Run:
    """Count, price and limit the model calls made inside `with otelcost.run(dataset):`.

    Once `budget_usd` is spent, or a call under a budget has no price, the next call raises
    `BudgetExceeded`. `config`, `catalog` and `by` are those of `analyze`; `rates`
    replaces the config's rates. Bad arguments raise `OtelcostError` before anything is spent.
    """

    def __init__(
        self,
        dataset: str = "default",
        *,
        budget_usd: Decimal | float | str | None = None,
        allow_unpriced: bool = False,
        trace_file: str | os.PathLike[str] | TraceFile | None = None,
        cost_center: str | None = None,
        config: ConfigSource = None,
        catalog: bool = False,
        by: Keys = (),
        rates: RateTable | None = None,
    ) -> None:
        limit = None if budget_usd is None else as_budget(budget_usd, allow_unpriced)
        settings = load_config(config)
        rates = settings.rates(catalog) if rates is None else rates
        self.id = uuid.uuid4().hex
        self.dataset = str(dataset)
        self.cost_center = settings.cost_center_of(self.dataset, cost_center)
        self.rows = self.executions = 0  # `pipeline()` counts them, and a harness may set them
        self.event: RunCosted | None = None
        self.meter = Meter(rates, by)
        self._wallet = Wallet(limit, self.meter, self._in_flight) if limit else None
        self.response_ids: repeats.Counters = {}
        self._webhook = settings.webhook
        self._destination = trace_file
        self._file: TraceFile | None = None
        self._scope: Scope | None = None
        self._ended = False
        self._forks = ForkAlarm()
        self._row_ids: set[Hashable] = set()
        self._lock = threading.Lock()
        self._report: tuple[object, Report] | None = None

    # What has been spent

    @property
    def spent_usd(self) -> Decimal:
        """The live total that the budget sees. Unpriced calls are not in it."""
        return to_usd(self.meter.total().amount)

    @property
    def halted(self) -> bool:
        return bool(self._wallet and self._wallet.halt)

    @property
    def report(self) -> Report:
        """What `analyze` gives for the run's spans, with the state of the budget."""
        self._notice_gaps()
        state = self.meter.changes, self.halted, self.rows
        if not self._report or self._report[0] != state:
            self._report = state, self._with_budget(*self.meter.report())
        return self._report[1]

    def report_by(self, *keys: str) -> Report:
        self._notice_gaps()
        return self._with_budget(*self.meter.report(keys))

    def calls(self) -> list[Call]:
        return self.meter.resolution().calls

    def check(self) -> None:
        """Raise BudgetExceeded, and halt the run, if no more may be spent."""
        if wallet := self._wallet:
            self._notice_gaps()
            try:
                reason = wallet.refusal()
            except Exception as error:  # a budget that cannot be checked must not let the spending go on
                reason = wallet.halt = f"the spend could not be counted: {type(error).__name__}: {error}"
            if reason:
                raise BudgetExceeded(reason, self)

    def _with_budget(self, report: Report, bill: Bill) -> Report:
        if not self._wallet:
            return report
        budget = check_budget(bill.total, self._wallet.limit, halt=self._wallet.halt, rows=self.rows)
        return report.model_copy(update={"budget": budget})

    # What comes in

    def take(self, span: ReadableSpan) -> None:
        """One span of this process, as it ends."""
        if self._forks.in_child:
            self._take_in_fork(span)
        elif self._ended:  # it may be the finished form of one that was cut off
            self._take_batch(as_it_stands(span))
        else:
            self.meter.take(span)
            if self._file:
                self._file.add(span)

    def feed(self, batches: Iterable[Batch], *, role: str = "") -> None:
        """Count spans from another process, and keep them in the trace file."""
        labels = Scope((), self.cost_center, role).labels
        for batch in batches:
            self._take_batch(with_labels(batch, labels))

    def lose(self, problem: Problem) -> None:
        """Calls are missing from the run."""
        self.meter.lose(problem)

    def count(self, row: Hashable | None = None) -> None:
        """One more execution has finished: of this row, or of a row of its own."""
        with self._lock:
            self.executions += 1
            self.rows += row is None or row not in self._row_ids
            self._row_ids.add(row)

    def _take_in_fork(self, span: ReadableSpan) -> None:
        if attributes.is_model_call(span.attributes):
            self._forks.ring()
        if self._file:  # the process may leave without any clean-up
            self._file.add(span)
            self._file.flush()

    def _notice_gaps(self) -> None:
        if self._forks.has_rung:
            self.meter.lose(_FORKED)
        for problem in BLIND_SPOTS:
            self.meter.lose(problem)

    def _take_batch(self, batch: Batch) -> None:
        self.meter.add(self.meter.observe((batch,)))
        if self._file:
            self._file.add(batch)
            if self._ended:
                self._file.flush()

    # Its beginning and end

    def start(self) -> Self:
        """For a harness with several runs at once: `start`, `active` in each worker, then `finish`."""
        if self._scope:
            raise OtelcostError("a run can be entered only once: call otelcost.run() again")
        if self._destination is not None:
            self._file = self._destination if isinstance(self._destination, TraceFile) else TraceFile(self._destination)
        clients.prepare()
        outer = CURRENT.get()
        self._scope = Scope((*outer.runs, self) if outer else (self,), self.cost_center, outer.role if outer else "")
        return self

    @contextmanager
    def active(self) -> Iterator[Self]:
        """Make this started run the current one, in any thread or task."""
        clients.prepare()
        leave = Position(self._scope, None).enter()
        try:
            yield self
        finally:
            leave()

    def finish(self, error: BaseException | None = None) -> None:
        """Close the bill and publish the event, once. `error` is what ended the run early."""
        if self._ended:
            return
        self._ended = True
        if isinstance(error, SystemExit) and not error.code:
            error = None
        self._notice_gaps()
        with contained("close the run"):
            for each in ROUTER.open_in(self):
                self._take_batch(as_it_stands(each.span))
        if self._file:
            self._file.flush()
        with contained("publish the end of the run"):
            if self._wallet:
                self._wallet.close()
            self.event = self._event(error)
            if (budget := self.event.budget) and budget.reason and not error:
                log.warning("otelcost run %r: %s", self.dataset, budget.reason)
            # Whatever a listener spends is not this run's.
            Position(None, None).call(publish, self.event, self._webhook)

    def _event(self, error: BaseException | None) -> RunCosted:
        report = self.report_by("role")
        halted = self.halted or isinstance(error, BudgetExceeded)
        status: Status = "halted" if halted else "failed" if error else "finished"
        return RunCosted(
            run_id=self.id,
            dataset=self.dataset,
            cost_center=self.cost_center,
            status=status,
            halted=halted,
            error=type(error).__qualname__ if error and not isinstance(error, BudgetExceeded) else None,
            rows=self.rows,
            executions=self.executions,
            cost=report.cost,
            roles=report.groups,
            budget=report.budget,
        )

    def _open_calls(self) -> list[Open]:
        return [each for each in ROUTER.open_in(self) if attributes.is_model_call(each.span.attributes)]

    def _in_flight(self) -> list[tuple[str, int]]:
        # A request that is about to be retried will bring no counts for its lost attempt.
        retried: object = exchange.reply if (exchange := AWAITED.get()) else self
        spans = [each.span for each in self._open_calls() if getattr(each.span, REPLY, None) is not retried]
        return [(getattr(span.instrumentation_scope, "name", ""), span.start_time or 0) for span in spans]

    def _waits(self, error: BaseException | None, but_thread: int | None) -> Iterator[float]:
        """Pauses to take until the requests in flight are answered. A stream may never be read, so none waits."""
        deadline = time.monotonic() + (GRACE_SECONDS if error is None or isinstance(error, Exception) else 0)
        while time.monotonic() < deadline and any(
            each.thread != but_thread and attributes.STREAM not in (each.span.attributes or ())
            for each in self._open_calls()
        ):
            yield _POLL_SECONDS

    def __enter__(self) -> Self:
        self._leave = Position(self.start()._scope, None).enter()
        ENTERED[self] = threading.get_ident()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._leave()
        ENTERED.pop(self, None)
        try:
            for pause in self._waits(error, threading.get_ident()):
                time.sleep(pause)
        finally:
            self.finish(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._leave()
        ENTERED.pop(self, None)
        try:
            for pause in self._waits(error, None):
                await asyncio.sleep(pause)
        finally:
            await asyncio.to_thread(self.finish, error)


run = Run
