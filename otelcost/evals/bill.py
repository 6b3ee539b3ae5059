"""What one target's attempts cost together, by role."""

import os
from collections.abc import Hashable, Iterable

from otelcost.accounting.bill import Bill
from otelcost.accounting.query import Query
from otelcost.accounting.tally import NOTHING, Sum, Tally, accumulate, total_of
from otelcost.core.doubts import OF_A_CASE, Doubt
from otelcost.core.money import Money
from otelcost.core.observations import Call
from otelcost.evals.attempt import Attempt
from otelcost.evals.spend import TARGET

NATIVE = OF_A_CASE + "native"


class SuiteBill:
    """With `reads_traces`, a call counts once however many cases or trials name its trace."""

    def __init__(self, reads_traces: bool = False, attempts: Iterable[Attempt] = ()) -> None:
        self.tally = Tally()
        self.priced = NOTHING  # its calls, without the doubts that belong to none of them
        self.doubts: set[Doubt] = set()
        self.actual: Money = 0  # paid by this run
        self.repeated_calls = 0
        self._read: set[Hashable] | None = set() if reads_traces else None
        for attempt in attempts:
            self.add(attempt)

    def add(self, attempt: Attempt) -> Sum:
        """Gives what it added."""
        added = []
        for charge, tally, spent in attempt.charges:
            if self._read is not None and charge.payer == TARGET:
                keys = [_identity(call, attempt) for call in charge.calls]
                fresh = [call for call, key in zip(charge.calls, keys, strict=True) if key not in self._read]
                self._read.update(keys)
                if len(fresh) < len(keys):
                    self.repeated_calls += len(keys) - len(fresh)
                    tally = attempt.rates[TARGET].tally(fresh)
                    spent = total_of(tally.lines.values())
            accumulate(self.tally.lines, tally.lines.items())
            accumulate(self.tally.groups, [((charge.role,), spent)] if tally.lines else ())
            self.actual += 0 if charge.is_recorded else spent.amount
            added.append(spent)
        self.doubts.update(attempt.doubts())
        self.priced = sum(added, self.priced)
        return sum(added[1:], added[0]) if added else NOTHING

    def include(self, other: SuiteBill) -> None:
        self.tally.add(other.tally)
        self.priced += other.priced
        self.doubts |= other.doubts
        self.actual += other.actual
        self.repeated_calls += other.repeated_calls

    def bill(self) -> Bill:
        return Bill(self.tally, sorted(self.doubts), Query(("role",)))

    def budgeted(self) -> Sum:
        """What the budget covers. The run pays nothing for a native trajectory, and that can never show a cost."""
        return Bill(self.tally, [doubt for doubt in self.doubts if doubt.kind != NATIVE]).total


def _identity(call: Call, attempt: Attempt) -> Hashable:
    """Spans with no ids are the same only in one file. Made-up traces often share ids, so counts must agree too."""
    is_named = call.trace_id and not call.span_id.startswith("#")
    file = None if is_named else os.path.realpath(attempt.case.trace or "")
    return file, call.key, call.start, call.claim.model, call.claim.usage
