"""`otelcost.run`: one bill and one wallet for everything inside it."""

import asyncio
import os
import threading
import time
import uuid
import weakref
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Self

from opentelemetry.sdk.trace import ReadableSpan

from otelcost.accounting.bill import Bill
from otelcost.config.settings import ConfigSource, load_config
from otelcost.core.errors import OtelcostError, Problem
from otelcost.core.money import to_usd
from otelcost.core.observations import Call
from otelcost.core.spans import Batch
from otelcost.instrumentation import attributes, forks, processes
from otelcost.instrumentation.budget import BudgetExceeded, Wallet
from otelcost.instrumentation.bystanders import Bystanders
from otelcost.instrumentation.faults import BLIND_SPOTS, contained, log
from otelcost.instrumentation.meter import Keys, Meter
from otelcost.instrumentation.news import Address, Answer, News, OpenCall
from otelcost.instrumentation.remote import RemoteRun
from otelcost.instrumentation.router import REPLY, ROUTER, Open
from otelcost.instrumentation.run_events import RunCosted, Status, publish
from otelcost.instrumentation.scope import AWAITED, CURRENT, ENTERED, NOWHERE, Position, Scope
from otelcost.instrumentation.sdk_spans import as_it_stands, open_call, with_labels
from otelcost.instrumentation.trace_file import TraceFile
from otelcost.pricing.rates import RateTable
from otelcost.reports.gates import as_budget, check_budget
from otelcost.reports.model import Report

if TYPE_CHECKING:
    from otelcost.instrumentation.host import Host

GRACE_SECONDS = 60.0  # how long the end of a run waits for requests in flight
_POLL_SECONDS = 0.005
_AS_A_PAYER = ("check", "begin", "take", "lose", "count", "times_seen", "dismiss", "address")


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
        self.refusals = 0
        self._replies: dict[str, int] = {}
        self._webhook = settings.webhook
        self._destination = trace_file
        self._file: TraceFile | None = None
        self.scope: Scope | None = None
        self._ended = False
        self._held: object = None
        self._host: Host | None = None
        self._bystanders: Bystanders | None = None
        self._row_ids: set[Hashable] = set()
        self._lock = threading.RLock()
        self._report: tuple[object, Report] | None = None

    # What has been spent

    @property
    def spent_usd(self) -> Decimal:
        """The live total that the budget sees. Unpriced calls are not in it."""
        return to_usd(self.meter.total().amount)

    @property
    def has_budget(self) -> bool:
        return bool(self._wallet)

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
                self.refusals += 1
                raise BudgetExceeded(reason, self)

    def _with_budget(self, report: Report, bill: Bill) -> Report:
        if not self._wallet:
            return report
        budget = check_budget(bill.total, self._wallet.limit, halt=self._wallet.halt, rows=self.rows)
        return report.model_copy(update={"budget": budget})

    # What comes in

    def begin(self, span: ReadableSpan) -> None:
        """The router knows the open spans of this process."""

    def take(self, span: ReadableSpan) -> None:
        """One span of this process, as it ends."""
        if self._ended:  # it may be the finished form of one that was cut off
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

    def doubt_as_a_copy(self, message: str) -> None:
        """Other processes have a run like this one. That matters if it has a budget, or a file that they share."""
        if self._wallet or self._file:
            self.lose(Problem(f"the run {self.dataset!r}", message))

    def count(self, row: Hashable | None = None) -> None:
        """One more execution has finished: of this row, or of a row of its own."""
        with self._lock:
            self.executions += 1
            self.rows += row is None or row not in self._row_ids
            self._row_ids.add(row)

    def times_seen(self, key: str, here: int) -> int:
        """Which response with this id it is, among those of all the run's processes."""
        with self._lock:
            times = self._replies[key] = max(self._replies.get(key, 0) + 1, here)
        return times

    def _notice_gaps(self) -> None:
        if not self._ended:
            for problem in self._problems_of_workers():
                self.meter.lose(problem)
        for problem in BLIND_SPOTS:
            self.meter.lose(problem)

    def _take_batch(self, batch: Batch) -> None:
        self.meter.add(self.meter.observe((batch,)))
        if self._file:
            self._file.add(batch)
            if self._ended:
                self._file.flush()

    # Other processes

    def address(self) -> Address | None:
        from otelcost.instrumentation.host import Host  # most runs never need it

        with self._lock:
            if not self._host and not self._ended:
                hear, file = weakref.WeakMethod(self._hear), str(self._file.path) if self._file else ""
                self._host = Host(lambda *news: hear()(*news), self.dataset, self.has_budget, file)  # type: ignore[misc]
                weakref.finalize(self, self._host.close)
            return self._host.address if self._host and not self._ended else None

    def dismiss(self, pid: int) -> None:
        if self._host:
            self._host.dismiss(pid)

    def notice(self, process: BaseProcess) -> None:
        if self._bystanders:
            self._bystanders.notice(process, CURRENT.runs())

    def stand_for(self, original: RemoteRun) -> None:
        """In a fork, where this is only a copy."""
        self._ended = True
        vars(self).update({name: getattr(original, name) for name in _AS_A_PAYER})

    def _hear(self, news: News, batches: list[Batch]) -> Answer:
        self.feed(batches)
        for problem in news.problems:
            self.lose(problem)
        for row in news.rows:
            self.count(row)
        try:
            if news.wants_to_spend:
                self.check()
        except BudgetExceeded as refusal:
            return Answer(refusal.reason)
        return Answer(times_seen=self.times_seen(*news.reply) if news.reply else 0)

    def _problems_of_workers(self, is_ending: bool = False) -> Iterator[Problem]:
        yield from self._host.problems(is_ending) if self._host else ()
        yield from self._bystanders.problems() if self._bystanders else ()

    # Its beginning and end

    def start(self) -> Self:
        """For a harness with several runs at once: `start`, `active` in each worker, then `finish`."""
        if self.scope:
            raise OtelcostError("a run can be entered only once: call otelcost.run() again")
        processes.join_the_parent()
        outer = CURRENT.get() or Scope((), "")
        if isinstance(self._destination, TraceFile):
            self._file = self._destination
        elif self._destination is not None and not _is_written_by(outer, self._destination):
            self._file = TraceFile(self._destination)
        self._held, self._bystanders = processes.hold_for_a_run(), Bystanders(outer.runs)
        self.scope = Scope((*outer.runs, self), self.cost_center, outer.role, outer.labels)
        forks.OPEN.add(self)
        return self

    @contextmanager
    def active(self) -> Iterator[Self]:
        """Make this started run the current one, in any thread or task."""
        leave = Position(self.scope, None, processes.hold_for_a_run()).enter()
        try:
            yield self
        finally:
            leave()

    def finish(self, error: BaseException | None = None) -> None:
        """Close the bill and publish the event, once. `error` is what ended the run early."""
        if self._ended:
            return
        self.close()
        if isinstance(error, SystemExit) and not error.code:
            error = None
        with contained("publish the end of the run"):
            self.event = self._event(error)
            if (budget := self.event.budget) and budget.reason and not error:
                log.warning("otelcost run %r: %s", self.dataset, budget.reason)
            # Whatever a listener spends is not this run's.
            NOWHERE.call(publish, self.event, self._webhook)

    def close(self) -> None:
        """Close the bill, and tell nobody."""
        if self._ended:
            return
        self._ended, self._held = True, None
        forks.OPEN.discard(self)
        with contained("close the run", vital=True):
            for problem in self._problems_of_workers(is_ending=True):
                self.lose(problem)
            if self._host:
                self._host.close()
                self._host.join()
            for each in ROUTER.open_in(self):
                self._take_batch(as_it_stands(each.span))
        self._notice_gaps()
        if self._file:
            self._file.flush()
        with contained("check the budget"):
            if self._wallet:
                self._wallet.close()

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
        calls = [
            open_call(each.span)[1] for each in self._open_calls() if getattr(each.span, REPLY, None) is not retried
        ]
        return [(call.scope, call.start) for call in (*calls, *self._calls_elsewhere())]

    def _calls_elsewhere(self) -> list[OpenCall]:
        return self._host.open_calls() if self._host else []

    def _waits(self, error: BaseException | None, but_thread: int | None) -> Iterator[float]:
        """Pauses to take until the requests in flight are answered. A stream may never be read, so none waits."""
        deadline = time.monotonic() + (GRACE_SECONDS if error is None or isinstance(error, Exception) else 0)
        while time.monotonic() < deadline and not self._ended:
            here = [open_call(each.span)[1] for each in self._open_calls() if each.thread != but_thread]
            if all(call.is_stream for call in (*here, *self._calls_elsewhere())):
                return
            yield _POLL_SECONDS

    def wait(self, error: BaseException | None = None) -> None:
        """For the requests that other threads and processes have in flight."""
        for pause in self._waits(error, threading.get_ident()):
            time.sleep(pause)

    def __enter__(self) -> Self:
        self._leave = Position(self.start().scope, None, self._held).enter()
        ENTERED[self] = threading.get_ident()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._leave()
        ENTERED.pop(self, None)
        try:
            self.wait(error)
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


def _is_written_by(outer: Scope, file: str | os.PathLike[str]) -> bool:
    """A worker may run the same set-up as its parent, and must not empty the parent's file."""
    addresses = (run.address() for run in outer.runs if isinstance(run, RemoteRun))
    return any(each and each.trace_file == str(Path(file).absolute()) for each in addresses)


run = Run
