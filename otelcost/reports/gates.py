"""Gates on a report. One that cannot be verified fails."""

from decimal import Decimal

from otelcost.accounting.tally import Sum
from otelcost.core.errors import OtelcostError
from otelcost.core.money import dollars, from_usd, to_usd
from otelcost.core.verdict import Limit, Verdict
from otelcost.pricing.pricer import Reason, Tariff
from otelcost.reports.build import bound_fields
from otelcost.reports.model import Bounded, Budget

EXIT_OK, EXIT_GATE_FAILED, EXIT_BAD_INPUT = 0, 1, 2


def exit_code(*, bad_input: bool, failed: bool) -> int:
    return EXIT_BAD_INPUT if bad_input else EXIT_GATE_FAILED if failed else EXIT_OK


def as_budget(limit: Decimal | float | str, allow_unpriced: bool = False) -> Limit:
    try:
        usd = Decimal(str(limit).removeprefix("$"))
    except ArithmeticError:
        usd = Decimal("NaN")
    if not usd.is_finite() or not 0 < usd < 10**15:
        raise OtelcostError(f"a budget must be a positive number of dollars, such as 2.50, not {limit!r}")
    return Limit(max(from_usd(usd), 1), allow_unpriced)


def why_incomplete(calls: int, bounds: Bounded) -> str | None:
    if not calls:
        return "no model calls were found"
    if bounds.high_usd is None:
        return "the total is only a floor"
    return None if bounds.complete else f"the bill may be as much as {dollars(bounds.high_usd)}"


def check_budget(bill: Sum, limit: Limit, *, halt: str | None = None, rows: int | None = None) -> Budget:
    """`halt` says why the work was stopped, which fails the gate whatever was spent."""
    verdict, bounds, reason = limit.verdict(bill.bounds), Bounded(**bound_fields(bill)), None
    limit_usd, spent = to_usd(int(limit.amount)), to_usd(bill.amount)
    if verdict is Verdict.EXCEEDED:
        reason = f"over budget by {dollars(spent - limit_usd)}"
    elif verdict is Verdict.UNVERIFIABLE or not bill.calls or halt:
        verdict, reason = Verdict.UNVERIFIABLE, f"the budget cannot be verified: {why_incomplete(bill.calls, bounds)}"
    return Budget(
        limit_usd=limit_usd,
        spent_usd=spent,
        low_usd=bounds.low_usd,
        high_usd=bounds.high_usd,
        verdict=verdict,
        exceeded=verdict is Verdict.EXCEEDED,
        halted=bool(halt),
        completed_rows=rows,
        reason=halt or reason,
    )


def why_spent(bill: Sum, limit: Limit) -> str | None:
    """Why no new call may start, going by those that have a price."""
    if limit.has_room(bill.priced_bounds):
        return None
    budget = f"the budget of {dollars(to_usd(int(limit.amount)))}"
    if bill.amount >= limit.amount:
        return f"{budget} is spent: {dollars(to_usd(bill.amount))} so far"
    return f"{budget} may be spent: up to {dollars(to_usd(bill.amount + bill.above))} so far"


def why_unpriced_halts(tariff: Tariff, limit: Limit) -> str:
    fix = "declare its rate in otelcost.yaml, or " if tariff.reason is Reason.NO_RATE else ""
    return (
        f"a call to {tariff.model or 'an unknown model'} has no price ({str(tariff.reason).replace('_', ' ')}), "
        f"so the budget of {dollars(to_usd(int(limit.amount)))} cannot be kept: {fix}allow unpriced calls"
    )
