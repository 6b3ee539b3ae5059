"""The wallet of a run, and the decision to halt."""

import threading
from collections.abc import Callable
from typing import Any

from otelcost.accounting.merge import has_scope
from otelcost.core.observations import Call
from otelcost.core.verdict import Limit
from otelcost.instrumentation.meter import Meter
from otelcost.reports import gates

InFlight = Callable[[], list[tuple[str, int]]]  # the scope and start of each model span that is still open


class BudgetExceeded(Exception):
    """The run has halted, and the request was not sent. `run.report` has all that was done."""

    def __init__(self, reason: str, run: Any = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.run = run

    def __reduce__(self) -> tuple[type[BudgetExceeded], tuple[str]]:
        return type(self), (self.reason,)  # a run stays in its own process


class Wallet:
    def __init__(self, limit: Limit, meter: Meter, in_flight: InFlight) -> None:
        self.limit = limit
        self.halt: str | None = None  # the reason; once given, it stays
        self._meter = meter
        self._cleared = 0  # how many changes it had seen when money was last known to be left
        self._in_flight = in_flight
        self._lock = threading.Lock()

    def refusal(self) -> str | None:
        """Why no more may be spent. Being asked once the money is gone is what halts a run."""
        changes = self._meter.changes
        if changes != self._cleared and not self.halt:
            if self._meter.surely_has_room(self.limit):
                self._cleared = changes
                return None
            with self._lock:
                self.halt = self.halt or gates.why_spent(self._meter.total(), self.limit) or self._why_blind(wait=True)
        return self.halt

    def close(self) -> None:
        """An unpriced call halts a run even when it was the last."""
        self.halt = self.halt or self._why_blind(wait=False)

    def _why_blind(self, *, wait: bool) -> str | None:
        if self.limit.allow_unpriced:
            return None
        unpriced = self._meter.unpriced()
        if unpriced and not (wait and self._may_yet_be_priced(unpriced)):
            return gates.why_unpriced_halts(self._meter.pricer.tariff(unpriced[0]), self.limit)
        return next((problem.message for problem in self._meter.problems), None)

    def _may_yet_be_priced(self, unpriced: list[Call]) -> bool:
        """Whether another instrumentation's span of each call is still open, and may bring its counts or its cost."""
        spans = self._in_flight()
        hopes = [
            {at for at, (scope, start) in enumerate(spans) if start <= call.end and not has_scope(call, scope)}
            for call in unpriced[: len(spans) + 1]
        ]
        return all(hopes) and len(set().union(*hopes)) >= len(unpriced)
